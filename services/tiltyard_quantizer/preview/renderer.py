"""A preview's work with the tokenizer, for a child process."""

from pathlib import Path
from typing import Any

from tiltyard.chat import Conversation
from tiltyard.submissions import ModelSubmission
from tiltyard_modeling.loader import context_length, load_config, load_tokenizer
from tiltyard_modeling.prompt_builder import build_prompt, prompt_limit
from tiltyard_modeling.tokenization import PromptEncoder


class PromptRenderer:
    def __init__(self, folder: Path) -> None:
        self._encoder, self._positions = PromptEncoder(load_tokenizer(folder)), context_length(load_config(folder))

    def preview(self, conversation: Conversation, submission: ModelSubmission) -> dict[str, Any]:
        limit = prompt_limit(submission.generation_params, self._positions)
        prompt = build_prompt(self._encoder, conversation, submission.formatter, limit)
        return {"prompt": prompt.text, "tokens": len(prompt.ids)}
