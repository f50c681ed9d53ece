"""`tiltyard keys`: makes, lists and revokes the gateway's keys."""

import secrets
from typing import Annotated, cast

import typer

from tiltyard.keys import Key, KeyRole
from tiltyard_cli.commands.connections import connect
from tiltyard_cli.commands.options import Json
from tiltyard_cli.output import terminal

app = typer.Typer(name="keys", help="Make, list and revoke keys.")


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
        list[str] | None,
        typer.Option(help="Hold it to this hub user or organization, with the server's token. Repeatable."),
    ] = None,
    one_voter: Annotated[
        bool, typer.Option("--one-voter", help="Count an app's votes as one person's, too few to retire a model.")
    ] = False,
    upload_quota: Annotated[
        float | None, typer.Option(metavar="GB", help="Most that its owner's uploads may take; 0 allows none.")
    ] = None,
    arena: Annotated[str | None, typer.Option(metavar="NAME", help="The only arena that it reaches.")] = None,
    as_json: Json = False,
) -> None:
    """Make a key. It is shown only this once."""
    namespaces = [part.strip(" /") for option in namespace for part in option.split(",")] if namespace else None
    new_key = connect().create_key(
        name or f"{owner or role}-{secrets.token_hex(2)}",
        cast(KeyRole, role),  # The client validates it.
        owner=owner,
        max_live=max_live,
        requests_per_minute=rate,
        namespaces=namespaces,
        one_voter=one_voter,
        upload_quota_gb=upload_quota,
        arena=arena,
    )
    terminal.show(new_key, as_json, new_key.key)
    if not as_json:
        terminal.err.print(
            f"That is the {new_key.role} key {new_key.name}. Keep it now: it is not shown again.", style="dim"
        )
        if new_key.role == "app" and not one_voter:
            terminal.err.print(
                "Its votes can retire any model. For someone you trust less, use --one-voter.", style="dim"
            )


@app.command("list")
def list_keys(
    arena: Annotated[str | None, typer.Option(metavar="NAME", help="Only the keys that are held to it.")] = None,
    as_json: Json = False,
) -> None:
    """List the keys, without their secrets. The built-in admin key is not among them."""
    keys = connect(arena).keys()
    headings = ["Name", "Role", "Owner", "Arena", "Live", "A minute", "Namespaces", "Uploads", "State"]
    terminal.show(keys, as_json, terminal.table(headings, map(_key_row, keys)))


def _key_row(key: Key) -> list[object]:
    return [
        key.name,
        f"{key.role}, one voter" if key.one_voter else key.role,
        key.owner,
        key.arena or "any",
        key.max_live or "any",
        key.requests_per_minute or "any",
        ", ".join(key.namespaces or ["any public" if key.role == "developer" else "any"]),
        _describe_quota(key),
        f"revoked {key.revoked:%Y-%m-%d}" if key.revoked else "valid",
    ]


def _describe_quota(key: Key) -> str:
    if key.role == "app":
        return "none"
    return "default" if key.upload_quota_gb is None else f"{key.upload_quota_gb:g} GB"


@app.command()
def revoke(name: Annotated[str, typer.Argument(help="As `keys list` shows it.")], as_json: Json = False) -> None:
    """Stop a key at once. Its submissions and its votes stay."""
    key = connect().revoke_key(name)
    terminal.show(key, as_json, f"{key.name} is revoked.")
