"""What falls due with time and votes, as requests for actions. Pure functions of the records and the arenas."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from tiltyard.events import ActionRequested, Retirement, derived_id
from tiltyard.records import Action, Record, Stage, Status
from tiltyard_arena.heirs import returning_champion
from tiltyard_arena.standings import Standings, standings_of, still_selecting
from tiltyard_arena.sweeps import SweepState, group_by_sweep
from tiltyard_db.arenas import Arenas, ArenaState
from tiltyard_manager.rules import champion, selection
from tiltyard_manager.rules.blends import blends_needing, inactive_under_floor
from tiltyard_manager.rules.capacity import plan_eviction
from tiltyard_manager.rules.health import due_to_fail, grace
from tiltyard_manager.rules.retirement import retirements
from tiltyard_settings import Settings


def due_actions(
    records: Mapping[str, Record],
    arenas: Arenas,
    position: int,
    now: datetime,
    settings: Settings,
    started: datetime | None = None,
    voting: Collection[str] = (),
) -> Iterator[ActionRequested]:
    """The same records at the same position give the same request ids, so two managers ask once.

    `started` is when the manager started. The time before that may have been downtime, in which no model could recover.
    `voting` names the arenas that are getting votes.
    """
    for record in records.values():
        if _is_due_for_teardown(record, records.values(), now, settings.teardown_after):
            reason = f"Its grace period of {settings.teardown_after:g} s is over."
            yield _request(record, position, Action.TEARDOWN, "sweep", reason, only_if_inactive=True)

    has_settled = started is None or now - started >= grace(settings)
    for name in sorted({record.arena for record in records.values()}):
        own = {key: record for key, record in records.items() if record.arena == name}
        policy = _Policy(arenas[name], own, position, now, arenas[name].settings_over(settings))
        yield from policy.due(has_settled)

    if eviction := plan_eviction(records.values(), arenas, now, settings, voting):
        waiting, yielding, reason = eviction
        if yielding:
            yield _request(yielding, position, Action.TEARDOWN, "sweep", reason, room_for=waiting.submission_id)
        else:
            yield _request(waiting, position, "give_up", "sweep", reason, stage=waiting.stage or Stage.SERVE)


def _request(record: Record, position: int, action: Any, by: str, reason: str, **more: Any) -> ActionRequested:
    request_id = derived_id(record.submission_id, action, position)
    return ActionRequested(
        **record.this_run(), request_id=request_id, action=action, requested_by=by, reason=reason, **more
    )


def _match_request(record: Record, rival: str) -> ActionRequested:
    """Its id does not change with the position, or the match would be asked for again and again until it began."""
    after = record.evaluation.event_id if record.evaluation else ""
    return ActionRequested(
        **record.this_run(),
        request_id=derived_id(record.submission_id, rival, after),
        action=Action.EVALUATE,
        against=rival,
        requested_by="policy",
        reason="Its sweep goes by judged battles.",
    )


def _is_due_for_teardown(record: Record, records: Iterable[Record], now: datetime, after: float) -> bool:
    if record.status is not Status.INACTIVE or (now - record.status_since).total_seconds() < after:
        return False
    return not (record.serving and blends_needing(record, records))


@dataclass(frozen=True)
class _Policy:
    """One arena's policy, on its own records and under its own settings."""

    arena: ArenaState
    records: Mapping[str, Record]
    position: int
    now: datetime
    settings: Settings

    def due(self, has_settled: bool) -> Iterator[ActionRequested]:
        settings = self.settings
        standings = standings_of(
            self._contestants(),
            settings.retire_on,
            settings.error_rate,
            settings.held_under,
            manual=self.arena.is_manual,
        )
        if self.arena.is_manual:
            yield from self._manual_title(standings)
        else:
            yield from self._automatic_title(standings, has_settled)
        if not self.arena.paused:
            yield from self._retirements(standings, has_settled)
        if self._is_retiring:
            yield from self._selections()

    @property
    def _is_retiring(self) -> bool:
        return not (self.arena.paused or self.settings.retirement_dry_run)

    def _contestants(self) -> list[Record]:
        """Until its sweep has picked one, a variant counts as a shadow: the floor applies to it, and votes do not."""
        records = list(self.records.values())
        selecting = still_selecting(records) if any(record.champion for record in records) else set()
        return [one.model_copy(update={"shadow": True}) if one.submission_id in selecting else one for one in records]

    def _selections(self) -> Iterator[ActionRequested]:
        for variants in group_by_sweep(self.records.values()).values():
            for due in selection.due_in(SweepState(variants, self.settings, self.now)):
                if isinstance(due, selection.Drop):
                    yield self._request(due.record.submission_id, Action.DEACTIVATE, due.reason, keep=due.keep)
                else:
                    yield _match_request(due.record, due.rival.submission_id)

    def _request(self, name: str, action: Any, reason: str, **more: Any) -> ActionRequested:
        return _request(self.records[name], self.position, action, "policy", reason, epoch=self.arena.epoch, **more)

    def _new_champion(self, standings: Standings) -> champion.Succession | None:
        """The margin passes the title by retiring its holder, so it passes none while nothing is retired."""
        settings = self.settings if self._is_retiring else self.settings.model_copy(update={"margin": 0})
        return champion.new_champion(standings, settings)

    def _automatic_title(self, standings: Standings, has_settled: bool) -> Iterator[ActionRequested]:
        succession = self._new_champion(standings)
        if succession is None and has_settled:
            succession = champion.successor_of_failing_champion(standings, self.records, self.now, self.settings)
        if succession:
            yield self._request(succession.name, "crown", succession.reason)

    def _manual_title(self, standings: Standings) -> Iterator[ActionRequested]:
        by_votes = self._new_champion(standings)
        returning = returning_champion(self.arena.former_champions, self.records)
        if returning and returning.status is Status.PENDING:
            return  # Stand-ins answer meanwhile. One that was crowned would keep the title.
        if not any(record.champion for record in self.records.values()):
            if succession := champion.heir_to_vacant_title(self.arena, self.records, self.settings) or by_votes:
                yield self._request(succession.name, "crown", succession.reason)
        elif by_votes and not self.records[by_votes.name].proposed:
            yield self._request(by_votes.name, "propose", by_votes.reason)
        for name in champion.groundless_proposals(standings, self.records):
            yield self._request(name, "withdraw_proposal", "It does not lead the champion in the votes any more.")

    def _retirements(self, standings: Standings, has_settled: bool) -> Iterator[ActionRequested]:
        dry_run = self.settings.retirement_dry_run
        overdue = due_to_fail(self.records.values(), self.now, self.settings) if has_settled else []
        for name in overdue:
            yield self._request(name, "give_up", "It keeps failing.", stage=Stage.SERVE, for_health=True)
        decisions = list(retirements(standings, self.settings))
        if not dry_run:
            decisions += inactive_under_floor(self.records.values(), self.settings)
        for decision in decisions:
            if not (dry_run and self.records[decision.name].would_retire):
                grounds = Retirement(rule=decision.rule, rivals=decision.rivals, dry_run=dry_run)
                yield self._request(decision.name, Action.DEACTIVATE, decision.reason, retirement=grounds)
