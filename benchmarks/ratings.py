"""The rater against published strengths, against evalica's speed, and against the truth of simulated arenas."""

import csv
import math
import os
import statistics
import timeit
from collections import Counter
from collections.abc import Callable
from itertools import combinations
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.reporting import report
from tiltyard_arena.bradley_terry import ELO, MEAN, Counts, Estimate, Fit, anchor_weights, fit
from tiltyard_cli.files.votes import read_votes

SEED = 2026
ARENAS = 2000
PUBLISHED = {"GPT 4": 0.041215, "Platypus-2 Instruct (70B)": 0.029233, "command": 0.028852, "Dolly v2 (3B)": 0.006294}
"""Bradley-Terry strengths of LLMFAO, by Dmitry Ustalov (CC BY 4.0)."""


def main() -> None:
    if folder := os.environ.get("OUTSIDE_TEST_DATA"):
        path = Path(folder) / "llmfao_votes.csv"
        counts = read_votes(path).counts
        estimates = fit(counts)
        _compare_with_published(estimates)
        _compare_with_evalica(path, counts, estimates)
    else:
        print("OUTSIDE_TEST_DATA does not name a folder with llmfao_votes.csv, so that comparison is skipped.")
    print(f"Seed {SEED}, and {ARENAS} simulated arenas for each line.")
    for models, votes, tie_rate in [(2, 200, 0), (10, 500, 0), (10, 5000, 0), (10, 5000, 0.3), (40, 5000, 0.15)]:
        shares = coverage(np.random.default_rng(SEED), ARENAS, models, votes, tie_rate)
        what = f"Coverage of 95% intervals, {models} models, {votes} votes, tie rate {tie_rate}"
        figure = f"{shares.ratings:.1%} of ratings, {shares.differences:.1%} of differences"
        report(what, figure, "93% to 97%", all(0.93 <= share <= 0.97 for share in shares))
    effects = newcomers_effects(np.random.default_rng(SEED), ARENAS)
    # The two battles also add to the weight of a leader that has under 100, which moves the group's mean.
    for leader, is_established in [("100 battles or more", True), ("fewer", False)]:
        moves = [effect.move for effect in effects if effect.leader_is_established == is_established]
        what = f"A newcomer's two wins over a leader with {leader} move {len(moves):,} ratings of 100 battles"
        figure = f"by at most {max(moves):.2f} Elo, and {sum(move >= 3 for move in moves)} of them by 3"
        report(what, figure, "3", max(moves) < 3)
    widening = max(effect.widening for effect in effects)
    report("The most that they widen such a rating's interval", f"{widening:.1%}", "10%", widening < 0.1)


def _compare_with_published(ours: dict[str, Estimate]) -> None:
    gaps = [
        ours[a].rating - ours[b].rating - ELO * math.log(PUBLISHED[a] / PUBLISHED[b])
        for a, b in combinations(PUBLISHED, 2)
    ]
    worst = max(map(abs, gaps))
    report("Largest error in a difference of the published strengths", f"{worst:.2f} Elo", "1", worst <= 1)


def _compare_with_evalica(path: Path, counts: Counts, ours: dict[str, Estimate]) -> None:
    import evalica

    _, *rows = csv.reader(path.read_text().splitlines())
    lefts, rights, words = zip(*rows, strict=True)
    winner_by_word = {"left": evalica.Winner.X, "right": evalica.Winner.Y, "tie": evalica.Winner.Draw}
    winners = [winner_by_word[word] for word in words]
    theirs = evalica.bradley_terry(lefts, rights, winners)
    spread = np.ptp([ours[name].rating - ELO * math.log(strength) for name, strength in theirs.scores.items()])
    report(f"Largest error in a difference against evalica, over all {len(ours)} models", f"{spread:.2f} Elo")

    merged = Counter(zip(lefts, rights, winners, strict=True))
    xs, ys, outcomes = zip(*merged, strict=True)
    weights = [float(count) for count in merged.values()]
    own = _milliseconds(lambda: fit(counts))
    for form, peer in [
        ("the votes", _milliseconds(lambda: evalica.bradley_terry(lefts, rights, winners))),
        ("weighted pair counts", _milliseconds(lambda: evalica.bradley_terry(xs, ys, outcomes, weights=weights))),
    ]:
        figure = f"{own:.2f} ms against {peer:.2f} ms, a ratio of {own / peer:.2f}"
        report(f"Our fit with intervals, against evalica's without, given {form}", figure, "1", own <= peer)


