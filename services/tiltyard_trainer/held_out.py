"""Sets conversations aside, and weighs a reward model's picks in them against the baselines'."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import compress
from operator import not_
from typing import TypeVar

import numpy as np
from scipy.special import stdtrit

from tiltyard.errors import PermanentError
from tiltyard.training import BASELINE_NAMES, FEWEST_PAIRS, Baseline
from tiltyard_conversations.pairs import Pair

Item = TypeVar("Item")

HELD_OUT_SHARE = 0.2
COMMON_OPENING = 3
"""An opening with so many different answers is a greeting or an app's button, and not one chat's own."""
FEWEST_CONVERSATIONS = 10
"""Fewer would leave one to hold out, which gives no interval."""


class Declined(PermanentError):
    """Nothing went wrong, but there is no reward model to enter."""


def conversations_of(pairs: Sequence[Pair]) -> list[str]:
    """Names each pair's conversation by its opening, or by the first answer where many chats open alike."""
    answers = Counter(opening for opening, answer in {(pair.opening, pair.first_answer) for pair in pairs} if answer)
    common = {opening for opening, count in answers.items() if count >= COMMON_OPENING}
    return [pair.first_answer or pair.opening if pair.opening in common else pair.opening for pair in pairs]


def require_enough(pairs: Sequence[Pair]) -> None:
    if len(pairs) < FEWEST_PAIRS:
        raise Declined(f"{len(pairs)} pairs are too few to train on. Collect at least {FEWEST_PAIRS}.")


def choose_held_out(pairs: Sequence[Pair]) -> list[bool]:
    """Holds out the conversations with the lowest digests, but for any that would take too many pairs from training.

    They are nearly the same each week, so last week's reward model meets its successor on pairs that neither learned.
    """
    require_enough(pairs)
    conversations = conversations_of(pairs)
    sizes = Counter(conversations)
    if len(sizes) < FEWEST_CONVERSATIONS:
        raise Declined(
            f"The pairs are of only {len(sizes)} different conversations, which are too few to hold some out. "
            f"Collect pairs from at least {FEWEST_CONVERSATIONS}."
        )
    aside: set[str] = set()
    held_out = 0
    for name in sorted(sizes):
        if held_out >= HELD_OUT_SHARE * len(pairs) and len(aside) > 1:
            break
        if sizes[name] <= HELD_OUT_SHARE * len(pairs):
            aside.add(name)
            held_out += sizes[name]
    return [name in aside for name in conversations]


def split(items: Sequence[Item], is_held_out: Sequence[bool]) -> tuple[list[Item], list[Item]]:
    """Returns those to train on, and those that are held out."""
    return list(compress(items, map(not_, is_held_out))), list(compress(items, is_held_out))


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
    quantile = float(stdtrit(clusters - 1, 0.975))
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
