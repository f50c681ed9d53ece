"""Finds a nats-server that syncs every write, or fetches one into the cache without root."""

import hashlib
import io
import os
import platform
import re
import shutil
import subprocess
import tarfile
import tempfile
from collections.abc import Callable
from pathlib import Path

import httpx

from tiltyard.errors import PermanentError, TiltyardError
from tiltyard_process.child import start_child, with_lifeline
from tiltyard_process.failures import one_line

OLDEST = (2, 10)
"""Earlier servers sync to disk only every two minutes, so a power cut loses events that they have acknowledged."""
_NEEDED = "nats-server {}.{} or later".format(*OLDEST)
DEBIAN_KEYS = Path("/usr/share/keyrings/debian-archive-keyring.gpg")
RELEASE = "v2.11.9"
RELEASES_PAGE = "https://github.com/nats-io/nats-server/releases"
SHA256 = {
    "linux-amd64": "3eef83faa048d3879937a6871f59ae5d9c3bbf5900905b7a9ff996a894d755ab",
    "linux-arm64": "47d7e652eb761d771bc42df04924aae0acf4e026d30ea98faa9bab216cc2e742",
    "darwin-amd64": "6b46d52e327ea0c177cf64d7afb9159031972adfef961ce0bef24eaf2a6754fd",
    "darwin-arm64": "600b5cdca8cfe634881b53c782b5f6384500a3ffcb10cc83d02a6239f788d48c",
}


def installed_nats_server(cache: Path) -> Path | None:
    """The first one that is new enough."""
    for folder in (*os.get_exec_path(), "/usr/sbin", str(cache / "bin")):
        if (found := shutil.which("nats-server", path=folder)) and _is_new_enough(Path(found)):
            return Path(found)
    return None


def _is_new_enough(program: Path) -> bool:
    """It is also false of one that does not run here, as for lack of a newer C library."""
    try:
        version = subprocess.run([program, "-v"], capture_output=True, text=True, check=False).stdout
    except OSError:
        return False
    return tuple(map(int, re.findall(r"\d+", version)[:2])) >= OLDEST


async def find_nats_server(cache: Path, notify: Callable[[str], None]) -> Path:
    program = cache / "bin" / "nats-server"
    if found := installed_nats_server(cache):
        return found
    notify(f"{_NEEDED} is not installed. Fetching it (under 20 MB) into {program.parent}.")
    program.parent.mkdir(parents=True, exist_ok=True)
    failures = []
    for fetch in (from_debian, from_release):
        with tempfile.TemporaryDirectory(dir=program.parent) as scratch:
            try:
                fetched = await fetch(Path(scratch))
                if _is_new_enough(fetched):
                    return fetched.replace(program)
                failures.append("the fetched program does not run here")
            except (TiltyardError, OSError, httpx.HTTPError) as error:
                failures.append(one_line(error))
    raise PermanentError(
        f"Cannot fetch {_NEEDED} ({'; '.join(failures)}). Put one on the PATH, from {RELEASES_PAGE} or with "
        "`brew install nats-server`, or set TILTYARD_NATS_URL to a server with JetStream."
    )


def _debian_mirror() -> str:
    """Where this machine's apt gets its own release of Debian from."""
    own_release = platform.freedesktop_os_release().get("VERSION_CODENAME")
    listing = ["apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)", "Component: main"]
    for release in (own_release, "stable"):
        found = subprocess.run([*listing, f"Release: {release}"], capture_output=True, text=True, check=False)
        if mirrors := found.stdout.split():
            return mirrors[0]
    raise PermanentError("apt's sources name no mirror of Debian")


async def from_debian(scratch: Path) -> Path:
    """Unpack Debian 13's package. With lists of its own, apt needs no root. It verifies the signature and checksum."""
    if not (shutil.which("apt-get") and DEBIAN_KEYS.exists()):
        raise PermanentError("this system is not Debian")
    (scratch / "lists" / "partial").mkdir(parents=True)
    (scratch / "sources.list").write_text(f"deb [signed-by={DEBIAN_KEYS}] {_debian_mirror()} trixie main\n")
    options = (
        '-o Dir::State::Lists="$PWD/lists" -o Dir::Cache="$PWD" -o Debug::NoLocking=1 -o Acquire::Languages=none '
        '-o Dir::Etc::SourceList="$PWD/sources.list" -o Dir::Etc::SourceParts=-'
    )
    script = (
        f'cd "$0" && apt-get -qq {options} update && apt-get -qq {options} download nats-server/trixie && '
        "dpkg-deb -x nats-server*.deb files"
    )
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
        response = await http.get(f"{RELEASES_PAGE}/download/{RELEASE}/{name}.tar.gz")
    content = response.raise_for_status().content
    if hashlib.sha256(content).hexdigest() != SHA256[build]:
        raise PermanentError(f"{name}.tar.gz has the wrong checksum")
    program = scratch / "nats-server"
    with tarfile.open(fileobj=io.BytesIO(content)) as archive:
        member = archive.extractfile(f"{name}/nats-server")
        program.write_bytes(member.read() if member else b"")
    program.chmod(0o755)
    return program
