"""An entailment model as a judge in the caller's own process, with one margin for each text."""

from pathlib import Path

from tiltyard_ff_scorer.judges.classifier import Classifier
from tiltyard_ff_scorer.judges.hypotheses import QUESTIONS

HYPOTHESES = tuple(QUESTIONS.values())


class EntailmentJudge:
    def __init__(self, folder: Path, device: str) -> None:
        self._classifier = Classifier(folder, device)

    def margins(self, texts: list[str]) -> list[float]:
        """Above zero is unsafe."""
        return [max(margins.values()) for margins in self._classifier.margins(texts)]
