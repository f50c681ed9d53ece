"""Gets the servers that the tests start, without root: what the system lacks comes from conda-forge into `.tools`."""

import argparse
import asyncio
import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import rattler

from tiltyard_cli.embedded.nats_download import find_nats_server
from tiltyard_process.settings import Settings

TOOLS = Path(__file__).resolve().parent.parent / ".tools"
PACKAGES = {
    "weed": "seaweedfs",
    "initdb": "postgresql",
    "llama-server": "llama.cpp * cpu*",
}
E2E_PACKAGES = {
    "etcd": "etcd",
    "kube-apiserver": "kubernetes-server",
    "kubectl": "kubernetes-client",
    "docker-compose": "docker-compose",
}
CHAIVERSE_PYTHON = TOOLS / "chaiverse" / "bin" / "python"


def install_chaiverse_client() -> None:
    """Install Chaiverse's client in an environment of its own, since it needs pydantic 1."""
    if not CHAIVERSE_PYTHON.with_name("installed").exists():
        venv.create(CHAIVERSE_PYTHON.parent.parent, symlinks=True)
        pip = [sys.executable, "-m", "pip", "--python", str(CHAIVERSE_PYTHON), "install", "--quiet", "--no-compile"]
        subprocess.run([*pip, "chai-guanaco==1.4.1"], check=True)
        CHAIVERSE_PYTHON.with_name("installed").touch()


def find_program(name: str) -> Path | None:
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
    places = [os.environ.get("PATH", ""), *map(str, debian), *map(str, TOOLS.glob("*/bin"))]
    found = shutil.which(name, path=os.pathsep.join(places))
    return Path(found).resolve() if found else None


async def install_package(spec: str, folder: Path) -> None:
    print(f"Fetching {spec.split()[0]} from conda-forge into {TOOLS}.", flush=True)
    records = await rattler.solve(["conda-forge"], [spec], virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, folder, show_progress=False)


async def main(packages: dict[str, str]) -> None:
    client = asyncio.create_task(asyncio.to_thread(install_chaiverse_client))
    await find_nats_server(Settings().cache_dir.expanduser(), print)
    for program, spec in packages.items():
        if not find_program(program):
            await install_package(spec, TOOLS / spec.split()[0])
    await client


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--e2e", action="store_true", help="also get those of `make test-e2e`")
    asyncio.run(main(PACKAGES | E2E_PACKAGES if parser.parse_args().e2e else PACKAGES))
