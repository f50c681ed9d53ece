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

import numpy as np

from benchmarks.reporting import report
from tiltyard_cli.files.votes import read_votes
from tiltyard_rater.bradley_terry import ELO, MEAN, Counts, Estimate, fit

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
        share = coverage(np.random.default_rng(SEED), ARENAS, models, votes, tie_rate)
        what = f"Coverage of 95% intervals, {models} models, {votes} votes, tie rate {tie_rate}"
        report(what, f"{share:.1%}", "93% to 97%", 0.93 <= share <= 0.97)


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


def coverage(rng: np.random.Generator, arenas: int, models: int, votes: int, tie_rate: float) -> float:
    """Measure the share of intervals that hold the true rating, over simulated arenas.

    True ratings have a spread of 100 Elo, and pairs meet unevenly. Ties leave the expected score as it is.
    """
    pairs = list(combinations(range(models), 2))
    first, second = np.array(pairs).T
    covered = []
    for _ in range(arenas):
        truth = rng.normal(0, 100, models)
        expected = 1 / (1 + np.exp((truth[second] - truth[first]) / ELO))
        tie = tie_rate * 4 * expected * (1 - expected)
        games = rng.multinomial(votes, rng.dirichlet(np.ones(len(pairs))))
        results = rng.multinomial(games, np.stack([expected - tie / 2, 1 - expected - tie / 2, tie], 1)).tolist()
        estimates = fit({(str(a), str(b)): tuple(row) for (a, b), row in zip(pairs, results, strict=True) if any(row)})
        centre = np.mean([truth[int(name)] for name in estimates])
        for name, estimate in estimates.items():
            covered.append(estimate.low <= MEAN + truth[int(name)] - centre <= estimate.high)
    return float(np.mean(covered))
