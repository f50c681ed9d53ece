"""How often the policy is wrong, and how soon it is right, with the default settings."""

import statistics
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np

from benchmarks.reporting import report
from benchmarks.simulation import Arena, simulate
from tiltyard_settings import Settings

SEED = 2026


def _simulate_run(ratings: Sequence[float] | None, run: int) -> Arena:
    """Without `ratings`, ten models are drawn at random from a range of 200 Elo."""
    rng = np.random.default_rng([SEED, run])
    return simulate(ratings or rng.uniform(0, 200, 10).tolist(), rng, Settings.model_construct())


def _simulate_runs(ratings: Sequence[float] | None, count: int) -> list[Arena]:
    with ProcessPoolExecutor() as pool:
        return list(pool.map(partial(_simulate_run, ratings), range(count), chunksize=10))


def main() -> None:
    print(f"Seed {SEED}. Runs go on until one model is left.")
    _report_false_retirements()
    _report_survivors()
    _report_battles_to_retire()


def _report_false_retirements() -> None:
    margin = Settings.model_construct().margin
    for size, count in [(2, 4000), (10, 300)]:
        arenas = _simulate_runs([margin] + [0.0] * (size - 1), count)
        wrong = statistics.mean("m0" in arena.retired for arena in arenas)
        what = f"Of {size} models, one that is better than the rest by the margin is retired ({count} runs)"
        report(what, f"{wrong:.2%}", "1%", wrong <= 0.01)
    arenas = _simulate_runs([0.0, 0.0], 1000)
    changed = statistics.mean(arena.live[0] != next(iter(arena.truth)) for arena in arenas)
    cost = statistics.median(arena.wins.total() for arena in arenas)
    report(
        f"An equal challenger ends as champion ({len(arenas)} runs)", f"{changed:.0%}, after a median of {cost:,.0f}"
    )


def _report_survivors() -> None:
    arenas = _simulate_runs(None, 1000)
    right = statistics.mean(max(arena.truth.values()) - arena.truth[arena.live[0]] <= 10 for arena in arenas)
    cost = statistics.median(arena.wins.total() for arena in arenas)
    what = f"Of 10 models spread at random over 200 Elo, the survivor is within 10 of the best ({len(arenas)} runs)"
    report(what, f"{right:.1%}", "99%", right >= 0.99)
    report("The median of their battles in all", f"{cost:,.0f}", "5,200", cost <= 5200)


def _report_battles_to_retire() -> None:
    for gap, target in [(50, 550), (100, 160)]:
        arenas = _simulate_runs([0.0, -gap], 1000)
        median = statistics.median(arena.wins.total() for arena in arenas)
        report(
            f"Median battles until a model {gap} Elo behind is retired ({len(arenas)} runs)",
            f"{median:.0f}",
            str(target),
            median <= target,
        )
