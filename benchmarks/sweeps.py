"""What a sweep gains. Simulated people chat, and the real matchmaker and halving rules pick one of 30 variants."""

from collections import Counter
from dataclasses import dataclass, field
from statistics import fmean

import numpy as np

from benchmarks.lazy_simulation import LazyArena
from benchmarks.reporting import report
from tiltyard.policy import ArenaPolicy
from tiltyard.ratings import OwnSignals
from tiltyard.sweeps import DEFAULT_TURNS_PER_VARIANT
from tiltyard_arena.contenders import Contender
from tiltyard_arena.halving import approval_rates, plan_rounds
from tiltyard_arena.standings import Standings

VARIANTS = 30
SPREAD = 20
"""The standard deviation of their true ratings."""
CHATS = 84_000
RUNS = 400
SEED = 2026


@dataclass
class SweepArena(LazyArena):
    reported_turns: Counter[str] = field(default_factory=Counter)
    """The manager learns of a pair's turns with its next signal at the latest."""

    def pick(self) -> str:
        """If the chats run out first, the leader of that moment is the pick."""
        survivors = [name for name in self.truth if name != self.champion]
        for this_round in plan_rounds(VARIANTS, DEFAULT_TURNS_PER_VARIANT * VARIANTS):
            contenders = [Contender(name, name, selecting=True) for name in survivors]
            standings = Standings([Contender("champion", "champion", champion=True), *contenders], self.policy)
            while self.chats < CHATS and fmean(self.reported_turns[name] for name in survivors) < this_round.turns_each:
                self._vote_once(standings, survivors)
            signals = {
                name: OwnSignals(turns=self.reported_turns[name], disliked=self.wins["champion", name])
                for name in survivors
            }
            rates = approval_rates(signals)
            survivors = sorted(survivors, key=lambda name: -rates[name])[: this_round.keep]
        return survivors[0]

    def _vote_once(self, standings: Standings, survivors: list[str]) -> None:
        before = self.wins.copy()
        self.vote(standings, 1)
        for name in {name for pair in self.wins - before for name in pair}.intersection(survivors):
            self.reported_turns[name] = self.turns[name, "champion"]["drawn"]


def main() -> None:
    rng = np.random.default_rng(SEED)
    gains, best, chats = [], [], []
    for _ in range(RUNS):
        truth = {f"v{number}": rating for number, rating in enumerate(rng.normal(0, SPREAD, VARIANTS).tolist())}
        arena = SweepArena(truth | {"champion": 0}, ArenaPolicy(), rng, champion="champion")
        gains.append(truth[arena.pick()])
        best.append(max(truth.values()))
        chats.append(arena.chats)
    error = np.std(gains) / RUNS**0.5
    print(f"Seed {SEED}, {RUNS} runs. The best variant is {fmean(best):.1f} Elo above the champion on average.")
    report("The pick's gain", f"{fmean(gains):.1f} Elo, standard error {error:.1f}", "25", fmean(gains) >= 25)
    report("Chats that it took, with regenerations", f"{fmean(chats):,.0f} on average, and at most {max(chats):,}")
