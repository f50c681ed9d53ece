"""Ceilings on what a model's config may ask for. transformers builds every layer before it looks at a weight."""

import re
from typing import Any

from tiltyard.errors import PermanentError

MAX_LAYERS = 1024
MAX_EXPERTS = 8192
MAX_LABELS = 65_536
_CEILINGS = {
    re.compile(r"(^|_)(n|num|encoder|decoder)_([a-z]+_){0,3}layers?$|^depth$"): MAX_LAYERS,
    re.compile(r"(^|_)(n|num)_(local_|routed_|shared_)?experts$"): MAX_EXPERTS,
    re.compile(r"^num_labels$"): MAX_LABELS,
}
"""Architectures differ in their names for these counts, such as `num_hidden_layers` and `n_layer`."""
_MAX_NAME_LENGTH = 100


def require_modest_counts(config: dict[str, Any], repo: str) -> None:
    """Check the config, and the configs within it, such as a vision tower's."""
    for name, value in config.items():
        if isinstance(value, dict):
            require_modest_counts(value, repo)
        elif isinstance(value, int | float) and value > MAX_LAYERS and len(name) <= _MAX_NAME_LENGTH:
            _require_within_ceiling(name, value, repo)


def _require_within_ceiling(name: str, count: float, repo: str) -> None:
    for pattern, ceiling in _CEILINGS.items():
        if count > ceiling and pattern.search(name):
            raise PermanentError(
                f"{name} in config.json of {repo} is over the ceiling of {ceiling:,}. Check it against the weights."
            )