def _milliseconds(work: Callable[[], object]) -> float:
    return 1000 * statistics.median(timeit.repeat(work, number=1, repeat=200))


class Coverage(NamedTuple):
    ratings: float
    differences: float


def _random_arena(
    rng: np.random.Generator, models: int, votes: int, tie_rate: float
) -> tuple[dict[str, float], Counts]:
    """True ratings have a spread of 100 Elo, and pairs meet unevenly. Ties leave the expected score as it is."""
    pairs = list(combinations(range(models), 2))
    first, second = np.array(pairs).T
    truth = rng.normal(0, 100, models)
    expected = 1 / (1 + np.exp((truth[second] - truth[first]) / ELO))
    tie = tie_rate * 4 * expected * (1 - expected)
    games = rng.multinomial(votes, rng.dirichlet(np.ones(len(pairs))))
    results = rng.multinomial(games, np.stack([expected - tie / 2, 1 - expected - tie / 2, tie], 1)).tolist()
    counts = {(str(a), str(b)): tuple(row) for (a, b), row in zip(pairs, results, strict=True) if any(row)}
    return {str(name): rating for name, rating in enumerate(truth.tolist())}, counts


def _battles_by_model(counts: Counts) -> Counter[str]:
    battles: Counter[str] = Counter()
    for pair, outcomes in counts.items():
        battles.update(dict.fromkeys(pair, int(sum(outcomes))))
    return battles


def coverage(rng: np.random.Generator, arenas: int, models: int, votes: int, tie_rate: float) -> Coverage:
    """Measure the share of intervals that hold the truth, over simulated arenas. Differences are from one model."""
    ratings, differences = [], []
    for _ in range(arenas):
        truth, counts = _random_arena(rng, models, votes, tie_rate)
        fitted = Fit(list(counts), list(counts.values()))
        battles = _battles_by_model(counts)
        weights = anchor_weights(np.array(list(battles.values()), float))
        centre = np.average([truth[name] for name in battles], weights=weights)
        for name, estimate in fitted.estimates().items():
            ratings.append(estimate.low <= MEAN + truth[name] - centre <= estimate.high)
        reference, *others = battles
        for name, gap in fitted.differences(others, reference).items():
            differences.append(gap.low <= truth[name] - truth[reference] <= gap.high)
    return Coverage(float(np.mean(ratings)), float(np.mean(differences)))


class Effect(NamedTuple):
    move: float
    widening: float
    leader_is_established: bool


def newcomers_effects(rng: np.random.Generator, arenas: int) -> list[Effect]:
    """What happens to each rating when a newcomer beats the leader twice.

    The arenas have 2 to 10 models, with 100 battles each on average. Those with fewer battles are not looked at.
    """
    effects = []
    for _ in range(arenas):
        models = int(rng.integers(2, 11))
        _, counts = _random_arena(rng, models, votes=50 * models, tie_rate=0)
        before = fit(counts)
        leader = max(before, key=lambda name: before[name].rating)
        after = fit({**counts, ("newcomer", leader): (2, 0, 0)})
        battles = _battles_by_model(counts)
        for name in before:
            if battles[name] >= 100:
                old, new = before[name], after[name]
                widening = (new.high - new.low) / (old.high - old.low) - 1
                effects.append(Effect(abs(new.rating - old.rating), widening, battles[leader] >= 100))
    return effects
