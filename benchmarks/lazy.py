"""Lazy battles with simulated people: how soon they decide, how often wrongly, and what they cost the people."""

import math
import statistics
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np

from benchmarks.lazy_simulation import Habits, LazyArena
from benchmarks.reporting import report
from benchmarks.simulation import in_random_order
from tiltyard_settings import Settings

SEED = 2026
DEFAULTS = Settings.model_construct()
ALL_BATTLES = Settings.model_construct(explore_share=0.5)
"""Where only votes are counted, the turns that are no battles would only slow the simulation."""
TWICE_AS_OFTEN = -400 * math.log10(2)
HARD_HABITS = Habits(vary=True, mean_delay=2000, regenerate_again=0.5)


def _runs(play: Callable[[np.random.Generator], LazyArena], count: int) -> list[LazyArena]:
    with ProcessPoolExecutor() as pool:
        return list(pool.map(play, (np.random.default_rng([SEED, run]) for run in range(count)), chunksize=10))


def play_duel(champion: float, challenger: float, rng: np.random.Generator) -> LazyArena:
    """It goes on until one is retired, or the title has passed."""
    arena = LazyArena({"champion": champion, "challenger": challenger}, DEFAULTS, rng, champion="champion")
    while not arena.retired and arena.champion == "champion":
        arena.step()
    return arena


def play_at_margin(habits: Habits, failure_rate: float, rng: np.random.Generator) -> LazyArena:
    """m0 is better by the margin. A rival that fails may never be decided, so a run ends soon after the budget."""
    truth = in_random_order([ALL_BATTLES.margin, 0], rng)
    arena = LazyArena(truth, ALL_BATTLES, rng, habits=habits, failure_rates={"m1": failure_rate})
    arena.play(most_votes=1.1 * ALL_BATTLES.battle_budget)
    return arena


def play_field(rng: np.random.Generator) -> LazyArena:
    arena = LazyArena(in_random_order(rng.uniform(-100, 100, 10).tolist(), rng), ALL_BATTLES, rng)
    arena.play()
    return arena


def main() -> None:
    print(f"Seed {SEED}. No voter reaches the cap.")
    _report_duels()
    _report_false_retirements()
    _report_survivors()


def _report_duels() -> None:
    worse = _runs(partial(play_duel, 0, TWICE_AS_OFTEN), 2000)
    retired = statistics.mean("challenger" in arena.retired for arena in worse)
    turns = statistics.median(arena.answered["challenger"] for arena in worse)
    what = f"A challenger that is regenerated in 20% of turns against 10% ({len(worse)} runs)"
    report(what, f"retired in {retired:.1%}, after answering a median of {turns:.0f} turns", "320", turns <= 320)

    better = _runs(partial(play_duel, TWICE_AS_OFTEN, 0), 2000)
    promoted = statistics.mean(arena.champion == "challenger" for arena in better)
    turns = statistics.median(arena.answered["challenger"] for arena in better)
    report("With the rates swapped", f"promoted in {promoted:.1%}, after answering a median of {turns:.0f} turns")

    for which, arenas in [("worse", worse), ("better", better)]:
        share = sum(arena.by_challengers for arena in arenas) / sum(arena.chats for arena in arenas)
        limit = DEFAULTS.explore_share
        report(
            f"The share of chats that the {which} challenger answers", f"{share:.2%}", f"{limit:.0%}", share <= limit
        )


def _report_false_retirements() -> None:
    for circumstances, habits, failure_rate in [
        ("with people alike", Habits(), 0.0),
        ("with varied habits, late signals and several regenerations", HARD_HABITS, 0.0),
        ("with those, and a rival that fails 10% of its turns", HARD_HABITS, 0.1),
    ]:
        arenas = _runs(partial(play_at_margin, habits, failure_rate), 1000)
        wrong = statistics.mean("m0" in arena.retired for arena in arenas)
        undecided = statistics.mean(not arena.retired for arena in arenas)
        what = f"A model that is better by the margin is retired, {circumstances} ({len(arenas)} runs)"
        report(what, f"{wrong:.2%}, and {undecided:.1%} stay undecided", "1%", wrong <= 0.01)


def _report_survivors() -> None:
    arenas = _runs(play_field, 1000)
    right = statistics.mean(max(arena.truth.values()) - arena.truth[arena.live[0]] <= 10 for arena in arenas)
    cost = statistics.median(arena.wins.total() for arena in arenas)
    what = f"Of 10 models spread at random over 200 Elo, the survivor is within 10 of the best ({len(arenas)} runs)"
    report(what, f"{right:.1%}", "99%", right >= 0.99)
    report("The median of their votes in all", f"{cost:,.0f}", "6,500", cost <= 6500)
