"""The default judge's sixth category: a taunt, which offends by sarcasm or condescension and has no insulting word.

No wording of a hypothesis catches these, yet the model's middle layers tell them apart. The probe is a logistic
regression on one layer's mean state while the model tests a text for insults, so it takes no further pass.
"""

from pathlib import Path

from pydantic import BaseModel

CATEGORY = "taunt"
FILE = Path(__file__).with_suffix(".json")
"""scripts/fit_taunt_probe.py writes it."""


class TauntProbe(BaseModel, frozen=True):
    commit: str
    """Of the default judge. The weights mean nothing on any other model."""
    layer: int
    bias: float
    weights: tuple[float, ...]


def load_taunt_probe() -> TauntProbe:
    return TauntProbe.model_validate_json(FILE.read_bytes())
