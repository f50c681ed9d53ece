"""An arena with simulated voters, and the real matchmaker, fit, verdict and retirement."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import TypeVar

import numpy as np

from tiltyard.policy import ArenaPolicy
from tiltyard_arena.bradley_terry import ELO, Estimate, fit
from tiltyard_arena.conduct import Conduct
from tiltyard_arena.contenders import Contender
from tiltyard_arena.evidence import Votes
from tiltyard_arena.matchmaking import pair_weights
from tiltyard_arena.standings import Standings
from tiltyard_manager.rules import champion
from tiltyard_manager.rules.retirement import RetirementDecision, by_votes
from tiltyard_rater.ratings import URGENT_GROWTH

SEED = 2026
LOOK_EVERY = URGENT_GROWTH
"""The policy looks after every vote at first, and later as often as the rater announces under steady traffic."""
REFIT_EVERY = 0.1
"""Ratings only order the models, and a fit takes most of a look's time. It waits until the votes have grown so much."""
PROPOSED_AT = datetime(2000, 1, 1, tzinfo=UTC)
AFTER_THE_DELAY = PROPOSED_AT + timedelta(days=1)
"""No vote is cast during a winner's delay, so the figures owe nothing to it."""

Names = tuple[str, str]
Outcome = TypeVar("Outcome")


@dataclass
class Arena:
    """People see two replies, and vote for one."""

    truth: dict[str, float]
    """True ratings, in the order of deployment. The first model starts as the champion."""
    policy: ArenaPolicy
    rng: np.random.Generator
    wins: Counter[Names] = field(default_factory=Counter)
    retired: dict[str, RetirementDecision] = field(default_factory=dict)
    proposed: set[str] = field(default_factory=set)
    champion: str = ""

    def __post_init__(self) -> None:
        self.champion = self.champion or next(iter(self.truth))
        self.is_at_rest = False
        """No pair is left to draw, and nothing is due."""
        self._estimates: dict[str, Estimate] = {}
        self._fitted_votes = 0

    @property
    def live(self) -> list[str]:
        return [name for name in self.truth if name not in self.retired]

    def play(self, most_votes: float = math.inf) -> None:
        """Vote and retire until only the models that are kept are left."""
        while len(self.live) > self.policy.keep_best and self.wins.total() < most_votes and not self.is_at_rest:
            self.step()

    def step(self) -> None:
        """As in the manager, what was decided before the title passed is dropped."""
        standings = self.standings()
        changed = [*champion.new_proposals(standings), *champion.overturned_proposals(standings)]
        if winner := champion.winner(standings, AFTER_THE_DELAY):
            self.champion = winner.name
            self.proposed.clear()
        elif changed:
            self.proposed ^= {verdict.case.challenger.name for verdict in changed}
        elif retired := {decision.name: decision for decision in by_votes(standings)}:
            self.retired |= retired
        else:
            self.vote(standings, count=max(1, int(self.wins.total() * LOOK_EVERY)))

    def vote(self, standings: Standings, count: int) -> None:
        weights = pair_weights(standings)
        shares = np.array(list(weights.values()))
        games = self.rng.multinomial(count, shares / shares.sum())
        for (first, second), played in zip(weights, games.tolist(), strict=True):
            if played:
                win_probability = 1 / (1 + math.exp((self.truth[second] - self.truth[first]) / ELO))
                won = int(self.rng.binomial(played, win_probability))
                self.wins.update({(first, second): won, (second, first): played - won})

    def votes(self) -> dict[Names, Votes]:
        wins = self.wins
        pairs = sorted({(min(pair), max(pair)) for pair in wins})
        return {(a, b): Votes(wins[a, b] + wins[b, a], wins[a, b], wins[b, a]) for a, b in pairs}

    def conduct(self) -> dict[Names, Conduct]:
        return {}

    def standings(self) -> Standings:
        votes = self.votes()
        if self.wins.total() > self._fitted_votes * (1 + REFIT_EVERY):
            self._estimates = fit({pair: (v.wins, v.losses, 0) for pair, v in votes.items() if v.wins or v.losses})
            self._fitted_votes = self.wins.total()
        battles: Counter[str] = Counter()
        for (a, b), one in votes.items():
            battles.update({a: one.battles, b: one.battles})

        def contender(name: str) -> Contender:
            rating, low, _, group = self._estimates.get(name, (None, -math.inf, None, name))
            return Contender(
                name,
                group,
                rating,
                low,
                battles[name],
                largest_field=len(self.truth),
                champion=name == self.champion,
                proposed_at=PROPOSED_AT if name in self.proposed else None,
            )

        return Standings(list(map(contender, self.live)), self.policy, votes, self.conduct())


def play_runs(play: Callable[[np.random.Generator], Outcome], count: int) -> list[Outcome]:
    with ProcessPoolExecutor() as pool:
        return list(pool.map(play, (np.random.default_rng([SEED, run]) for run in range(count)), chunksize=10))


def in_random_order(ratings: Sequence[float], rng: np.random.Generator) -> dict[str, float]:
    """The models are named m0, m1 and so on, by their place in `ratings`."""
    return {f"m{number}": ratings[number] for number in rng.permutation(len(ratings)).tolist()}


def simulate(ratings: Sequence[float], rng: np.random.Generator, policy: ArenaPolicy) -> Arena:
    """Play out an arena in which the models are deployed in a random order."""
    arena = Arena(in_random_order(ratings, rng), policy, rng)
    arena.play()
    return arena
