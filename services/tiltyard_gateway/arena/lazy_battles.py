"""The `arena` model. On a share of turns two models are drawn, and a coin picks the only one that is asked.

If the person asks again, that is a vote for the other. The coin makes the vote fair between equal models, whatever
people's habits are. docs/apps.md has the rules.
"""

import random
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import UTC, datetime

import structlog

from tiltyard.chat import Reply
from tiltyard.errors import TransientError
from tiltyard.events import BattleSide
from tiltyard.states import SubmissionState
from tiltyard_arena.matchmaking import Exploration, is_battle
from tiltyard_gateway.arena.lazy_store import DrawnTurn, Earlier, LazyStore, SidePair
from tiltyard_gateway.arena.turn_digests import TurnDigests
from tiltyard_gateway.arena.voters import conversation_as_voter, counts_as
from tiltyard_gateway.auth.keys import Caller
from tiltyard_gateway.chat.failover import is_delivered
from tiltyard_gateway.chat.router import ChatRouter
from tiltyard_gateway.chat.task import ChatTask
from tiltyard_gateway.submissions.live_models import LiveArena, LiveModelCache

log = structlog.get_logger()
_random = random.SystemRandom()

APPLIED_PARAMETERS = ("max_input_tokens", "max_output_tokens", "stopping_words")
"""An app needs these to hold. Any other would override the very thing in which two variants differ."""


@dataclass(frozen=True)
class ArenaTurn:
    completion_id: str
    task: ChatTask
    caller: Caller
    voter: str | None
    is_retry: bool
    """The client says that it sends this again because it got no answer."""


