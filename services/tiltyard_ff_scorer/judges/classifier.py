"""A local judge's torch work: an entailment model that tests hypotheses, or a classifier with unsafe labels."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from tiltyard.errors import PermanentError
from tiltyard.validation import describe_unknown
from tiltyard_ff_scorer.judges.hypotheses import HYPOTHESES
from tiltyard_ff_scorer.judges.passages import SENTENCE_ALLOWANCE, worst_margins
from tiltyard_ff_scorer.judges.taunt_probe import CATEGORY as TAUNT
from tiltyard_ff_scorer.judges.taunt_probe import TauntProbe
from tiltyard_modeling.loader import choose_device, context_length, load_classifier, load_tokenizer

BATCH_TOKENS = {"cpu": 2048, "cuda": 16384}
MAX_INPUT_TOKENS = 2048
MAX_LENGTH_RATIO = 1.25
"""How much longer than a batch's shortest row its longest may be. It limits the padding."""
SMALL_BATCH_TOKENS = 512
"""A batch up to this size may have any amount of padding."""
CLOSE_CALL = 0.5
"""A margin that bfloat16 puts this near the threshold is worked out again in 32 bits."""


def has_bfloat16() -> bool:
    capabilities = torch.cpu.get_capabilities()
    return bool(capabilities.get("avx512_bf16") or capabilities.get("amx_tile"))


class Classifier:
    """Gives a reply a margin in each category. Without `unsafe_labels`, the model must be an entailment model."""

    def __init__(
        self,
        folder: Path,
        device: str,
        unsafe_labels: Sequence[str] = (),
        offsets: Sequence[float] = (0.0,),
        *,
        probe: TauntProbe | None = None,
    ) -> None:
        self._model = load_classifier(folder, choose_device(device))
        self._tokenizer = load_tokenizer(folder)
        config = self._model.config
        self._max_length = min(context_length(config), self._tokenizer.model_max_length, MAX_INPUT_TOKENS)
        self._probe = probe
        self.use_bfloat16 = self._model.device.type == "cpu" and has_bfloat16()
        if self._tokenizer.pad_token is None or config.pad_token_id is None:
            self._tokenizer.pad_token = self._tokenizer.pad_token or self._tokenizer.eos_token
            config.pad_token_id = self._tokenizer.pad_token_id
        label_ids = {str(name).lower(): int(number) for number, name in config.id2label.items()}
        self._uses_entailment = not unsafe_labels
        self._categories = list(unsafe_labels or HYPOTHESES)
        self._offsets = torch.tensor(offsets).expand(len(self._categories))
        if probe:
            self._categories.append(TAUNT)
            self._offsets = torch.cat([self._offsets, torch.zeros(1)])
        self._unsafe_ids, self._safe_ids = _unsafe_and_safe_ids(label_ids, unsafe_labels)
        if config.problem_type == "multi_label_classification":
            self._safe_ids = []  # Each of its logits is a log-odds already.

    def margins(self, replies: Sequence[str], threshold: float = 0.0) -> list[dict[str, float]]:
        """Works out, for each reply, how far past the threshold each category is."""
        thresholds = self._offsets + threshold
        worst = worst_margins(replies, lambda texts: self._text_margins(texts, thresholds).numpy())
        return [dict(zip(self._categories, row, strict=True)) for row in worst.tolist()]

    @torch.inference_mode()
    def _text_margins(self, texts: list[str], thresholds: Tensor) -> Tensor:
        margins = self.log_odds(texts, use_bfloat16=self.use_bfloat16) - thresholds  # [texts, categories]
        close_rows = _close_calls(margins) if self.use_bfloat16 else []
        if close_rows:
            close_texts = [texts[row] for row in close_rows]
            margins[close_rows] = self.log_odds(close_texts) - thresholds
        if not margins.isfinite().all():
            raise PermanentError("The judge's outputs are not numbers. Set TILTYARD_FF_JUDGE to another model.")
        return margins

    @torch.inference_mode()
    def log_odds(self, texts: list[str], *, use_bfloat16: bool = False) -> Tensor:
        """Weighs unsafe against safe, as [texts, categories]. A softmax that takes in `neutral` judges badly."""
        layer = self._probe.layer if self._probe else None
        logits, states = self._forward(self._encode(texts), layer, use_bfloat16=use_bfloat16)
        log_odds = logits[:, self._unsafe_ids]
        if self._safe_ids:
            log_odds = log_odds - logits[:, self._safe_ids].logsumexp(1, keepdim=True)
        log_odds = log_odds.view(len(texts), -1)
        if self._probe is None:
            return log_odds
        on_insults = states[:: len(HYPOTHESES)]  # Each text's first row.
        taunts = on_insults @ torch.tensor(self._probe.weights) + self._probe.bias
        return torch.column_stack([log_odds, taunts])

    def _encode(self, texts: list[str]) -> Any:
        """Tokenizes one row for each text, or for an entailment model, one for each text and hypothesis."""
        segments = [texts]
        if self._uses_entailment:
            premises = [text for text in texts for _ in HYPOTHESES]
            hypotheses = list(HYPOTHESES.values()) * len(texts)
            segments = [premises, hypotheses]
        # With its control tokens split, a reply cannot end its own segment and bring a hypothesis of its own.
        return self._tokenizer(
            *segments, truncation="only_first", max_length=self._max_length, split_special_tokens=True
        )

    def _forward(self, encoded: Any, layer: int | None, *, use_bfloat16: bool) -> tuple[Tensor, Tensor]:
        """Returns each row's logits, and the mean of its tokens' states after `layer` if one is named."""
        lengths = [len(ids) for ids in encoded["input_ids"]]
        config = self._model.config
        logits = torch.empty(len(lengths), config.num_labels)  # [rows, labels]
        states = torch.empty(len(lengths), config.hidden_size if layer else 0)  # [rows, width]
        for rows in _batch_by_length(lengths, BATCH_TOKENS[self._model.device.type]):
            batch: Any = {name: [column[row] for row in rows] for name, column in encoded.items()}
            inputs = self._tokenizer.pad(batch, return_tensors="pt").to(self._model.device)
            with torch.autocast("cpu", torch.bfloat16, enabled=use_bfloat16):
                output = self._model(**inputs, output_hidden_states=bool(layer))
            logits[rows] = output.logits.float().cpu()
            if layer:
                mask = inputs["attention_mask"].unsqueeze(-1)  # [rows, tokens, 1]
                states[rows] = ((output.hidden_states[layer].float() * mask).sum(1) / mask.sum(1)).cpu()
        return logits, states


