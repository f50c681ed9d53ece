"""Makes `.venv`, or brings it up to date. It needs only the standard library, and may be interrupted and run again."""

import argparse
import hashlib
import platform
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
VENV = ROOT / ".venv"
PYTHON = VENV / "bin" / "python"
CONSTRAINTS = ROOT / "constraints.txt"


def pip_install(*arguments: str, silent: bool = False) -> bool:
    command = [str(PYTHON), "-m", "pip", "install", "--quiet", "--disable-pip-version-check", *arguments]
    if not sys.dont_write_bytecode:
        command.append("--no-compile")  # Most modules are never imported.
    return subprocess.run(command, cwd=ROOT, capture_output=silent, check=False).returncode == 0


def install_cpu_torch() -> None:
    """On Linux, plain `torch` brings several GB of CUDA. Try pip's own indexes, then PyTorch's, which uv knows."""
    pin = next(line for line in CONSTRAINTS.read_text().splitlines() if line.startswith("torch=="))
    if pip_install(f"{pin}+cpu", silent=True):
        return
    through_uv = [str(PYTHON), "-m", "uv", "pip", "install", "--quiet", "--torch-backend", "cpu", pin]
    if not (pip_install("uv") and subprocess.run(through_uv, check=False).returncode == 0):
        print("No CPU build of torch is within reach, so the default build follows: about 3 GB more.", flush=True)


def requirements_digest() -> str:
    """Digest everything that decides what is installed, so that a change to any of it is noticed."""
    return hashlib.sha256(bytes(ROOT) + (ROOT / "pyproject.toml").read_bytes() + CONSTRAINTS.read_bytes()).hexdigest()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dev", action="store_true", help="also install what the tests and linters need")
    parser.add_argument("--next", default="", help="what the caller will download afterwards")
    arguments = parser.parse_args()

    digest = requirements_digest()
    stamp = VENV / ("installed-dev" if arguments.dev else "installed")
    current = any(file.read_text() == digest for file in (stamp, VENV / "installed-dev") if file.exists())
    linux = platform.system() == "Linux"
    gpu = shutil.which("nvidia-smi") is not None
    downloads = []
    if not current:
        size = "3.5 GB" if linux and gpu else "450 MB"
        downloads.append(f"about {size} of Python packages into .venv")
    if arguments.next:
        downloads.append(arguments.next)
    if downloads:
        print(f"This downloads {', then '.join(downloads)}, less what is cached.", flush=True)
    if current:
        return
    if not (VENV / "bin" / "pip").exists() and subprocess.call([sys.executable, "-m", "venv", str(VENV)]):
        sys.exit("Cannot make a virtual environment. On Debian and Ubuntu: sudo apt install python3-venv")
    print("Installing. This takes a few minutes, once.", flush=True)
    if linux and not gpu:
        install_cpu_torch()
    if not pip_install("--constraint", str(CONSTRAINTS), "--editable", ".[dev]" if arguments.dev else "."):
        sys.exit("The installation failed; pip's message is above.")
    stamp.write_text(digest)


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(130)
