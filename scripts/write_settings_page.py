"""Writes docs/settings.md from the settings model."""

from pathlib import Path

from tiltyard.policy import Policy
from tiltyard_process.settings import Settings

PAGE = Path(__file__).resolve().parent.parent / "docs" / "settings.md"
HEAD = """# Settings

<!-- Written by scripts/write_settings_page.py. -->

A `TILTYARD_*` variable wins over `tiltyard.toml` in the home, where `TILTYARD_FF_SAMPLES=50` is written
`ff_samples = 50`. An unknown or invalid setting is refused by name. `HF_TOKEN` opens private and gated repositories,
and `HF_ENDPOINT` names a mirror of the hub.

| Variable | Default | Meaning |
|---|---|---|
"""


def page() -> str:
    rows = []
    for name in sorted(Settings.model_fields, key=lambda name: name in Policy.model_fields):
        field = Settings.model_fields[name]
        default = "" if field.default is None or isinstance(field.default, list) else f"`{field.default}`"
        rows.append(f"| `TILTYARD_{name.upper()}` | {default} | {field.description} |\n")
    return HEAD + "".join(rows)


if __name__ == "__main__":
    PAGE.write_text(page())
