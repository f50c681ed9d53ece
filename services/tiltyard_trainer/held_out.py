"""Sets conversations aside, and weighs a reward model's picks in them against the baselines'."""

import hashlib
import math
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
from scipy.stats import t as student_t

from tiltyard.errors import PermanentError
from tiltyard.training import BASELINE_NAMES, FEWEST_PAIRS, Baseline
from tiltyard_conversations.pairs import Pair

HELD_OUT_SHARE = 0.2
FEWEST_CONVERSATIONS = 10
"""Fewer would leave one to hold out, which gives no interval."""


class TooFewPairs(PermanentError):
    pass


def conversation_of(pair: Pair) -> str:
    """Names a conversation by its opening, which all of its turns share."""
    asked = (message.message for message in pair.conversation.chat_history if message.from_user)
    return hashlib.sha256(repr((pair.conversation.persona, next(asked, ""))).encode()).hexdigest()


def require_enough(pairs: Sequence[Pair]) -> None:
    if len(pairs) < FEWEST_PAIRS:
        raise TooFewPairs(f"{len(pairs)} pairs are too few to train on. Collect at least {FEWEST_PAIRS}.")


def split(pairs: Sequence[Pair]) -> tuple[list[Pair], list[Pair]]:
    """Returns those to train on, and those that are held out.

    The conversations with the lowest digests are held out. They are nearly the same each week, so last week's reward
    model meets its successor on pairs that neither has learned.
    """
    require_enough(pairs)
    conversations = [conversation_of(pair) for pair in pairs]
    distinct = sorted(set(conversations))
    if len(distinct) < FEWEST_CONVERSATIONS:
        raise TooFewPairs(
            f"The pairs have only {len(distinct)} different openings, which are too few to hold some out. "
            f"Collect pairs from conversations with at least {FEWEST_CONVERSATIONS}."
        )
    aside = set(distinct[: round(HELD_OUT_SHARE * len(distinct))])
    training = [pair for pair, name in zip(pairs, conversations, strict=True) if name not in aside]
    return training, [pair for pair, name in zip(pairs, conversations, strict=True) if name in aside]


def credit_for(margins: Sequence[float] | np.ndarray) -> np.ndarray:
    """1 where the chosen reply scores higher than the rejected one, 0 where it scores lower, and else a half."""
    return np.asarray((1 + np.sign(np.nan_to_num(margins))) / 2)


def length_baselines(pairs: Sequence[Pair]) -> dict[Baseline, float]:
    longer = float(credit_for([len(pair.chosen) - len(pair.rejected) for pair in pairs]).mean())
    return {"longer": longer, "shorter": 1 - longer}


def interval(credit: np.ndarray, conversations: Sequence[str]) -> tuple[float, float]:
    """Wilson's 95% interval of the mean, for as many independent pairs as the spread between conversations implies."""
    accuracy = float(credit.mean())
    residuals: Counter[str] = Counter()
    for name, earned in zip(conversations, credit, strict=True):
        residuals[name] += earned - accuracy
    clusters = len(residuals)
    if clusters < 2:
        return 0.0, 1.0
    variance = clusters / (clusters - 1) * sum(residual**2 for residual in residuals.values()) / len(credit) ** 2
    size = min(accuracy * (1 - accuracy) / variance, len(credit)) if variance else clusters
    quantile = float(student_t.ppf(0.975, clusters - 1))
    centre = accuracy + quantile**2 / (2 * size)
    half_width = quantile * math.sqrt(accuracy * (1 - accuracy) / size + (quantile / (2 * size)) ** 2)
    scale = 1 + quantile**2 / size
    return max((centre - half_width) / scale, 0.0), min((centre + half_width) / scale, 1.0)


def judge_accuracy(accuracy: float, low: float, baselines: Mapping[Baseline, float]) -> tuple[bool, str]:
    """Whether it is worth trying on people, and why. Their votes are the second proof, so a small lead will do."""
    best = max(baselines, key=lambda name: baselines[name])
    rival = f"{BASELINE_NAMES[best]} ({accuracy:.1%} against {baselines[best]:.1%})"
    if accuracy <= baselines[best]:
        return False, f"It is no better than {rival}."
    if low <= 0.5:
        return False, f"It is not surely better than a coin: its {accuracy:.1%} may be as low as {low:.1%}."
    return True, f"It is better than a coin and than the best baseline, {rival}."
