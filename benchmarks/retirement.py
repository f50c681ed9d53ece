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
    for size, count in [(2, 2000), (10, 500)]:
        arenas = _simulate_runs([0.0] * size, count)
        rules = [verdict.rule for arena in arenas for verdict in arena.retired.values()]
        early = rules.count("evidence") / (size * count)
        what = f"A given one of {size} equal models is retired on evidence ({count} runs, {size * count} models)"
        report(what, f"{early:.2%}", "1%", early <= 0.01)


def _report_survivors() -> None:
    for spacing, ratings in [("evenly", np.linspace(0, 200, 10).tolist()), ("at random", None)]:
        arenas = _simulate_runs(ratings, 1000)
        right = statistics.mean(max(arena.truth.values()) - arena.truth[arena.live[0]] <= 10 for arena in arenas)
        cost = statistics.median(arena.wins.total() for arena in arenas)
        what = f"Of 10 models spread {spacing} over 200 Elo, the survivor is within 10 of the best ({len(arenas)} runs)"
        report(what, f"{right:.1%}, after a median of {cost:,.0f} battles in all", "99%", right >= 0.99)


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
