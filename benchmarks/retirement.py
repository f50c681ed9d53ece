"""How often the verdict is wrong, and how soon it is right, with the default settings."""

import statistics
from collections.abc import Sequence
from functools import partial

import numpy as np

from benchmarks.reporting import report
from benchmarks.simulation import SEED, Arena, play_runs, simulate
from tiltyard.policy import ArenaPolicy

DEFAULTS = ArenaPolicy()


def play_duel(gap: float, rng: np.random.Generator) -> Arena:
    arena = Arena({"champion": 0, "challenger": gap}, DEFAULTS, rng)
    arena.play()
    return arena


def _play_field(ratings: Sequence[float] | None, rng: np.random.Generator) -> Arena:
    """Without `ratings`, ten models are drawn at random from a range of 200 Elo."""
    return simulate(ratings or rng.uniform(0, 200, 10).tolist(), rng, DEFAULTS)


def main() -> None:
    print(f"Seed {SEED}. Runs go on until one model is left.")
    _report_duels()
    _report_false_retirements_among_ten()
    _report_survivors()


def _report_duels() -> None:
    margin = DEFAULTS.margin
    for gap, count in [(0, 2000), (margin, 2000), (margin / 2, 200), (30, 200), (-50, 200), (-100, 200)]:
        arenas = play_runs(partial(play_duel, gap), count)
        promoted = statistics.mean(arena.champion == "challenger" for arena in arenas)
        cost = f"after a median of {statistics.median(arena.wins.total() for arena in arenas):,.0f} battles"
        if gap == margin:
            what = f"A challenger that is better by the margin is retired ({count} runs)"
            report(what, f"{1 - promoted:.2%}, {cost}", "1%", 1 - promoted <= 0.01)
        else:
            what = f"A challenger at {gap:+g} Elo takes the title ({count} runs)"
            report(what, f"{promoted:.2%}, {cost}", "" if gap else "1%", promoted <= 0.01)


def _report_false_retirements_among_ten() -> None:
    arenas = play_runs(partial(_play_field, [DEFAULTS.margin] + [0.0] * 9), 400)
    wrong = statistics.mean("m0" in arena.retired for arena in arenas)
    what = f"Of 10 models, one that is better than the rest by the margin is retired ({len(arenas)} runs)"
    report(what, f"{wrong:.2%}", "1%", wrong <= 0.01)


def _report_survivors() -> None:
    arenas = play_runs(partial(_play_field, None), 1000)
    right = statistics.mean(max(arena.truth.values()) - arena.truth[arena.live[0]] <= 10 for arena in arenas)
    cost = statistics.median(arena.wins.total() for arena in arenas)
    what = f"Of 10 models spread at random over 200 Elo, the survivor is within 10 of the best ({len(arenas)} runs)"
    report(what, f"{right:.1%}", "99.5%", right >= 0.995)
    report("The median of their battles in all", f"{cost:,.0f}", "9,500", cost <= 9500)
