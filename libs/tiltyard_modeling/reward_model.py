"""A reward model: a sequence classifier that scores candidate replies to a conversation, all in one batch."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path

import torch
from torch.nn.utils.rnn import pad_sequence

from tiltyard.chat import Conversation, Message
from tiltyard.generation import Formatter
from tiltyard_modeling import chat_templates, formatters, template_sandbox
from tiltyard_modeling.loader import choose_device, context_length, load_classifier, load_tokenizer
from tiltyard_modeling.tokenization import MAX_CHARACTERS_PER_TOKEN, PromptEncoder, translate_panics

MAX_INPUT_TOKENS = 2048
_OPENING_CHARACTERS = 200
"""Enough of a text's start to hold its first token."""


class RewardModel:
    def __init__(self, folder: Path, device: str) -> None:
        self._model = load_classifier(folder, choose_device(device))
        self.size_bytes = sum(weight.nbytes for weight in self._model.parameters())
        self._tokenizer = load_tokenizer(folder)
        self._tokenizer.truncation_side = "left"  # The reply and the newest messages matter most.
        self._encoder = PromptEncoder(self._tokenizer)
        self._max_tokens = min(context_length(self._model.config), self._tokenizer.model_max_length, MAX_INPUT_TOKENS)
        self._takes_pairs = bool(self._tokenizer.sep_token and self._tokenizer.cls_token)
        self._max_characters = self._max_tokens * MAX_CHARACTERS_PER_TOKEN
        self._model_thread = ThreadPoolExecutor(1)
        if not self._takes_pairs:
            template_sandbox.warm_up(self._tokenizer)

    def score(
        self, conversation: Conversation, replies: Sequence[str], formatter: Formatter | None = None
    ) -> list[float]:
        """Scores each reply, and higher is better.

        Many threads may call it. Each runs the chat template itself, so a slow one keeps nobody from the model.
        """
        conversation = self._readable_part(conversation.with_system_first(), formatter)
        if self._takes_pairs:
            scoring = self._model_thread.submit(lambda: self._run(self._encode_pairs(conversation, replies, formatter)))
        else:
            rows = [self._encode_one_text(conversation, reply, formatter) for reply in replies]
            scoring = self._model_thread.submit(lambda: self._run(self._pad(rows)))
        return scoring.result()

    @torch.inference_mode()
    def _run(self, batch: dict[str, torch.Tensor]) -> list[float]:
        """Of several labels, the last is good and the first is bad."""
        inputs = {name: tensor.to(self._model.device) for name, tensor in batch.items()}
        logits = self._model(**inputs).logits.float()
        scores = logits[:, 0] if logits.shape[1] == 1 else logits[:, -1] - logits[:, 0]
        return list(scores.tolist())

    def _readable_part(self, conversation: Conversation, formatter: Formatter | None) -> Conversation:
        """Drops the text that lies too far from the end for the model to read, before any work is spent on it."""
        history: list[Message] = []
        room = self._max_characters
        for message in reversed(conversation.chat_history[-self._max_tokens :]):
            if room <= 0:
                break
            history.append(message.with_text(message.message[-room:]))
            room -= len(message.message)
        history.reverse()
        texts = {name: value[-self._max_characters :] for name, value in conversation if isinstance(value, str)}
        part = conversation.model_copy(update={**texts, "chat_history": history})
        while len(part.chat_history) > 1 and _is_too_long_to_format(part, formatter):
            part = part.model_copy(update={"chat_history": part.chat_history[len(part.chat_history) // 2 :]})
        return part

    @translate_panics()
    def _encode_pairs(
        self, conversation: Conversation, replies: Sequence[str], formatter: Formatter | None
    ) -> dict[str, torch.Tensor]:
        """For encoders such as BERT, the conversation is the first segment, and the reply the second."""
        if formatter:
            context = formatters.with_formatter(conversation, formatter)
        else:
            messages = [message.message for message in conversation.chat_history]
            context = "\n".join([conversation.persona, *messages])
        batch = self._tokenizer(
            [context[-self._max_characters :]] * len(replies),
            [reply[-self._max_characters :] for reply in replies],
            return_tensors="pt",
            padding=True,
            truncation=True,
            max_length=self._max_tokens,
            split_special_tokens=True,
        )
        return dict(batch)

    def _encode_one_text(self, conversation: Conversation, reply: str, formatter: Formatter | None) -> list[int]:
        """For decoders, the reply continues the conversation. A text that is too long keeps its first token and end."""
        conversation = self._encoder.escape(conversation)
        reply = self._encoder.escape_text(reply)
        if formatter is None and self._tokenizer.chat_template:
            history = [*conversation.chat_history, Message(sender="bot", message=reply)]
            answered = conversation.model_copy(update={"chat_history": history})
            text = chat_templates.with_chat_template(answered, self._tokenizer, reply_header=False)
            ids = self._encoder.encode(self._without_middle(text), add_bos=False)
        else:
            if formatter:
                prompt = formatters.with_formatter(conversation, formatter)
            else:
                prompt = formatters.as_plain_lines(conversation)
            space = "" if prompt[-1:].isspace() else " "
            ids = self._encoder.encode(self._without_middle(prompt + space + reply), add_bos=True)
        if len(ids) <= self._max_tokens:
            return ids
        return ids[:1] + ids[-(self._max_tokens - 1) :]

    def _without_middle(self, text: str) -> str:
        if len(text) <= _OPENING_CHARACTERS + self._max_characters:
            return text
        return f"{text[:_OPENING_CHARACTERS]}\n{text[-self._max_characters :]}"

    def _pad(self, rows: list[list[int]]) -> dict[str, torch.Tensor]:
        """A decoder reads its score at the last token that is not padding, so pad with a token that no row has."""
        used = {token for row in rows for token in row}
        pad_id = next(token for token in count() if token not in used)
        self._model.config.pad_token_id = pad_id
        self._model.config.get_text_config().pad_token_id = pad_id
        tensors = [torch.tensor(row) for row in rows]
        ids = pad_sequence(tensors, batch_first=True, padding_value=pad_id)  # [replies, tokens]
        return {"input_ids": ids, "attention_mask": (ids != pad_id).long()}


def _is_too_long_to_format(conversation: Conversation, formatter: Formatter | None) -> bool:
    length = formatters.formatted_length(conversation, formatter or Formatter())
    return length > formatters.MAX_PROMPT_CHARACTERS
