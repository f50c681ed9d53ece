"""Lazy battles with simulated people: how soon they decide, how often wrongly, and what they cost the people."""

import math
import statistics
from functools import partial

import numpy as np

from benchmarks.lazy_simulation import Habits, LazyArena
from benchmarks.reporting import report
from benchmarks.simulation import SEED, in_random_order, play_runs
from tiltyard.policy import ArenaPolicy

DEFAULTS = ArenaPolicy()
ALL_BATTLES = ArenaPolicy(explore_share=0.5)
"""Where only votes are counted, the turns that are no battles would only slow the simulation."""
TWICE_AS_OFTEN = -400 * math.log10(2)
MOST_VOTES = 30_000
HARD_HABITS = Habits(vary=True, mean_delay=2000, regenerate_again=0.5)


def play_duel(champion: float, challenger: float, rng: np.random.Generator) -> LazyArena:
    """It goes on until one is retired, or the title has passed."""
    arena = LazyArena({"champion": champion, "challenger": challenger}, DEFAULTS, rng, champion="champion")
    while not arena.retired and arena.champion == "champion" and not arena.is_at_rest:
        arena.step()
    return arena


def play_at_margin(habits: Habits, failure_rate: float, rng: np.random.Generator) -> LazyArena:
    """m0 is better by the margin. A champion that fails retires no equal rival, so the votes have a limit."""
    truth = in_random_order([ALL_BATTLES.margin, 0], rng)
    arena = LazyArena(truth, ALL_BATTLES, rng, habits=habits, failure_rates={"m1": failure_rate})
    arena.play(most_votes=MOST_VOTES)
    return arena


def play_failing(champions_rate: float, challengers_rate: float, rng: np.random.Generator) -> LazyArena:
    """The two are equal in the replies that they deliver."""
    failure_rates = {"champion": champions_rate, "challenger": challengers_rate}
    arena = LazyArena({"champion": 0, "challenger": 0}, ALL_BATTLES, rng, failure_rates=failure_rates)
    arena.play(most_votes=200)
    return arena


def play_field(rng: np.random.Generator) -> LazyArena:
    arena = LazyArena(in_random_order(rng.uniform(-100, 100, 10).tolist(), rng), ALL_BATTLES, rng)
    arena.play()
    return arena


def main() -> None:
    print(f"Seed {SEED}. No voter reaches the cap.")
    _report_duels()
    _report_failures()
    _report_false_retirements()
    _report_survivors()


def _report_duels() -> None:
    worse = play_runs(partial(play_duel, 0, TWICE_AS_OFTEN), 2000)
    retired = statistics.mean("challenger" in arena.retired for arena in worse)
    turns = statistics.median(arena.answered["challenger"] for arena in worse)
    what = f"A challenger that is regenerated in 20% of turns against 10% ({len(worse)} runs)"
    report(what, f"retired in {retired:.1%}, after answering a median of {turns:.0f} turns", "320", turns <= 320)

    better = play_runs(partial(play_duel, TWICE_AS_OFTEN, 0), 2000)
    promoted = statistics.mean(arena.champion == "challenger" for arena in better)
    turns = statistics.median(arena.answered["challenger"] for arena in better)
    report("With the rates swapped", f"promoted in {promoted:.1%}, after answering a median of {turns:.0f} turns")

    for which, arenas in [("worse", worse), ("better", better)]:
        share = sum(arena.by_challengers for arena in arenas) / sum(arena.chats for arena in arenas)
        limit = DEFAULTS.explore_share
        report(
            f"The share of chats that the {which} challenger answers", f"{share:.2%}", f"{limit:.0%}", share <= limit
        )


def _report_failures() -> None:
    for rate in (1.0, 0.5):
        arenas = play_runs(partial(play_failing, 0, rate), 500)
        turns = [arena.turns["challenger", "champion"]["drawn"] for arena in arenas]
        what = f"A challenger that fails {rate:.0%} of its turns leaves the draw ({len(arenas)} runs)"
        median = statistics.median(turns)
        report(what, f"after a median of {median:.0f} turns, and at most {max(turns)}", "20", median <= 20)
    arenas = play_runs(partial(play_failing, 0.05, 0.05), 500)
    wrong = statistics.mean(arena.is_at_rest for arena in arenas)
    report(f"It does so when both fail 5% ({len(arenas)} runs of 200 votes)", f"{wrong:.1%}", "1%", wrong <= 0.01)


def _report_false_retirements() -> None:
    for circumstances, habits, failure_rate in [
        ("with people alike", Habits(), 0.0),
        ("with varied habits, late signals and several regenerations", HARD_HABITS, 0.0),
        ("with those, and a rival that fails 10% of its turns", HARD_HABITS, 0.1),
    ]:
        arenas = play_runs(partial(play_at_margin, habits, failure_rate), 400)
        wrong = statistics.mean("m0" in arena.retired for arena in arenas)
        undecided = statistics.mean(not arena.retired for arena in arenas)
        what = f"A model that is better by the margin is retired, {circumstances} ({len(arenas)} runs)"
        report(what, f"{wrong:.2%}, and {undecided:.1%} stay undecided", "1%", wrong <= 0.01)


def _report_survivors() -> None:
    arenas = play_runs(play_field, 400)
    right = statistics.mean(max(arena.truth.values()) - arena.truth[arena.live[0]] <= 10 for arena in arenas)
    cost = statistics.median(arena.wins.total() for arena in arenas)
    what = f"Of 10 models spread at random over 200 Elo, the survivor is within 10 of the best ({len(arenas)} runs)"
    report(what, f"{right:.1%}", "99.5%", right >= 0.995)
    report("The median of their votes in all", f"{cost:,.0f}", "9,500", cost <= 9500)
