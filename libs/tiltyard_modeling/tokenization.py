"""Tokenizes prompts so that a template's control tokens work, and the same characters in a person's text stay text."""

import re
import secrets
from typing import Any

from tiltyard.chat import Conversation, Message


class PromptEncoder:
    """`shield` a conversation, render it with any template, then `encode` the result."""

    def __init__(self, tokenizer: Any) -> None:
        self.tokenizer = tokenizer
        added = tokenizer.added_tokens_decoder
        self.control_ids = {token.content: number for number, token in added.items() if token.special}
        longest_first = sorted(self.control_ids, key=len, reverse=True)
        self._control = re.compile(f"({'|'.join(map(re.escape, longest_first)) or '(?!)'})")
        # Private-use characters that nobody can guess: inside a control token, they keep it from being recognised.
        self._wedge = "".join(chr(0xE000 + secrets.randbelow(6400)) for _ in range(6))
        self._bos = tokenizer.bos_token_id if tokenizer.encode("a")[:1] == [tokenizer.bos_token_id] else None

    @property
    def vocabulary(self) -> int:
        return int(max(self.tokenizer.get_vocab().values())) + 1

    def shield(self, conversation: Conversation) -> Conversation:
        texts = {name: self.shield_text(value) for name, value in conversation if isinstance(value, str)}
        history = [Message(sender=m.sender, message=self.shield_text(m.message)) for m in conversation.chat_history]
        return conversation.model_copy(update={**texts, "chat_history": history})

    def shield_text(self, text: str) -> str:
        return self._control.sub(lambda token: self._wedge.join(token[0]), text)

    def unshield(self, text: str) -> str:
        return text.replace(self._wedge, "")

    def without_control_tokens(self, text: str) -> str:
        return self._control.sub("", text)

    def encode(self, text: str, *, add_bos: bool) -> list[int]:
        """With `add_bos`, a tokenizer that usually adds BOS does so, unless the text already begins with it."""
        if self._wedge in text:
            pieces = enumerate(self._control.split(text))  # Text at even places, control tokens at odd ones.
            ids = [
                i for place, piece in pieces for i in ([self.control_ids[piece]] if place % 2 else self._plain(piece))
            ]
        else:
            ids = self.tokenizer.encode(text, add_special_tokens=False)
        return [self._bos, *ids] if add_bos and self._bos is not None and ids[:1] != [self._bos] else ids

    def _plain(self, text: str) -> list[int]:
        return list(self.tokenizer.encode(self.unshield(text), add_special_tokens=False, split_special_tokens=True))
