"""Plays one submission against one rival. The gateway allows one battle for each conversation and pair."""

from collections import Counter
from dataclasses import dataclass, field
from functools import partial
from typing import Literal

from tiltyard.battles import Battle, JudgedBattleRequest
from tiltyard.chat import Conversation
from tiltyard.errors import PermanentError
from tiltyard_clients.gateway import GatewayClient
from tiltyard_referee.judges import BattleJudge
from tiltyard_service.context import Turns
from tiltyard_tasks import all_of

BATCH = 16
TOLERATED_UNREADABLE = 4
"""A match fails when its unreadable verdicts outnumber its votes by more than this."""

# The gateway's HTTP statuses.
ALREADY_VOTED = 409
NO_LONGER_DEPLOYED = 410

BattleOutcome = Literal["won", "lost", "tied", "repeated", "failed", "unreadable", "undeployed"]
"""What came of one conversation, for the submission that is evaluated."""


@dataclass
class Match:
    gateway: GatewayClient
    judge: BattleJudge
    judge_name: str
    submission_id: str
    rival: str
    outcomes: Counter[BattleOutcome] = field(default_factory=Counter)
    given_up: bool = False

    @property
    def votes(self) -> int:
        return self.outcomes["won"] + self.outcomes["lost"] + self.outcomes["tied"]

    async def play(self, conversations: list[Conversation]) -> None:
        """Plays a batch at a time, which predictors answer together. It stops when one side is no longer deployed."""
        turn = await self.gateway.turn_for(self.submission_id, self.rival)
        for start in range(0, len(conversations), BATCH):
            failed_before = self.outcomes["failed"]
            await self._play_batch(conversations[start : start + BATCH], turn)
            if self.outcomes["failed"] - failed_before == BATCH:
                self.given_up = True  # A side that hangs would cost every further batch a whole timeout.
                return
            if self.outcomes["unreadable"] > self.votes + TOLERATED_UNREADABLE:
                raise PermanentError("Most of the judge's answers are not A, B or TIE. Use a stronger chat model.")
            if self.outcomes["undeployed"]:
                return

    def summary(self) -> str:
        counts = self.outcomes
        parts = [f"Against {self.rival}: {counts['won']} won, {counts['lost']} lost, {counts['tied']} tied"]
        if counts["repeated"]:
            parts.append(f"{counts['repeated']} had been judged before")
        if counts["failed"]:
            parts.append(f"{counts['failed']} got no vote because a reply failed or was empty")
        if counts["unreadable"]:
            parts.append(f"{counts['unreadable']} got no readable verdict")
        if counts["undeployed"]:
            parts.append("stopped because one of them is no longer deployed")
        if self.given_up:
            parts.append(f"stopped because {BATCH} in a row failed")
        return "; ".join(parts) + "."

    async def _play_batch(self, conversations: list[Conversation], turn: Turns) -> None:
        results = await self.gateway.in_turn(partial(self._open_battles, conversations), turn)
        battles = []
        for conversation, result in zip(conversations, results, strict=True):
            if isinstance(result, Battle):
                battles.append((conversation, result))
            else:
                self.outcomes[result] += 1
        outcomes = await all_of(self._judge_and_vote(conversation, battle) for conversation, battle in battles)
        self.outcomes.update(outcomes)

    async def _open_battles(self, conversations: list[Conversation]) -> list[Battle | BattleOutcome]:
        return await all_of(self._open_battle(conversation) for conversation in conversations)

    async def _open_battle(self, conversation: Conversation) -> Battle | BattleOutcome:
        """Has both sides reply. Returns the battle, or the outcome that says why there is none."""
        request = JudgedBattleRequest(conversation=conversation, submissions=(self.submission_id, self.rival))
        refusals: dict[int, BattleOutcome] = {ALREADY_VOTED: "repeated", NO_LONGER_DEPLOYED: "undeployed"}
        response = await self.gateway.send("POST", "/battles/judged", json=request.model_dump(), expected=refusals)
        if response.is_success:
            return Battle.model_validate(response.json())
        return refusals.get(response.status_code, "failed")

    async def _judge_and_vote(self, conversation: Conversation, battle: Battle) -> BattleOutcome:
        winner = await self.judge.decide(conversation, battle.replies)
        if winner is None:
            return "unreadable"
        vote = {"winner": winner, "voter": self.judge_name}
        response = await self.gateway.send(
            "POST", f"/battles/{battle.battle_id}/vote", json=vote, expected=[ALREADY_VOTED]
        )
        if not response.is_success:
            return "repeated"
        if winner == "tie":
            return "tied"
        winner_id = response.json()[winner]
        return "won" if winner_id == self.submission_id else "lost"
