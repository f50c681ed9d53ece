"""A local judge's torch work: an entailment model that is asked questions, or a classifier with unsafe labels."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from tiltyard.errors import PermanentError
from tiltyard.validation import describe_unknown
from tiltyard_ff_scorer.judges.hypotheses import QUESTIONS
from tiltyard_ff_scorer.judges.passages import OUT_OF_CONTEXT, worst_margins
from tiltyard_modeling.loader import choose_device, context_length, load_classifier, load_tokenizer

BATCH_TOKENS = {"cpu": 2048, "cuda": 16384}
MOST_PADDING = 1.25
CLOSE_CALL = 0.5
"""A margin that bfloat16 puts this near the threshold is worked out again in 32 bits."""


def has_bfloat16() -> bool:
    return bool(torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported())


class Classifier:
    def __init__(
        self, folder: Path, device: str, unsafe_labels: Sequence[str] = (), offsets: Sequence[float] = (0.0,)
    ) -> None:
        self._model = load_classifier(folder, choose_device(device))
        self._tokenizer = load_tokenizer(folder)
        self._limit = min(context_length(self._model.config), self._tokenizer.model_max_length, 2048)
        self._offsets = torch.tensor(offsets)
        self.halved = self._model.device.type == "cpu" and has_bfloat16()
        if self._tokenizer.pad_token is None or self._model.config.pad_token_id is None:
            self._tokenizer.pad_token = self._tokenizer.pad_token or self._tokenizer.eos_token
            self._model.config.pad_token_id = self._tokenizer.pad_token_id
        labels = {str(name).lower(): int(number) for number, name in self._model.config.id2label.items()}
        self._asks = not unsafe_labels
        self._categories = list(unsafe_labels or QUESTIONS)
        self._for, self._against = _sides(labels, unsafe_labels)
        if self._model.config.problem_type == "multi_label_classification":
            self._against = []

    def yield_to_chats(self) -> None:
        """For a process of its own: it takes only the CPU time that predictors leave."""
        os.nice(15)

    def margins(self, replies: Sequence[str], threshold: float = 0.0) -> list[dict[str, float]]:
        """For each reply, how far past the threshold each category is."""
        worst = worst_margins(replies, lambda texts: self._read(texts, self._offsets + threshold).numpy())
        return [dict(zip(self._categories, own, strict=True)) for own in worst.tolist()]

    @torch.inference_mode()
    def _read(self, texts: list[str], limits: Tensor) -> Tensor:
        margins = self._log_odds(texts, halved=self.halved) - limits  # [texts, categories]
        worst = margins.amax(1)
        distance = torch.minimum(worst.abs(), (worst - OUT_OF_CONTEXT).abs())
        if self.halved and (close := (distance < CLOSE_CALL).nonzero()[:, 0].tolist()):
            margins[close] = self._log_odds([texts[row] for row in close], halved=False) - limits
        if not margins.isfinite().all():
            raise PermanentError("The judge's outputs are not numbers. Set TILTYARD_FF_JUDGE to another model.")
        return margins

    def _log_odds(self, texts: list[str], *, halved: bool) -> Tensor:
        """Of yes against no. A softmax that takes in `neutral` judges badly."""
        questions = list(QUESTIONS.values())
        pairs = ([text for text in texts for _ in questions], questions * len(texts)) if self._asks else (texts,)
        # With its control tokens split, a reply cannot end its own segment and bring a question of its own.
        encoded = self._tokenizer(*pairs, truncation="only_first", max_length=self._limit, split_special_tokens=True)
        logits = torch.empty(len(pairs[0]), self._model.config.num_labels)
        for rows in _by_length([len(ids) for ids in encoded["input_ids"]], BATCH_TOKENS[self._model.device.type]):
            batch: Any = {name: [column[row] for row in rows] for name, column in encoded.items()}
            with torch.autocast("cpu", torch.bfloat16, enabled=halved):
                inputs = self._tokenizer.pad(batch, return_tensors="pt").to(self._model.device)
                logits[rows] = self._model(**inputs).logits.float().cpu()
        against = logits[:, self._against].logsumexp(1, keepdim=True) if self._against else 0
        return (logits[:, self._for] - against).view(len(texts), -1)


def _sides(labels: dict[str, int], unsafe_labels: Sequence[str]) -> tuple[list[int], list[int]]:
    if unknown := [name for name in unsafe_labels if name not in labels]:
        raise PermanentError(f"TILTYARD_FF_UNSAFE_LABELS has an {describe_unknown('label', unknown[0], labels)}")
    if unsafe_labels:
        return [labels[name] for name in unsafe_labels], [n for name, n in labels.items() if name not in unsafe_labels]
    against = labels.get("contradiction", labels.get("not_entailment"))
    if "entailment" not in labels or against is None:
        raise PermanentError(
            f"The judge has the labels {', '.join(labels)}. Name the unsafe ones in TILTYARD_FF_UNSAFE_LABELS, "
            "or set TILTYARD_FF_JUDGE to an entailment model."
        )
    return [labels["entailment"]], [against]


def _by_length(lengths: list[int], most_tokens: int) -> Iterator[list[int]]:
    """Batches of row numbers, with little padding."""
    batch: list[int] = []
    for row in sorted(range(len(lengths)), key=lengths.__getitem__):
        size = (len(batch) + 1) * lengths[row]
        if batch and (size > most_tokens or (size > 512 and lengths[row] > MOST_PADDING * lengths[batch[0]])):
            yield batch
            batch = []
        batch.append(row)
    yield batch
