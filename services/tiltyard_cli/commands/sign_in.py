"""`tiltyard open`: signs a browser in to the web pages."""

import os
import sys
import webbrowser
from http import HTTPStatus
from typing import Annotated

import typer

from tiltyard import ApiError
from tiltyard_cli.commands.connections import connect
from tiltyard_cli.commands.options import Json
from tiltyard_cli.output import terminal


def open_(
    browser: Annotated[bool, typer.Option(help="With --no-browser, or in a pipe, only print the link.")] = True,
    as_json: Json = False,
) -> None:
    """Open the web pages, with a new link that signs the admin in once."""
    client = connect()
    try:
        link, note = client.sign_in_link(), "It signs you in once, within the next hour."
    except ApiError as error:
        if error.status != HTTPStatus.FORBIDDEN:
            raise
        link, note = client.url, "Sign in there with your key. Only an admin's key gets a link that does so."
    if as_json:
        terminal.print_json({"url": link})
    elif browser and sys.stdout.isatty() and _has_desktop() and webbrowser.open(link):
        terminal.out.print(f"Opened {client.url} in your browser. For a link instead, add --no-browser.")
    else:
        terminal.out.print(link)
        terminal.err.print(note, style="dim")


def _has_desktop() -> bool:
    """Without one, Python would start a text browser, which spends the link and cannot run the pages."""
    return sys.platform == "darwin" or any(os.environ.get(name) for name in ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER"))
