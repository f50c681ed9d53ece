"""Decides which digest stands for a vote's voter. The rater caps the weight of each digest on each pair."""

import json
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

from sqlalchemy import select
from sqlalchemy.ext.asyncio import AsyncConnection

from tiltyard.battles import voter_digest
from tiltyard.chat import Conversation
from tiltyard_arena.pair_counts import Pair
from tiltyard_bus.voter_digests import salted_digest
from tiltyard_db.tables import voter_counts
from tiltyard_gateway.auth.keys import Caller


class PairVoter(NamedTuple):
    pair: Pair
    name: str


def counts_as(caller: Caller, voter: str | None) -> str | None:
    """Whose cap the caller's vote or turn counts against. None leaves it to its conversation."""
    # No name that an app sends has a line break, so none can share the cap of a key or of a conversation.
    return f"owner\n{caller.owner}" if caller.one_voter else voter


def conversation_as_voter(conversation: Conversation, salt: str) -> str:
    """The name of an unnamed conversation, which stays as it grows.

    It is known by its opening, up to the first reply to the person, since strangers often begin with the same words.
    """
    turns = [turn for turn in conversation.turns() if turn["role"] != "system"]
    first_message = next((place for place, turn in enumerate(turns) if turn["role"] == "user"), len(turns))
    opening = json.dumps([conversation.persona, turns[: first_message + 2]])
    return f"conversation\n{salted_digest(opening, salt)}"


async def digests_of(connection: AsyncConnection, voters: Sequence[PairVoter], salt: str) -> dict[PairVoter, str]:
    """Each voter's salted digest, except on a pair where their votes are already counted under the unsalted one.

    Version 0.1.0 wrote those. A second digest on the same pair would give the voter a second cap.
    """
    names_by_pair: dict[Pair, set[str]] = defaultdict(set)
    for pair, name in voters:
        names_by_pair[pair].add(name)
    digests = {}
    for pair, names in names_by_pair.items():
        unsalted = {name: voter_digest(name) for name in names}
        counted = await _counted_among(connection, pair, unsalted.values())
        for name, digest in unsalted.items():
            digests[PairVoter(pair, name)] = digest if digest in counted else salted_digest(name, salt)
    return digests


async def _counted_among(connection: AsyncConnection, pair: Pair, digests: Collection[str]) -> set[str]:
    on_pair = select(voter_counts.c.voter).filter_by(**pair._asdict())
    return set(await connection.scalars(on_pair.where(voter_counts.c.voter.in_(digests))))
