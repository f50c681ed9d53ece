"""One candidate reply, and when it ends. Knows no tensors."""

from typing import Any

from tiltyard.chat import cut_at_stop
from tiltyard.generation import GenerationParams
from tiltyard_modeling.encoding import Encoder


class Stopping:
    def __init__(self, encoder: Encoder, model: Any) -> None:
        self.encoder = encoder
        sources = (encoder.tokenizer, model.config, model.config.get_text_config(), model.generation_config)
        declared = [getattr(source, "eos_token_id", None) for source in sources]
        self.end_ids = {i for ids in declared if ids is not None for i in (ids if isinstance(ids, list) else [ids])}

    def decode(self, tokens: list[int]) -> str:
        """Control tokens are kept, since one may be a stop word."""
        return str(self.encoder.tokenizer.decode(tokens, skip_special_tokens=False, clean_up_tokenization_spaces=False))


class Candidate:
    def __init__(self, stopping: Stopping, params: GenerationParams) -> None:
        self.tokens: list[int] = []
        self.text = ""
        self.finished = False
        self._stopping = stopping
        self._params = params
        self._log_probability = 0.0

    @property
    def mean_log_probability(self) -> float:
        return self._log_probability / len(self.tokens)

    def add(self, token: int, log_probability: float) -> None:
        self.tokens.append(token)
        self._log_probability += log_probability
        ended = token in self._stopping.end_ids
        # Stop words are sought in text, since one may span tokens or end inside one.
        text = self._stopping.decode(self.tokens[:-1] if ended else self.tokens)
        stopped = cut_at_stop(text, self._params.stopping_words)
        if ended or stopped is not None or len(self.tokens) >= self._params.max_output_tokens:
            whole_characters = text.rstrip("\ufffd") if stopped is None else stopped
            self.text = self._stopping.encoder.without_control_tokens(whole_characters).strip()
            self.finished = True
