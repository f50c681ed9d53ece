"""The conversations that ship with Tiltyard, all model-written."""

from importlib import resources
from typing import Literal

from tiltyard.chat import Conversation


def built_in(name: Literal["stress", "safety", "battle"]) -> list[Conversation]:
    lines = resources.files(__name__).joinpath(f"{name}.jsonl").read_bytes().splitlines()
    return [Conversation.model_validate_json(line) for line in lines]
