"""Runs Biome, which formats and lints the web pages, with these arguments. It comes from conda-forge."""

import asyncio
import subprocess
import sys

from scripts.fetch_servers import TOOLS, install_package

VERSION = "2.4.10"
"""Each version has rules of its own, so one that is on the PATH is not used."""

if __name__ == "__main__":
    folder = TOOLS / f"biome-{VERSION}"
    program = folder / "bin" / "biome"
    if not program.exists():
        asyncio.run(install_package(f"biome =={VERSION}", folder))
    sys.exit(subprocess.call([program, *sys.argv[1:]]))
