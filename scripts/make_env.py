"""Writes `.env`, with new secrets for Compose and Kubernetes. It needs only the standard library."""

import os
import secrets
import sys
from pathlib import Path

GENERATED = (
    "TILTYARD_ADMIN_KEY",
    "TILTYARD_PREDICTOR_TOKEN",
    "NATS_TOKEN",
    "POSTGRES_PASSWORD",
    "AWS_ACCESS_KEY_ID",
    "AWS_SECRET_ACCESS_KEY",
)


def new_secrets() -> dict[str, str]:
    """Generate the secrets. Each begins with a letter, or NATS would read it as a number."""
    values = {name: f"ty{secrets.token_hex(20)}" for name in GENERATED}
    return values | {
        "TILTYARD_NATS_URL": f"nats://{values['NATS_TOKEN']}@nats:4222",
        "TILTYARD_DATABASE_URL": f"postgresql://tiltyard:{values['POSTGRES_PASSWORD']}@postgres:5432/tiltyard",
        "HF_TOKEN": "",
    }


if __name__ == "__main__":
    file = Path(sys.argv[1] if len(sys.argv) > 1 else ".env")
    try:
        with open(file, "x", opener=lambda name, flags: os.open(name, flags, 0o600)) as out:
            out.writelines(f"{name}={value}\n" for name, value in new_secrets().items())
    except FileExistsError:
        sys.exit(f"{file} exists, and stored data may depend on its secrets. Delete it first if you want new ones.")
    print(f"Wrote {file}. Its TILTYARD_ADMIN_KEY signs you in.")
