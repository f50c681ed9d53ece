"""Plays battles. Nothing in one tells the sides apart: the order is random, and both replies arrive together."""

import hashlib
import random
import uuid
from collections.abc import Iterator

import structlog
from fastapi import HTTPException

from tiltyard.battles import Battle, JudgedBattleRequest, Sides
from tiltyard.chat import Conversation
from tiltyard.events import BattleSide
from tiltyard.ratings import VoteKind
from tiltyard.records import Record, Status
from tiltyard_gateway.arena.matchmaking import line_up
from tiltyard_gateway.arena.votes import ALREADY_VOTED, Ballots
from tiltyard_gateway.chat.router import Replies
from tiltyard_gateway.chat.task import Ask
from tiltyard_gateway.errors import ModelFault
from tiltyard_gateway.submissions.live_models import Roster
from tiltyard_tasks import all_of

log = structlog.get_logger()

_chance = random.SystemRandom()

Entry = tuple[Record, str]


class Battles:
    def __init__(self, roster: Roster, replies: Replies, ballots: Ballots) -> None:
        self._roster = roster
        self._replies = replies
        self._ballots = ballots

    async def for_people(self, conversation: Conversation) -> Battle:
        live = await self._roster.live()
        if len(live.best_first) < 2:
            held = sum(record.status is Status.DEPLOYED for record in live.records.values()) - len(live.best_first)
            advice = f"{held} more are held until their safety scores clear the floor." if held else "Submit more."
            raise HTTPException(
                409, f"A battle needs two deployed models, and there are {len(live.best_first)}. {advice}"
            )
        names = line_up(live.weights, (record.submission_id for record in live.best_first), _chance)
        waiting = (live.records[name] for name in names)  # Both sides draw from it, so they never take the same one.
        entries = await all_of(self._first_entry(waiting, conversation) for _ in range(2))
        return await self._open(uuid.uuid4().hex, "people", conversation, entries)

    async def for_judge(self, request: JudgedBattleRequest) -> Battle:
        """One battle for each conversation and pair of runs: a repeated prompt would not be fresh evidence."""
        deployed = {record.submission_id: record for record in (await self._roster.live()).best_first}
        if len(records := [deployed[name] for name in sorted(set(request.submissions) & set(deployed))]) < 2:
            raise HTTPException(410, "A battle needs two deployed models")
        identity = [request.conversation.model_dump_json(), *(f"{r.submission_id}/{r.run}" for r in records)]
        battle_id = hashlib.sha256("\n".join(identity).encode()).hexdigest()[:32]
        if known := await self._ballots.find(battle_id):
            if known.voted:
                raise HTTPException(409, ALREADY_VOTED)
            return known.battle
        entries = await all_of(self._entry(record, Ask(request.conversation, live=False)) for record in records)
        return await self._open(battle_id, "judge", request.conversation, entries)

    async def _first_entry(self, waiting: Iterator[Record], conversation: Conversation) -> Entry:
        """A model that fails is replaced, and nothing is counted against it."""
        for record in waiting:
            try:
                return await self._entry(record, Ask(conversation))
            except HTTPException as failure:
                log.warning("A model failed in a battle", submission_id=record.submission_id, error=failure.detail)
        raise HTTPException(503, "Fewer than two models gave a reply. Try again; the gateway's log has the causes.")

    async def _entry(self, record: Record, ask: Ask) -> Entry:
        if not (text := (await self._replies.of(record, ask)).model_output):
            raise ModelFault("The reply was empty")
        return record, text

    async def _open(self, battle_id: str, kind: VoteKind, conversation: Conversation, entries: list[Entry]) -> Battle:
        a, b = _chance.sample(entries, 2)
        battle = Battle(battle_id=battle_id, replies=Sides(a=a[1], b=b[1]))
        side_a, side_b = (BattleSide(**record.this_run(), reply_length=len(text)) for record, text in (a, b))
        return await self._ballots.open(battle, kind, conversation, (side_a, side_b))
