"""An arena with simulated voters, and the real matchmaker, fit and retirement policy."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from tiltyard_arena.standings import Contender, Results, Standings
from tiltyard_gateway.arena.matchmaking import pair_weights
from tiltyard_manager.rules.champion import new_champion
from tiltyard_manager.rules.retirement import RetirementDecision, retirements
from tiltyard_rater.bradley_terry import ELO, fit
from tiltyard_settings import Settings

LOOK_EVERY = 0.01
"""The policy looks after every vote at first, and later whenever the votes have grown by this share."""


@dataclass
class Arena:
    truth: dict[str, float]
    """True ratings, in the order of deployment."""
    settings: Settings
    chance: np.random.Generator
    wins: Counter[tuple[str, str]] = field(default_factory=Counter)
    battles: Counter[str] = field(default_factory=Counter)
    retired: dict[str, RetirementDecision] = field(default_factory=dict)
    champion: str | None = None

    @property
    def live(self) -> list[str]:
        return [name for name in self.truth if name not in self.retired]

    def play(self) -> "Arena":
        """Until only the models that are kept are left."""
        while len(self.live) > self.settings.keep_best:
            current = self._field()
            if heir := new_champion(current):
                self.champion = heir[0]
            if verdicts := {verdict.name: verdict for verdict in retirements(current, self.settings)}:
                self.retired |= verdicts
            else:
                self._vote(pair_weights(current, self.settings.keep_best))
        return self

    def _vote(self, weights: dict[tuple[str, str], float]) -> None:
        shares = np.array(list(weights.values()))
        games = self.chance.multinomial(max(1, int(self.wins.total() * LOOK_EVERY)), shares / shares.sum())
        for (one, other), count in zip(weights, games.tolist(), strict=True):
            if count:
                won = int(self.chance.binomial(count, 1 / (1 + math.exp((self.truth[other] - self.truth[one]) / ELO))))
                self.wins.update({(one, other): won, (other, one): count - won})
                self.battles.update({one: count, other: count})

    def _field(self) -> Standings:
        wins, live = self.wins, self.live
        estimates = fit({(a, b): (won, wins[b, a], 0) for (a, b), won in wins.items() if a < b})

        def contender(name: str) -> Contender:
            if name not in estimates:
                return Contender(name, name, champion=name == self.champion)
            against = {
                rival: Results(wins[name, rival] + wins[rival, name], wins[name, rival], wins[rival, name])
                for rival in live
            }
            rating, low, _, group = estimates[name]
            return Contender(name, group, rating, low, self.battles[name], against, champion=name == self.champion)

        return Standings(map(contender, live), self.settings.error_rate)


def simulate(ratings: Sequence[float], chance: np.random.Generator, settings: Settings) -> Arena:
    """The models are deployed in a random order."""
    return Arena(
        {f"m{number}": ratings[number] for number in chance.permutation(len(ratings)).tolist()}, settings, chance
    ).play()
