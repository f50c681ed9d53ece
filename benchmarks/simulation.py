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
    rng: np.random.Generator
    wins: Counter[tuple[str, str]] = field(default_factory=Counter)
    battles: Counter[str] = field(default_factory=Counter)
    retired: dict[str, RetirementDecision] = field(default_factory=dict)
    champion: str | None = None

    @property
    def live(self) -> list[str]:
        return [name for name in self.truth if name not in self.retired]

    def play(self) -> "Arena":
        """Vote and retire until only the models that are kept are left."""
        while len(self.live) > self.settings.keep_best:
            standings = self._standings()
            if succession := new_champion(standings):
                self.champion, _ = succession
            if verdicts := {verdict.name: verdict for verdict in retirements(standings, self.settings)}:
                self.retired |= verdicts
            else:
                self._vote(pair_weights(standings, self.settings.keep_best))
        return self

    def _vote(self, weights: dict[tuple[str, str], float]) -> None:
        shares = np.array(list(weights.values()))
        votes_until_look = max(1, int(self.wins.total() * LOOK_EVERY))
        games = self.rng.multinomial(votes_until_look, shares / shares.sum())
        for (first, second), count in zip(weights, games.tolist(), strict=True):
            if count:
                win_probability = 1 / (1 + math.exp((self.truth[second] - self.truth[first]) / ELO))
                won = int(self.rng.binomial(count, win_probability))
                self.wins.update({(first, second): won, (second, first): count - won})
                self.battles.update({first: count, second: count})

    def _standings(self) -> Standings:
        wins = self.wins
        live = self.live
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


def simulate(ratings: Sequence[float], rng: np.random.Generator, settings: Settings) -> Arena:
    """Play out an arena in which the models are deployed in a random order."""
    order = rng.permutation(len(ratings)).tolist()
    truth = {f"m{number}": ratings[number] for number in order}
    return Arena(truth, settings, rng).play()
