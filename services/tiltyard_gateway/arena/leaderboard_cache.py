"""The leaderboard as JSON. Only the records that the manager has changed are read and written out again."""

import asyncio
import json

from tiltyard.ratings import VoteKind
from tiltyard.records import Record
from tiltyard.submissions import FunctionSubmission, ModelSubmission, is_folder
from tiltyard_db import Database
from tiltyard_db.queries import manager_position, records_changed
from tiltyard_gateway.arena.leaderboard import ranked
from tiltyard_gateway.auth.keys import Caller

_VARYING = ("rank", "family_friendly_comparable")


def as_rivals_see(record: Record) -> Record:
    """Without its recipe, its place on the server and the words of its failures."""
    submission = record.submission
    if isinstance(submission, ModelSubmission):
        repo = submission.model_repo
        hidden = dict.fromkeys(("formatter", "reward_formatter", "reward_repo", "revision"))
        submission = submission.model_copy(update=hidden | {"model_repo": "/folder" if is_folder(repo) else repo})
    elif isinstance(submission, FunctionSubmission):
        submission = submission.model_copy(update={"url": "https://hidden.invalid/v1"})
    blanked = dict.fromkeys(("status_reason", "would_retire", "access", "artifact"))
    return record.model_copy(update=blanked | {"submission": submission, "stages": {}})


class Board:
    def __init__(self, database: Database, rank_after: int) -> None:
        self._database = database
        self._rank_after = rank_after
        self._position = -1
        self._records: dict[str, Record] = {}
        self._texts: dict[tuple[str, bool], str] = {}
        self._orders: dict[VoteKind, list[tuple[Record, str]]] = {}
        self._refreshing = asyncio.Lock()

    async def as_json(self, kind: VoteKind, caller: Caller, offset: int, limit: int | None) -> str:
        async with self._refreshing:
            await self._refresh()
            if kind not in self._orders:
                order = ranked(self._records.values(), kind, self._rank_after)
                self._orders[kind] = [(record, _ending(record)) for record in order]
            entries = []
            for number, (record, ending) in enumerate(self._orders[kind][offset:][:limit]):
                entries.append(self._text(record, caller.sees(record)) + ending)
                if number % 500 == 499:
                    await asyncio.sleep(0)  # Chats go on meanwhile.
        return f"{{{','.join(entries)}}}"

    async def _refresh(self) -> None:
        async with self._database.read() as connection:
            if (position := await manager_position(connection)) == self._position:
                return
            changed = await records_changed(connection, self._position)
        self._position = position
        self._records |= changed
        for name in changed:
            self._orders.clear()
            self._texts.pop((name, True), None)
            self._texts.pop((name, False), None)

    def _text(self, record: Record, whole: bool) -> str:
        """Its entry, without the closing brace."""
        if (key := (record.submission_id, whole)) not in self._texts:
            body = (record if whole else as_rivals_see(record)).model_dump_json(exclude=set(_VARYING))
            self._texts[key] = f'"{record.submission_id}":{body[:-1]}'
        return self._texts[key]


def _ending(record: Record) -> str:
    return "," + json.dumps({name: getattr(record, name) for name in _VARYING})[1:]
