"""What votes cannot show. Nobody regenerates a reply that never came, or one after which they left."""

import math
from typing import NamedTuple

from tiltyard.ratings import HeadToHead, Turns
from tiltyard_arena.e_values import Share, log_e_value_of_shares, standard_errors_above

UNDELIVERED_GAP = 0.02
"""A share of undelivered replies that is less than this above the rival's does not matter."""
FEWEST_SETTLED = 100
CLEARLY = 2.0
"""Standard errors. A gap of this size only makes a verdict wait, so it needs no e-value."""
SURELY = 4.0
LARGE_LOSS = 2 / 3
"""Votes wait until a model is surely continued more than this often, compared with its rival."""
MANY_TURNS = 0.15
"""That applies in an app where this share of replies is continued. In another, it would take far more turns."""
EARLY = range(30, 220)
"""It applies while each has so many replies that could be continued. After that, a large loss shows clearly."""


def undelivered(turns: Turns) -> Share:
    return Share(turns.undelivered, turns.drawn)


def continued(turns: Turns) -> Share:
    """Of the first replies that were not regenerated. It is known at once, where an ending takes 30 minutes."""
    return Share(turns.went_on, turns.drawn - turns.undelivered - turns.regenerated)


def ended(turns: Turns) -> Share:
    return Share(turns.ended, turns.settled)


class Conduct(NamedTuple):
    """How one model's lazy battles against a rival went, beside the rival's against it."""

    own: Turns = Turns()
    rival: Turns = Turns()

    @classmethod
    def of(cls, pair: HeadToHead) -> "Conduct":
        return cls(pair.turns, pair.rival_turns)

    def reversed(self) -> "Conduct":
        return Conduct(self.rival, self.own)

    @property
    def undelivered_gap(self) -> float:
        return undelivered(self.own).value - undelivered(self.rival).value

    @property
    def delivers_less(self) -> bool:
        return self.undelivered_gap >= UNDELIVERED_GAP

    def is_shown_to_deliver_less(self, error_rate: float) -> bool:
        return self.delivers_less and _is_shown_larger(undelivered(self.own), undelivered(self.rival), error_rate)

    @property
    def seems_to_end_more(self) -> bool:
        """Until enough replies have settled, this goes by those that have been continued so far."""
        if self._has_settled:
            return standard_errors_above(ended(self.own), ended(self.rival)) >= CLEARLY
        return standard_errors_above(continued(self.rival), continued(self.own)) >= CLEARLY

    @property
    def may_end_more(self) -> bool:
        """In heavy traffic the votes suffice while most people are still typing, which hides even a large gap."""
        own, rivals = continued(self.own), continued(self.rival)
        if self._has_settled or min(own.total, rivals.total) not in EARLY or rivals.value < MANY_TURNS:
            return self.seems_to_end_more
        error = math.sqrt(own.variance + LARGE_LOSS**2 * rivals.variance)
        return self.seems_to_end_more or own.value - LARGE_LOSS * rivals.value < SURELY * error

    def is_shown_to_end_more(self, error_rate: float) -> bool:
        return self._has_settled and _is_shown_larger(ended(self.own), ended(self.rival), error_rate)

    @property
    def is_suspect(self) -> bool:
        return self.delivers_less or self.seems_to_end_more

    def is_shown_worse(self, error_rate: float) -> bool:
        return self.is_shown_to_deliver_less(error_rate) or self.is_shown_to_end_more(error_rate)

    def describe_delivery(self) -> str:
        own, rivals = undelivered(self.own).describe(), undelivered(self.rival).describe()
        return f"left {own} replies undelivered, against its rival's {rivals}"

    def describe_endings(self) -> str:
        if self._has_settled:
            own, rivals = ended(self.own).describe(), ended(self.rival).describe()
            return f"ended the conversation with {own} replies, against its rival's {rivals}"
        own, rivals = continued(self.own).describe(), continued(self.rival).describe()
        return (
            f"had {own} replies continued, against its rival's {rivals}, "
            f"so the votes wait for more, or until {FEWEST_SETTLED} replies of each are 30 minutes old"
        )

    @property
    def _has_settled(self) -> bool:
        return min(self.own.settled, self.rival.settled) >= FEWEST_SETTLED


def _is_shown_larger(one: Share, other: Share, error_rate: float) -> bool:
    return log_e_value_of_shares(one, other) >= -math.log(error_rate)
