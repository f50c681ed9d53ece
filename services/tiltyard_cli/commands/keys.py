"""`tiltyard keys`."""

import secrets
from typing import Annotated, Any

import typer

from tiltyard_cli.commands.options import Json, connect
from tiltyard_cli.output import terminal

app = typer.Typer(help="Make, list and revoke keys.")


@app.command()
def create(
    name: Annotated[str | None, typer.Argument(help="By default the owner or the role, and a few digits.")] = None,
    role: Annotated[
        str, typer.Option(help="admin, developer (own submissions) or app (chat, battles, votes).")
    ] = "developer",
    owner: Annotated[str | None, typer.Option(help="Whose submissions are its own; by default its name.")] = None,
    max_live: Annotated[int | None, typer.Option(help="Most pending and deployed submissions.")] = None,
    rate: Annotated[int | None, typer.Option(help="Most requests a minute.")] = None,
    namespace: Annotated[
        list[str] | None, typer.Option(help="A hub user or organization it may read. Repeatable.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Make a key. It is shown only this once."""
    namespaces = [part.strip(" /") for given in namespace for part in given.split(",")] if namespace else None
    terms: Any = {
        "role": role,
        "owner": owner,
        "max_live": max_live,
        "requests_per_minute": rate,
        "namespaces": namespaces,
    }
    with connect() as client:
        made = client.create_key(name or f"{owner or role}-{secrets.token_hex(2)}", **terms)
    if as_json:
        terminal.print_json(made)
    else:
        terminal.out.print(made.key)
        terminal.err.print(f"That is the {made.role} key {made.name}. Keep it now: it is not shown again.", style="dim")


@app.command("list")
def list_keys(as_json: Json = False) -> None:
    """List the keys, without their secrets. The built-in admin key is not among them."""
    with connect() as client:
        keys = client.keys()
    if as_json:
        return terminal.print_json(keys)
    rows = (
        [
            *(key.name, key.role, key.owner, key.max_live or "any", key.requests_per_minute or "any"),
            *(", ".join(key.namespaces or ["any"]), f"revoked {key.revoked:%Y-%m-%d}" if key.revoked else "valid"),
        ]
        for key in keys
    )
    return terminal.print_table(["Name", "Role", "Owner", "Live", "A minute", "Namespaces", "State"], rows)


@app.command()
def revoke(name: Annotated[str, typer.Argument(help="As `keys list` shows it.")], as_json: Json = False) -> None:
    """Stop a key at once. Its submissions and its votes stay."""
    with connect() as client:
        key = client.revoke_key(name)
    if as_json:
        terminal.print_json(key)
    else:
        terminal.out.print(f"{key.name} is revoked.")
