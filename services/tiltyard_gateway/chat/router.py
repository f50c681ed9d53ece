"""Gets a reply from a submission of any kind: a model's predictor, a function's endpoint, or a blend's member."""

import random
from collections.abc import Sequence
from dataclasses import replace

import httpx
from fastapi import HTTPException

from tiltyard.chat import Reply, cut_at_stop
from tiltyard.errors import TiltyardError
from tiltyard.records import Record
from tiltyard.submissions import BlendSubmission, FunctionSubmission
from tiltyard_auth.function_hosts import key_for, require_allowed
from tiltyard_clients.openai_chat import request_chat_completion
from tiltyard_gateway.chat.predictor_client import Predictors
from tiltyard_gateway.chat.safety_sampler import Sampler
from tiltyard_gateway.chat.task import Ask
from tiltyard_gateway.errors import ModelFault, answering_within
from tiltyard_gateway.submissions.live_models import Roster
from tiltyard_settings import Settings


class Replies:
    def __init__(
        self, settings: Settings, roster: Roster, predictors: Predictors, outside: httpx.AsyncClient, sampler: Sampler
    ) -> None:
        self._sampler = sampler
        self._settings = settings
        self._roster = roster
        self._predictors = predictors
        self._outside = outside

    async def of(self, record: Record, ask: Ask) -> Reply:
        async with answering_within(ask.timeout or self._settings.chat_timeout):
            match record.submission:
                case BlendSubmission():
                    reply = await self._of_first(await self._members(record), ask)
                case FunctionSubmission() as function:
                    reply = await self._of_function(function, ask)
                    if ask.on_text:
                        ask.on_text(record.submission_id, reply.model_output)
                case model:
                    reply = await self._predictors.reply(record, model, ask)
        if ask.live:
            self._sampler.offer(record, ask.conversation, reply.model_output)
        return reply.model_copy(update={"submission_id": reply.submission_id or record.submission_id})

    async def of_champion(self, ask: Ask) -> Reply:
        if not (records := (await self._roster.live()).best_first):
            raise HTTPException(503, "No model is deployed, so there is no champion. Submit one.")
        return await self._of_first(records, ask)

    async def _of_first(self, records: Sequence[Record], ask: Ask) -> Reply:
        """From the first that answers. If none does, or one fails after it has begun to stream, that failure stands."""
        begun, send = False, ask.on_text

        def note(name: str, text: str) -> None:
            nonlocal begun
            begun = True
            if send:
                send(name, text)

        for record in records[:-1]:
            try:
                return await self.of(record, replace(ask, on_text=note) if send else ask)
            except HTTPException:
                if begun:
                    raise
        return await self.of(records[-1], ask)

    async def _members(self, blend: Record) -> list[Record]:
        live = (await self._roster.live()).records
        if not (serving := [live[name] for name in blend.members if name in live and live[name].serving]):
            raise ModelFault(f"No member of {blend.submission_id} is serving. Redeploy one.")
        return random.sample(serving, len(serving))

    async def _of_function(self, function: FunctionSubmission, ask: Ask) -> Reply:
        """Stop words are applied here, since endpoints limit their number. Defaults are left to the endpoint."""
        params, conversation = ask.params(function.generation_params), ask.conversation
        persona = [{"role": "system", "content": conversation.persona}] if conversation.persona else []
        messages = persona + conversation.turns()
        given = {*params.model_dump(exclude_defaults=True), *ask.overrides}
        sampling = params.model_dump(include=given & {"temperature", "top_p", "presence_penalty", "frequency_penalty"})
        sampling |= {} if ask.seed is None else {"seed": ask.seed}
        request = {"model": function.model, "messages": messages, "max_tokens": params.max_output_tokens, **sampling}
        try:
            require_allowed(self._settings, function.url)  # The operator may have withdrawn the host since.
            reply = await request_chat_completion(
                self._outside, function.url, key_for(self._settings, function.url), request
            )
        except TiltyardError as error:
            raise ModelFault(str(error)) from error
        if (stopped := cut_at_stop(reply.model_output, params.stopping_words)) is None:
            return reply
        return reply.model_copy(update={"model_output": stopped.strip(), "finish_reason": "stop"})
