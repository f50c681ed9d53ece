from tests.support.rater import counted, vote
from tiltyard_arena.pair_counts import UNIT


def test_a_voter_past_the_cap_is_scaled_down_and_others_are_not():
    votes = [vote("a", "b", "a", "spammer")] * 90 + [vote("b", "a", "a", "spammer")] * 10 + [vote("a", "b", "b")] * 30
    [pair] = counted(votes, cap=20).values()
    assert (pair.wins, pair.losses, pair.weighed_wins, pair.weighed_losses) == (90, 40, 18 * UNIT, 32 * UNIT)
