"""Tries failing models again, in the background, so that no caller waits for one and none needs traffic to recover."""

import asyncio
import random
from dataclasses import replace
from functools import partial

from tiltyard.records import Record
from tiltyard_conversations import built_in
from tiltyard_gateway.chat.health.tracker import run_key
from tiltyard_gateway.chat.router import ChatRouter
from tiltyard_gateway.chat.task import ChatTask
from tiltyard_gateway.errors import NoReply
from tiltyard_gateway.submissions.live_models import LiveModelCache
from tiltyard_protocols.liveness import pause_between_probes
from tiltyard_tasks import cancel_and_wait, keep_doing

PAUSE_SHARE = 0.5
"""The pause between two rounds of trials, as a share of the liveness timeout."""


class Trials:
    def __init__(self, live_models: LiveModelCache, router: ChatRouter, liveness_timeout: float) -> None:
        self._live_models = live_models
        self._router = router
        self._health = router.health
        self._liveness_timeout = liveness_timeout
        self._conversations = built_in("stress")
        self._running: dict[str, asyncio.Task[None]] = {}

    async def run(self) -> None:
        try:
            await keep_doing("start trials", self._reconcile, pause=pause_between_probes(self._liveness_timeout))
        finally:
            await cancel_and_wait(*self._running.values())

    async def _reconcile(self) -> None:
        """Keeps one loop of trials running for each model that is in doubt, and none for any other."""
        live = await self._live_models.current()
        doubted = {run_key(record): record for record in live.serving if self._is_in_doubt(record)}
        for key in self._running.keys() - doubted.keys():
            await cancel_and_wait(self._running.pop(key))
        for key in doubted.keys() - self._running.keys():
            one_round = partial(self._try_while_it_answers, doubted[key])
            pause = self._liveness_timeout * PAUSE_SHARE
            self._running[key] = asyncio.create_task(keep_doing("try a failing model", one_round, pause=pause))

    def _is_in_doubt(self, record: Record) -> bool:
        """Another gateway's doubt counts too: our verdict can overrule it, and so must be kept fresh."""
        return self._health.is_failing(record) or "failing" in self._health.others_verdicts(record)

    async def _try_while_it_answers(self, record: Record) -> None:
        """Sends one chat after another, until one fails or the model has proved healthy."""
        while True:
            task = self._health.take_trial_chat(record) or ChatTask(random.choice(self._conversations))
            try:
                await self._router.reply(record, replace(task, trial=True, live=False, background=True, on_text=None))
            except NoReply:
                return
            if self._health.breaker(record).verdict == "healthy":
                return
