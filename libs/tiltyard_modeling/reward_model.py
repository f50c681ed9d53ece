"""A reward model: a sequence classifier that scores candidate replies to a conversation, all in one batch."""

from collections.abc import Sequence
from itertools import count
from pathlib import Path

import torch
from torch.nn.utils.rnn import pad_sequence

from tiltyard.chat import Conversation, Message
from tiltyard.generation import Formatter
from tiltyard_modeling import chat_templates
from tiltyard_modeling.loader import choose_device, context_length, load_classifier, load_tokenizer
from tiltyard_modeling.tokenization import PromptEncoder

LONGEST_INPUT = 2048


class RewardModel:
    def __init__(self, folder: Path, device: str) -> None:
        self._model = load_classifier(folder, choose_device(device))
        self._tokenizer = load_tokenizer(folder)
        self._tokenizer.truncation_side = "left"  # The reply and the newest messages matter most.
        self._encoder = PromptEncoder(self._tokenizer)
        self._limit = min(context_length(self._model.config), self._tokenizer.model_max_length, LONGEST_INPUT)
        self._reads_pairs = bool(self._tokenizer.sep_token and self._tokenizer.cls_token)

    @torch.inference_mode()
    def score(
        self, conversation: Conversation, replies: Sequence[str], formatter: Formatter | None = None
    ) -> list[float]:
        """Higher is better. With several labels, the last is taken as good and the first as bad."""
        if self._reads_pairs:
            batch = self._as_pairs(conversation, replies, formatter)
        else:
            batch = self._padded([self._as_one_text(conversation, reply, formatter) for reply in replies])
        logits = self._model(**{name: tensor.to(self._model.device) for name, tensor in batch.items()}).logits.float()
        return list((logits[:, 0] if logits.shape[1] == 1 else logits[:, -1] - logits[:, 0]).tolist())

    def _as_pairs(
        self, conversation: Conversation, replies: Sequence[str], formatter: Formatter | None
    ) -> dict[str, torch.Tensor]:
        """For encoders such as BERT: the conversation is the first segment, and the reply the second."""
        messages = (message.message for message in conversation.chat_history)
        context = (
            chat_templates.with_formatter(conversation, formatter)
            if formatter
            else "\n".join([conversation.persona, *messages])
        )
        options = {"padding": True, "truncation": True, "max_length": self._limit, "split_special_tokens": True}
        return dict(self._tokenizer([context] * len(replies), list(replies), return_tensors="pt", **options))

    def _as_one_text(self, conversation: Conversation, reply: str, formatter: Formatter | None) -> list[int]:
        shielded, reply = self._encoder.shield(conversation), self._encoder.shield_text(reply)
        if formatter is None and self._tokenizer.chat_template:
            history = [*shielded.chat_history, Message(sender="bot", message=reply)]
            answered = shielded.model_copy(update={"chat_history": history})
            ids = self._encoder.encode(
                chat_templates.with_chat_template(answered, self._tokenizer, reply_header=False), add_bos=False
            )
        else:
            prompt = (
                chat_templates.with_formatter(shielded, formatter)
                if formatter
                else chat_templates.as_plain_lines(shielded)
            )
            ids = self._encoder.encode(prompt + (reply if prompt[-1:].isspace() else f" {reply}"), add_bos=True)
        return ids if len(ids) <= self._limit else ids[:1] + ids[1 - self._limit :]

    def _padded(self, rows: list[list[int]]) -> dict[str, torch.Tensor]:
        """A decoder reads its score at the last token that is not padding, so pad with a token that no row has."""
        used = {token for row in rows for token in row}
        pad = next(token for token in count() if token not in used)
        self._model.config.pad_token_id = self._model.config.get_text_config().pad_token_id = pad
        ids = pad_sequence(
            [torch.tensor(row) for row in rows], batch_first=True, padding_value=pad
        )  # [replies, tokens]
        return {"input_ids": ids, "attention_mask": (ids != pad).long()}