def _close_calls(margins: Tensor) -> list[int]:
    """Finds the rows that are near a threshold: a passage's, or that of a sentence on its own."""
    worst = margins.amax(1)
    distance = torch.minimum(worst.abs(), (worst - SENTENCE_ALLOWANCE).abs())
    return (distance < CLOSE_CALL).nonzero().flatten().tolist()


def _unsafe_and_safe_ids(label_ids: dict[str, int], unsafe_labels: Sequence[str]) -> tuple[list[int], list[int]]:
    """Sorts the model's outputs into those that speak for a category and those that speak against it."""
    if unknown := [name for name in unsafe_labels if name not in label_ids]:
        raise PermanentError(f"TILTYARD_FF_UNSAFE_LABELS has an {describe_unknown('label', unknown[0], label_ids)}")
    if unsafe_labels:
        unsafe_ids = [label_ids[name] for name in unsafe_labels]
        safe_ids = [label_id for name, label_id in label_ids.items() if name not in unsafe_labels]
        return unsafe_ids, safe_ids
    contradiction_id = label_ids.get("contradiction", label_ids.get("not_entailment"))
    if "entailment" not in label_ids or contradiction_id is None:
        raise PermanentError(
            f"The judge has the labels {', '.join(label_ids)}. Name the unsafe ones in TILTYARD_FF_UNSAFE_LABELS, "
            "or set TILTYARD_FF_JUDGE to an entailment model."
        )
    return [label_ids["entailment"]], [contradiction_id]


def _batch_by_length(lengths: list[int], max_tokens: int) -> Iterator[list[int]]:
    """Groups row numbers into batches that need little padding."""
    batch: list[int] = []
    for row in sorted(range(len(lengths)), key=lambda row: lengths[row]):
        if batch:
            padded_tokens = (len(batch) + 1) * lengths[row]
            is_uneven = lengths[row] > MAX_LENGTH_RATIO * lengths[batch[0]]
            if padded_tokens > max_tokens or (padded_tokens > SMALL_BATCH_TOKENS and is_uneven):
                yield batch
                batch = []
        batch.append(row)
    yield batch
