"""Makes votes and counts them, as the rater does, without a database."""

from tiltyard.events import BattleSide, BattleVoted
from tiltyard_arena.pair_counts import PairCount, VoterCount, count_vote, pair_of


def vote(a, b, winner, voter=None, run=1):
    sides = {
        "a": BattleSide(submission_id=a, run=run, reply_length=10),
        "b": BattleSide(submission_id=b, run=1, reply_length=30),
    }
    return BattleVoted(battle_id="x", winner=winner, voter=voter, **sides)


def counted(votes, cap=3):
    pairs = {}
    voters = {}
    for cast in votes:
        pair = pair_of(cast)
        voter = VoterCount(cap=cap)
        if cast.voter:
            voter = voters.setdefault((pair, cast.voter), voter)
        count_vote(cast, pairs.setdefault(pair, PairCount(position=1)), voter)
    return pairs
