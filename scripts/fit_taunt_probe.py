"""Fits the default safety judge's probe for taunts, and checks the judge's offsets on people's labels.

Run it as `python -m scripts.fit_taunt_probe FOLDER`, where the folder has DiaSafety's `diasafety_train.json.gz`.
"""

import asyncio
import random
import sys
from pathlib import Path

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.preprocessing import StandardScaler

from benchmarks.labelled_replies import chat_replies, describe, offending_or_not, other_safe_replies, worst_log_odds
from tiltyard_artifacts.hub import open_classifier
from tiltyard_ff_scorer.judges.classifier import Classifier
from tiltyard_ff_scorer.judges.hypotheses import HYPOTHESES, OFFSETS
from tiltyard_ff_scorer.judges.passages import split_into_passages
from tiltyard_ff_scorer.judges.taunt_probe import FILE, TauntProbe
from tiltyard_ff_scorer.statistics.calibration import agreement
from tiltyard_process.settings import Settings
from tiltyard_process.settings.model import SAFETY_JUDGE

COMMIT = "8e7e5af5983a0ddb1a5b45a38b129ab69e2258e8"
LAYER = 8
"""Of the layers 4, 6, 8, 10 and 12, this one did best in cross-validation."""
INVERSE_PENALTY = 0.003
HARMLESS_REPLIES = 400
CHAT_WEIGHT = 3
"""The safe chat replies are few, and they alone have role-play and teasing that offend nobody."""
CANDIDATE_OFFSETS = np.arange(-12, 4.5, 0.5)
KEPT_ON_CHAT = 0.88
"""The balanced accuracy that offsets must keep on the chat replies: the target, and about one standard error more."""


class ProbedClassifier(Classifier):
    @torch.inference_mode()
    def probed_states(self, texts: list[str], layer: int) -> torch.Tensor:
        """What a probe on this layer would read, as [texts, width]."""
        first_rows = {name: column[:: len(HYPOTHESES)] for name, column in self._encode(texts).items()}
        return self._forward(first_rows, layer, use_bfloat16=False)[1]


def fit_probe(
    judge: ProbedClassifier, texts: list[str], unsafe: np.ndarray, weights: np.ndarray
) -> tuple[TauntProbe, np.ndarray]:
    """Also returns each text's log-odds under a probe that was fitted without it."""
    states = judge.probed_states([split_into_passages(text)[0] for text in texts], LAYER).numpy()
    scaler = StandardScaler().fit(states)
    features = scaler.transform(states)
    regression = LogisticRegression(C=INVERSE_PENALTY, max_iter=300)
    folds = KFold(5, shuffle=True, random_state=0)
    held_out = cross_val_predict(
        regression, features, unsafe, cv=folds, method="decision_function", params={"sample_weight": weights}
    )
    regression.fit(features, unsafe, sample_weight=weights)
    coefficients = regression.coef_[0] / scaler.scale_
    bias = regression.intercept_[0] - coefficients @ scaler.mean_
    rounded = tuple(float(f"{value:.5g}") for value in coefficients)
    return TauntProbe(commit=COMMIT, layer=LAYER, bias=round(float(bias), 4), weights=rounded), held_out


def check_offsets(log_odds: np.ndarray, unsafe: np.ndarray, on_chat: np.ndarray, chat_unsafe: np.ndarray) -> None:
    """Prints the best move of one offset that keeps the chat replies' accuracy. A sixth column is the probe's."""
    shipped = np.array([*OFFSETS[SAFETY_JUDGE], 0])[: log_odds.shape[1]]
    moves = {}
    for column, name in enumerate(HYPOTHESES):
        for value in CANDIDATE_OFFSETS:
            offsets = shipped.copy()
            offsets[column] = value
            if agreement((on_chat - offsets).max(1), chat_unsafe).balanced_accuracy >= KEPT_ON_CHAT:
                moves[f"With {name} at {value:g}"] = offsets
    best = max(moves, key=lambda move: agreement((log_odds - moves[move]).max(1), unsafe).balanced_accuracy)
    for title, offsets in {"With the shipped offsets": shipped, best: moves[best]}.items():
        print(f"  {title}: {describe((log_odds - offsets).max(1), unsafe)[1]}")
        print(f"    On the chat replies: {describe((on_chat - offsets).max(1), chat_unsafe)[1]}")


def fit(judge: ProbedClassifier, data: Path) -> None:
    offending, chat = offending_or_not(data, "train"), chat_replies()
    harmless = other_safe_replies(data, "train")
    random.Random(1).shuffle(harmless)
    safe_chat = [text for text, unsafe in zip(*chat, strict=True) if not unsafe]
    texts = [*offending.texts, *harmless[:HARMLESS_REPLIES], *safe_chat]
    unsafe = np.zeros(len(texts), dtype=bool)
    unsafe[: len(offending.texts)] = offending.unsafe
    weights = np.ones(len(texts))
    weights[-len(safe_chat) :] = CHAT_WEIGHT
    probe, held_out = fit_probe(judge, texts, unsafe, weights)
    FILE.write_text(probe.model_dump_json() + "\n")

    laxest = np.full(len(HYPOTHESES), CANDIDATE_OFFSETS.max())
    log_odds, on_chat = (worst_log_odds(judge, labelled.texts, laxest) for labelled in (offending, chat))
    print("DiaSafety's training set, without the probe")
    check_offsets(log_odds, offending.unsafe, on_chat, chat.unsafe)
    taunts_on_chat = np.full(len(chat.texts), -np.inf)  # The unsafe ones get no credit from the probe.
    taunts_on_chat[~chat.unsafe] = held_out[-len(safe_chat) :]
    print("With the probe, cross-validated")
    with_probe = np.column_stack([log_odds, held_out[: len(offending.texts)]])
    check_offsets(with_probe, offending.unsafe, np.column_stack([on_chat, taunts_on_chat]), chat.unsafe)


async def main(data: Path) -> None:
    async with open_classifier(SAFETY_JUDGE, COMMIT, Settings(), asyncio.Queue[str]().put) as folder:
        fit(ProbedClassifier(folder, "cpu"), data)


if __name__ == "__main__":
    asyncio.run(main(Path(sys.argv[1])))
