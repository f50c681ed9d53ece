"""From pair counts to each submission's rating, and which ratings are worth announcing."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

from tiltyard.ratings import HeadToHead, Rating
from tiltyard_rater.bradley_terry import fit
from tiltyard_rater.pair_counts import UNIT, Pair, PairCount

GROWTH = 0.02
DRIFT = 0.5


@dataclass
class _Totals:
    wins: int = 0
    ties: int = 0
    characters: int = 0
    battles_by_run: Counter[int] = field(default_factory=Counter)
    rivals: dict[str, HeadToHead] = field(default_factory=dict)


def compute_ratings(pairs: Mapping[Pair, PairCount], announced_at: Mapping[str, int]) -> dict[str, Rating]:
    """For one kind of votes. A rating's `rivals` are those with votes after the position in `announced_at`."""
    weighed: dict[tuple[str, str], tuple[float, float, float]] = {}
    totals: dict[str, _Totals] = defaultdict(_Totals)
    for pair, count in sorted(pairs.items()):  # So a pair's later runs replace its earlier ones in `rivals`.
        wins, losses, ties = count.weighed_wins / UNIT, count.weighed_losses / UNIT, count.weighed_ties / UNIT
        before = weighed.get((pair.first, pair.second), (0, 0, 0))
        if count.battles:  # All of a pair's votes may have been voided.
            weighed[pair.first, pair.second] = (before[0] + wins, before[1] + losses, before[2] + ties)
        first = (pair.first, pair.first_run, count.wins, count.first_characters, wins)
        second = (pair.second, pair.second_run, count.losses, count.second_characters, losses)
        for (name, run, won, characters, weight), (rival, rival_run, _, _, lost) in ((first, second), (second, first)):
            total = totals[name]
            total.wins += won
            total.ties += count.ties
            total.characters += characters
            total.battles_by_run[run] += count.battles
            total.rivals.pop(rival, None)
            if count.position > announced_at.get(name, 0):
                total.rivals[rival] = HeadToHead(
                    run=run, rival_run=rival_run, battles=count.battles, wins=weight, losses=lost
                )
    position = max((count.position for count in pairs.values()), default=0)
    return {
        name: Rating(
            **estimate._asdict(),
            battles=(total := totals[name]).battles_by_run.total(),
            wins=total.wins,
            ties=total.ties,
            mean_reply_length=total.characters / total.battles_by_run.total(),
            run=max(total.battles_by_run),
            run_battles=total.battles_by_run[max(total.battles_by_run)],
            position=position,
            rivals=total.rivals,
        )
        for name, estimate in fit(weighed).items()
    }


def has_changed(new: Rating, old: Rating | None) -> bool:
    """Every vote moves every rating a little. Without battles of its own, a model must have moved visibly."""
    if old is None or new.rivals or (new.battles, new.group) != (old.battles, old.group):
        return True
    return max(abs(new.low - old.low), abs(new.high - old.high)) >= DRIFT


def is_urgent(new: Rating, old: Rating | None) -> bool:
    """Ratings are kept for ever, so a long-serving model's is announced less often than a newcomer's."""
    if old is None or (new.run, new.group) != (old.run, old.group) or new.battles < old.battles:
        return True
    return new.run_battles >= old.run_battles * (1 + GROWTH)
