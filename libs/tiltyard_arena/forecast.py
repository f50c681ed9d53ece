"""How near a pair's votes are to deciding anything, by the rules that the policy applies."""

import math
from bisect import bisect_left
from dataclasses import dataclass

from tiltyard_arena.evidence import PRIOR, log_e_value
from tiltyard_arena.margin_rule import CHAMPIONS_VOTES, grounds_in, margin_for
from tiltyard_arena.standings import Results, Standings
from tiltyard_settings import Settings

LARGEST_EVIDENCE = 1e12


@dataclass(frozen=True)
class Lead:
    """A pair's results, from the side of the one that is not behind."""

    results: Results
    over_champion: bool
    standings: Standings
    settings: Settings
    other_battles: int = 0
    """The challenger's against other rivals. Without a margin, they count towards its budget."""

    @property
    def evidence(self) -> float:
        is_guarded = self.over_champion and self.results.battles < CHAMPIONS_VOTES
        margin = 0 if is_guarded else margin_for(self.results, self.settings)
        log_evidence = log_e_value(self.results.wins, self.results.losses, margin)
        return math.exp(min(log_evidence, math.log(LARGEST_EVIDENCE)))

    @property
    def is_decided(self) -> bool:
        return self._would_decide(self.results)

    def battles_left(self) -> int | None:
        """The votes until a decision, if the leader wins as many of them as the posterior expects."""
        battles, wins, losses, _ = self.results
        if not battles:
            return None
        if self.is_decided:
            return 0
        if wins == losses:  # A draw is never decided, but the next vote ends it.
            wins += 1
        chance = (wins + PRIOR) / (wins + losses + 2 * PRIOR)
        counting = (wins + losses) / battles  # Ties and capped votes add less.

        def decides_after(more: int) -> bool:
            counted = more * counting
            return self._would_decide(Results(battles + more, wins + counted * chance, losses + counted * (1 - chance)))

        guard = CHAMPIONS_VOTES if self.over_champion else 0
        until_budget = max(self.settings.battle_budget, guard) - battles
        return max(bisect_left(range(max(until_budget, 0)), True, key=decides_after), 1)

    def _would_decide(self, results: Results) -> bool:
        if self.standings.is_enough(results):
            return True
        if not self.settings.margin:
            return results.battles + self.other_battles >= self.settings.battle_budget
        return grounds_in(self.standings, results, self.settings, against_champion=self.over_champion) is not None
