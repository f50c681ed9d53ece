"""What a child starts with: its Python, and those of its parent's variables that a stranger's model may see.

Secrets are left out by their kind, and all else is kept: torch, CUDA, vLLM and an operator's own server command read
more variables than any list could name.
"""

import os
import re
import sys

_PRIVATE_PREFIXES = ("TILTYARD_", "NATS_", "AWS_", "AZURE_", "GOOGLE_", "KUBE", "PG")
_SECRET_WORD = re.compile(r"(TOKEN|SECRET|PASSWORD|PASSWD|CREDENTIAL|KEY|_AUTH)(_|$)|(SECRETS|CREDENTIALS|KEYS)$")
_URL_WITH_CREDENTIALS = re.compile(r"://[^/\s]+@")

TORCH_ENVIRONMENT = {
    # Several torch processes may share few cores, and OpenMP's idle threads would otherwise spin on them.
    "GOMP_SPINCOUNT": "1000",
    "KMP_BLOCKTIME": "1",
    "HF_HUB_DISABLE_PROGRESS_BARS": "1",
    "TQDM_DISABLE": "1",
    "TRANSFORMERS_VERBOSITY": "error",
    "TOKENIZERS_PARALLELISM": "false",
}


def python_module(name: str, *arguments: str) -> list[str]:
    """The command for a module of this installation, which files in the working folder cannot shadow."""
    return [sys.executable, "-P", "-u", "-m", name, *arguments]


def child_environment(*, trusted: bool = False) -> dict[str, str]:
    inherited = {name: value for name, value in os.environ.items() if trusted or not _is_secret(name.upper(), value)}
    return TORCH_ENVIRONMENT | inherited


def _is_secret(name: str, value: str) -> bool:
    if name.startswith(_PRIVATE_PREFIXES) or _SECRET_WORD.search(name):
        return True
    return bool(_URL_WITH_CREDENTIALS.search(value))
