"""Which of its parent's environment variables a child gets, if it reads a stranger's model.

Secrets are left out by their kind, and all else is kept: torch, CUDA, vLLM and an operator's own server command read
more variables than any list could name.
"""

import re
from collections.abc import Mapping

_PRIVATE_PREFIXES = ("TILTYARD_", "NATS_", "AWS_", "AZURE_", "GOOGLE_", "KUBE", "PG")
_SECRET_WORD = re.compile(r"(TOKEN|SECRET|PASSWORD|PASSWD|CREDENTIAL|KEY|_AUTH)(_|$)|(SECRETS|CREDENTIALS|KEYS)$")
_URL_WITH_CREDENTIALS = re.compile(r"://[^/\s]+@")


def without_secrets(variables: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in variables.items() if not _is_secret(name.upper(), value)}


def _is_secret(name: str, value: str) -> bool:
    if name.startswith(_PRIVATE_PREFIXES) or _SECRET_WORD.search(name):
        return True
    return bool(_URL_WITH_CREDENTIALS.search(value))
