"""Plays one submission against one rival. The gateway allows one battle for each conversation and pair."""

from collections import Counter
from dataclasses import dataclass, field
from functools import partial

from tiltyard.battles import Battle, JudgedBattleRequest
from tiltyard.chat import Conversation
from tiltyard.errors import PermanentError
from tiltyard_clients.gateway import GatewayClient
from tiltyard_referee.judges import Judge
from tiltyard_tasks import all_of

BATCH = 16
ALREADY_VOTED, LEFT_THE_FIELD = 409, 410


@dataclass
class Match:
    gateway: GatewayClient
    judge: Judge
    judge_name: str
    own: str
    rival: str
    outcomes: Counter[str] = field(default_factory=Counter)

    @property
    def votes(self) -> int:
        return sum(self.outcomes[outcome] for outcome in ("won", "lost", "tied"))

    async def play(self, conversations: list[Conversation]) -> None:
        """A batch at a time, which predictors answer together, until one side leaves the field."""
        for start in range(0, len(conversations), BATCH):
            batch = conversations[start : start + BATCH]
            battles = await self.gateway.in_turn(partial(self._open_all, batch))
            played = [(chat, battle) for chat, battle in zip(batch, battles, strict=True) if isinstance(battle, Battle)]
            self.outcomes.update(battle for battle in battles if isinstance(battle, str))
            self.outcomes.update(await all_of(self._vote(chat, battle) for chat, battle in played))
            if self.outcomes["unreadable"] > self.votes + 4:
                raise PermanentError("Most of the judge's answers are not A, B or TIE. Use a stronger chat model.")
            if self.outcomes["left"]:
                return

    def summary(self) -> str:
        count = self.outcomes
        notes = {
            "repeated": f"{count['repeated']} had been judged before",
            "failed": f"{count['failed']} got no vote because a reply failed or was empty",
            "unreadable": f"{count['unreadable']} got no readable verdict",
            "left": "stopped because one of them is no longer deployed",
        }
        score = f"Against {self.rival}: {count['won']} won, {count['lost']} lost, {count['tied']} tied"
        return "; ".join([score, *(note for outcome, note in notes.items() if count[outcome])]) + "."

    async def _open_all(self, batch: list[Conversation]) -> list[Battle | str]:
        return await all_of(map(self._open, batch))

    async def _open(self, conversation: Conversation) -> Battle | str:
        """The battle, or why there is none."""
        request = JudgedBattleRequest(conversation=conversation, submissions=(self.own, self.rival))
        expected = {ALREADY_VOTED: "repeated", LEFT_THE_FIELD: "left"}
        response = await self.gateway.send("POST", "/battles/judged", json=request.model_dump(), expected=expected)
        return (
            Battle.model_validate(response.json())
            if response.is_success
            else expected.get(response.status_code, "failed")
        )

    async def _vote(self, conversation: Conversation, battle: Battle) -> str:
        if (winner := await self.judge.decide(conversation, battle.replies)) is None:
            return "unreadable"
        vote = {"winner": winner, "voter": self.judge_name}
        response = await self.gateway.send(
            "POST", f"/battles/{battle.battle_id}/vote", json=vote, expected=[ALREADY_VOTED]
        )
        if not response.is_success:
            return "repeated"
        return "tied" if winner == "tie" else "won" if response.json()[winner] == self.own else "lost"