class LazyBattles:
    def __init__(self, store: LazyStore, live_models: LiveModelCache, router: ChatRouter, salt: str) -> None:
        self.store = store
        self._live_models = live_models
        self._router = router
        self._salt = salt
        self._explorations: dict[str, Exploration] = defaultdict(Exploration)

    async def reply(self, turn: ArenaTurn) -> Reply:
        started = datetime.now(UTC)
        arena = await self._live_models.arena(turn.caller.arena)
        overrides = {name: value for name, value in turn.task.overrides.items() if name in APPLIED_PARAMETERS}
        turn = replace(turn, task=replace(turn.task, overrides=overrides, seed=None, ignore_eos=False))
        if not turn.task.is_evidence:
            return (await self._router.answer_in_arena(arena.name, turn.task)).reply
        conversation = turn.task.conversation.with_system_first()
        digests = TurnDigests(self._salt, turn.caller.owner, arena.name, turn.voter, conversation, turn.task.as_sent)
        earlier = await self.store.find(digests)
        try:
            return await self._answer(arena, turn, started, digests, earlier)
        finally:  # The person has not left, even if this turn fails.
            await self._note_what_followed(earlier, digests)

    async def _answer(
        self, arena: LiveArena, turn: ArenaTurn, started: datetime, digests: TurnDigests, earlier: Earlier
    ) -> Reply:
        if earlier.repeated:
            may_vote = earlier.is_same_request and not turn.is_retry
            return await self._answer_repeat(arena, turn, earlier.repeated, digests, may_vote=may_vote)
        if is_battle(arena.lazy_pairs, arena.policy.explore_share, _lot_of(digests)):
            capped = counts_as(turn.caller, turn.voter) or conversation_as_voter(turn.task.conversation, self._salt)
            drawn = DrawnTurn(
                turn.completion_id, started, turn.task.conversation, digests, capped, arena.policy.voter_cap
            )
            return await self._play(arena, turn, drawn)
        reply, _ = await self._ask(arena, turn.task)
        return reply

    async def _note_what_followed(self, earlier: Earlier, digests: TurnDigests) -> None:
        with _sparing_the_chat():
            for battle_id in earlier.sent_again:
                await self.store.note_sent_again(battle_id)
            if earlier.continued and digests.of_previous_exchange:
                await self.store.note_went_on(earlier.continued, digests.of_previous_exchange)

    def _draw(self, arena: LiveArena, task: ChatTask) -> tuple[SubmissionState, SubmissionState] | None:
        """The side that is shown and the hidden one, or None if the battle must be called off."""
        names = self._explorations[arena.name].draw(arena.lazy_pairs, _random)
        if names is None:
            return None
        shown, hidden = (arena.records[name] for name in names)
        health = self._router.health
        if health.is_failing(shown) or health.is_failing(hidden):
            health.route_round([shown, hidden], task, needed=2)  # The failing one gets this chat as a trial.
            return None
        return shown, hidden

    async def _play(self, arena: LiveArena, turn: ArenaTurn, drawn: DrawnTurn) -> Reply:
        records = None if turn.is_retry else self._draw(arena, turn.task)
        if records is None:
            if drawn.digests.is_personal:
                with _sparing_the_chat():
                    await self.store.add_called_off(drawn)
            reply, _ = await self._ask(arena, turn.task)
            return reply
        shown, hidden = records
        sides = BattleSide(**shown.this_run(), reply_length=0), BattleSide(**hidden.this_run(), reply_length=0)
        is_delivered = False
        try:
            reply, is_its_own = await self._ask(arena, turn.task, shown)
            is_delivered = is_its_own and await self._keep(drawn, sides, reply.model_output)
            return reply
        finally:
            if not is_delivered:  # Also if the caller has hung up.
                with _sparing_the_chat():
                    await self.store.add_undelivered(drawn, sides)

    async def _keep(self, drawn: DrawnTurn, sides: SidePair, text: str) -> bool:
        """Returns whether the reply counts as delivered. An outage of the database is not the model's fault."""
        with _sparing_the_chat():
            return await self.store.add_delivered(drawn, sides, text)
        return True

    async def _answer_repeat(
        self, arena: LiveArena, turn: ArenaTurn, battle_id: str, digests: TurnDigests, *, may_vote: bool
    ) -> Reply:
        hidden = None
        with _sparing_the_chat():
            claimed = await self.store.claim_regeneration(battle_id)
            # A retry may be of the first request or of a regeneration. Either way, no later repeat is the first.
            if claimed and may_vote:
                hidden = claimed
                await self.store.signal(battle_id, "regenerate", turn.caller)
        # It may have left the arena since, or have become a shadow.
        author = next(
            (record for record in arena.best_first if hidden and record.this_run() == hidden.same_run()), None
        )
        reply, is_its_own = await self._ask(arena, turn.task, author)
        if is_its_own:
            with _sparing_the_chat():
                await self.store.add_second_reply(
                    battle_id, reply.model_output, digests.of_exchange(reply.model_output)
                )
        return reply

    async def _ask(self, arena: LiveArena, task: ChatTask, chosen: SubmissionState | None = None) -> tuple[Reply, bool]:
        """Asks the chosen one, and else the champion. With the reply comes whether the chosen one delivered."""
        by_challenger = chosen is not None and not chosen.champion
        self._explorations[arena.name].note_chat(arena.policy.explore_share, by_challenger=by_challenger)
        answer = await self._router.answer_in_arena(arena.name, task, first=chosen)
        is_chosen = chosen is not None and answer.record.this_run() == chosen.this_run()
        return answer.reply, is_chosen and is_delivered(answer.reply)


def _lot_of(digests: TurnDigests) -> float:
    """A turn that is no battle is not stored. Its repeats draw the same lot, so that they are none either."""
    return int(digests.of_turn, 16) / (1 << 4 * len(digests.of_turn)) if digests.is_personal else _random.random()


@contextmanager
def _sparing_the_chat() -> Iterator[None]:
    """A person's reply matters more than its evidence."""
    try:
        yield
    except TransientError as error:
        log.warning("A lazy battle could not be stored", error=str(error))
