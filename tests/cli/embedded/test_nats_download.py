import hashlib
import io
import os
import shutil
import subprocess
import tarfile

import httpx
import pytest

from tiltyard.errors import PermanentError
from tiltyard_cli.embedded import nats_download


@pytest.mark.skipif(not shutil.which("apt-get"), reason="needs a system with apt")
@pytest.mark.slow
async def test_debians_build_is_fetched_into_a_private_folder(tmp_path):
    program = await nats_download.from_debian(tmp_path)
    assert subprocess.check_output([program, "-v"], text=True).startswith("nats-server")


@pytest.fixture
def release(monkeypatch):
    """Stands in for NATS's release page, on a system without apt or nats-server. Returns the archive's checksum."""
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        member = tarfile.TarInfo(f"nats-server-{nats_download.RELEASE}-darwin-arm64/nats-server")
        member.size = 7
        archive.addfile(member, io.BytesIO(b"program"))

    async def send(self, request, **_):
        return httpx.Response(200, content=packed.getvalue(), request=request)

    monkeypatch.setattr(httpx.AsyncClient, "send", send)
    monkeypatch.setattr("platform.system", lambda: "Darwin")
    monkeypatch.setattr("platform.machine", lambda: "arm64")
    monkeypatch.setattr("shutil.which", lambda *_, **__: None)
    return hashlib.sha256(packed.getvalue()).hexdigest()


async def test_a_release_with_the_right_checksum_is_unpacked(release, tmp_path, monkeypatch):
    monkeypatch.setitem(nats_download.SHA256, "darwin-arm64", release)
    program = await nats_download.find_nats_server(tmp_path, print)
    assert (program.read_bytes(), os.access(program, os.X_OK)) == (b"program", True)


async def test_a_wrong_checksum_installs_nothing_and_says_how_to_install(release, tmp_path):
    with pytest.raises(PermanentError, match=r"wrong checksum.*brew install nats-server"):
        await nats_download.find_nats_server(tmp_path, print)
    assert list((tmp_path / "bin").iterdir()) == []
