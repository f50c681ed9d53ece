"""The live submissions. They are read again only when the manager has written something, so they are never stale."""

from dataclasses import dataclass
from functools import cached_property

from tiltyard.ratings import VoteKind
from tiltyard.records import Record
from tiltyard_arena.standings import Standings, standings_of
from tiltyard_db import Database
from tiltyard_db.queries import live_records, manager_position
from tiltyard_gateway.arena.matchmaking import Weights, pair_weights
from tiltyard_settings import Settings


@dataclass(frozen=True)
class LiveModels:
    """The pending, deployed and inactive submissions at one moment."""

    records: dict[str, Record]
    settings: Settings

    @cached_property
    def best_first(self) -> list[Record]:
        """The deployed ones that are not held: the champion, then those that answer when it is down."""
        return [self.records[contender.name] for contender in self._standings(self.settings.retire_on).best_first()]

    @cached_property
    def serving(self) -> list[Record]:
        return [record for record in self.records.values() if record.serving]

    @cached_property
    def weights(self) -> Weights:
        return pair_weights(self._standings("people"), self.settings.keep_best)

    def _standings(self, kind: VoteKind) -> Standings:
        return standings_of(self.records.values(), kind, self.settings.error_rate, self.settings.held_under)


class LiveModelCache:
    def __init__(self, database: Database, settings: Settings) -> None:
        self._database = database
        self._position = -1
        self._live = LiveModels({}, settings)

    async def current(self) -> LiveModels:
        async with self._database.read() as connection:
            position = await manager_position(connection)
            if position != self._position:
                self._live = LiveModels(await live_records(connection), self._live.settings)
                self._position = position
        return self._live
