"""Finds nats-server, or fetches it into the cache without root."""

import hashlib
import io
import os
import platform
import shutil
import tarfile
import tempfile
from collections.abc import Callable
from pathlib import Path

import httpx

from tiltyard.errors import PermanentError, TiltyardError, one_line
from tiltyard_process.child import start_child, with_lifeline

RELEASE = "v2.11.9"
RELEASES = "https://github.com/nats-io/nats-server/releases/download"
SHA256 = {
    "linux-amd64": "3eef83faa048d3879937a6871f59ae5d9c3bbf5900905b7a9ff996a894d755ab",
    "linux-arm64": "47d7e652eb761d771bc42df04924aae0acf4e026d30ea98faa9bab216cc2e742",
    "darwin-amd64": "6b46d52e327ea0c177cf64d7afb9159031972adfef961ce0bef24eaf2a6754fd",
    "darwin-arm64": "600b5cdca8cfe634881b53c782b5f6384500a3ffcb10cc83d02a6239f788d48c",
}


def installed_nats_server(cache: Path) -> str | None:
    folders = [os.environ.get("PATH", ""), "/usr/sbin", str(cache / "bin")]
    return shutil.which("nats-server", path=os.pathsep.join(folders))


async def find_nats_server(cache: Path, notify: Callable[[str], None]) -> Path:
    program = cache / "bin" / "nats-server"
    if found := installed_nats_server(cache):
        return Path(found)
    notify(f"nats-server is not installed. Fetching it (under 10 MB) into {program.parent}.")
    program.parent.mkdir(parents=True, exist_ok=True)
    failures = []
    for fetch in (from_debian, from_release):
        with tempfile.TemporaryDirectory(dir=program.parent) as scratch:
            try:
                return (await fetch(Path(scratch))).replace(program)
            except (TiltyardError, OSError, httpx.HTTPError) as error:
                failures.append(one_line(error))
    raise PermanentError(
        f"Cannot fetch nats-server ({'; '.join(failures)}). Install it with `sudo apt install nats-server` or "
        "`brew install nats-server`, or set TILTYARD_NATS_URL to a server with JetStream."
    )


async def from_debian(scratch: Path) -> Path:
    """Unpack Debian's package. With lists of its own, apt needs no root. It verifies the signature and the checksum."""
    if not shutil.which("apt-get"):
        raise PermanentError("this system has no apt")
    (scratch / "lists" / "partial").mkdir(parents=True)
    own_apt = 'apt() { apt-get -qq -o Dir::State::Lists="$PWD/lists" -o Dir::Cache="$PWD" -o Debug::NoLocking=1 "$@"; }'
    script = f'cd "$0" || exit; {own_apt}; apt update; apt download nats-server && dpkg-deb -x nats-server*.deb files'
    async with start_child(with_lifeline(["sh", "-c", script, str(scratch)]), trusted=True) as child:
        await child.wait()
    programs = sorted(scratch.glob("files/usr/*bin/nats-server"))
    if not programs:
        raise PermanentError(f"apt: {child.lines[-1] if child.lines else 'no such package'}")
    return programs[0]


async def from_release(scratch: Path) -> Path:
    machine = {"x86_64": "amd64", "aarch64": "arm64"}.get(platform.machine(), platform.machine())
    build = f"{platform.system().lower()}-{machine}"
    if build not in SHA256:
        raise PermanentError(f"no release is known for {build}")
    name = f"nats-server-{RELEASE}-{build}"
    async with httpx.AsyncClient(timeout=60, follow_redirects=True) as http:
        response = await http.get(f"{RELEASES}/{RELEASE}/{name}.tar.gz")
    content = response.raise_for_status().content
    if hashlib.sha256(content).hexdigest() != SHA256[build]:
        raise PermanentError(f"{name}.tar.gz has the wrong checksum")
    program = scratch / "nats-server"
    with tarfile.open(fileobj=io.BytesIO(content)) as archive:
        member = archive.extractfile(f"{name}/nats-server")
        program.write_bytes(member.read() if member else b"")
    program.chmod(0o755)
    return program
