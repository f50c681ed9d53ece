"""An arena whose votes are regenerations. Simulated people chat turn by turn, and the real matchmaker draws battles."""

import heapq
import random
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from benchmarks.simulation import Arena, Names
from tiltyard.ratings import Turns
from tiltyard_arena.conduct import Conduct
from tiltyard_arena.evidence import Votes
from tiltyard_arena.matchmaking import Exploration, LazyPairs, is_battle
from tiltyard_arena.pair_counts import UNIT, PairCount
from tiltyard_arena.standings import Standings

BASE_RATE = 0.1
"""A model with a true rating of 0 is regenerated in this share of turns. Twice the strength halves it."""

_Count = Literal["regenerated", "went_on", "settled", "ended"]


@dataclass(frozen=True)
class Habits:
    vary: bool = False
    """Seven people in ten never regenerate, and the others up to seven times as often as the average."""
    mean_delay: float = 0
    """The turns by which a signal is late."""
    regenerate_again: float = 0
    """The chance that a regeneration is followed by another."""
    chats_a_minute: float = 60
    """A person takes a minute on average to go on, and a reply settles after 30."""


@dataclass
class LazyArena(Arena):
    habits: Habits = Habits()
    failure_rates: Mapping[str, float] = field(default_factory=dict)
    last_shares: Mapping[str, float] = field(default_factory=dict)
    """Of each model's replies that are not regenerated, those after which the person leaves. Without it, none count."""
    chats: int = 0
    answered: Counter[str] = field(default_factory=Counter)
    by_challengers: int = 0
    turns: dict[Names, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    """By the side that is shown and the hidden one."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._random = random.Random(int(self.rng.integers(2**63)))
        # Endings have a stream of their own, so that runs with and without them get the same votes.
        self._endings = random.Random(self._random.random())
        self._exploration = Exploration()
        self._rates = {name: BASE_RATE * 10 ** (-rating / 400) for name, rating in self.truth.items()}
        self._to_come: list[tuple[float, Names, _Count]] = []

    def vote(self, standings: Standings, count: int) -> None:
        """An undelivered turn is reported at once, as a vote is."""
        pairs = LazyPairs(standings)
        self.is_at_rest = not pairs.pairs
        while count > 0 and pairs.pairs:
            count -= self._play_turn(pairs)
            while self._to_come and self._to_come[0][0] <= self.chats:
                _, (shown, hidden), what = heapq.heappop(self._to_come)
                self.turns[shown, hidden][what] += 1
                if what == "regenerated":
                    self.wins[hidden, shown] += 1
                    count -= 1

    def votes(self) -> dict[Names, Votes]:
        """They are weighed by delivery, as the rater weighs them."""
        weighed = {}
        for (a, b), cast in super().votes().items():
            wins, losses = int(cast.wins), int(cast.losses)
            count = PairCount(wins, losses, 0, UNIT * wins, UNIT * losses, reports=1)
            count.first_disliked, count.second_disliked = losses, wins
            count.first_drawn, count.first_undelivered = self.turns[a, b]["drawn"], self.turns[a, b]["undelivered"]
            count.second_drawn, count.second_undelivered = self.turns[b, a]["drawn"], self.turns[b, a]["undelivered"]
            weighed[a, b] = Votes(cast.battles, *count.results)
        return weighed

    def conduct(self) -> dict[Names, Conduct]:
        live = set(self.live)
        pairs = {(min(pair), max(pair)) for pair in self.turns if live.issuperset(pair)}
        return {(a, b): Conduct(Turns(**self.turns[a, b]), Turns(**self.turns[b, a])) for a, b in pairs}

    def _play_turn(self, pairs: LazyPairs) -> bool:
        """Returns whether it was a battle whose reply was not delivered."""
        chance = self._random.random
        is_drawn = is_battle(pairs, self.policy.explore_share, chance())
        sides = self._exploration.draw(pairs, self._random) if is_drawn else None
        shown, hidden = sides or (self.champion, self.champion)
        self._ask(shown)
        if sides:
            self.turns[sides]["drawn"] += 1
            if chance() < self.failure_rates.get(shown, 0):
                self.turns[sides]["undelivered"] += 1
                return True
        if chance() < self._rates[shown] * self._habit():
            self._regenerate(sides, hidden)
        elif sides and self.last_shares:
            self._go_on_or_leave(sides)
        return False

    def _regenerate(self, sides: Names | None, hidden: str) -> None:
        if sides:
            delay = self._random.expovariate(1 / self.habits.mean_delay) if self.habits.mean_delay else 0
            self._in_chats(delay, sides, "regenerated")
        self._ask(hidden)
        while self._random.random() < self.habits.regenerate_again:
            self._ask(self.champion)

    def _go_on_or_leave(self, sides: Names) -> None:
        minute = self.habits.chats_a_minute
        self._in_chats(30 * minute, sides, "settled")
        if self._endings.random() < self.last_shares[sides[0]]:
            self._in_chats(30 * minute, sides, "ended")
        else:
            self._in_chats(self._endings.expovariate(1 / minute), sides, "went_on")

    def _in_chats(self, chats: float, sides: Names, what: _Count) -> None:
        heapq.heappush(self._to_come, (self.chats + chats, sides, what))

    def _habit(self) -> float:
        """How much more often than the average this turn's person regenerates."""
        if not self.habits.vary:
            return 1
        return 0 if self._random.random() < 0.7 else self._random.uniform(0, 2 / 0.3)

    def _ask(self, name: str) -> None:
        by_challenger = name != self.champion
        self._exploration.note_chat(self.policy.explore_share, by_challenger=by_challenger)
        self.chats += 1
        self.answered[name] += 1
        self.by_challengers += by_challenger
