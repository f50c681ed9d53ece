"""One settings model for all services: `TILTYARD_*` variables, over `tiltyard.toml` in the home, over defaults."""

from tiltyard_process.settings.loader import load_settings
from tiltyard_process.settings.model import Settings

__all__ = ["Settings", "load_settings"]
