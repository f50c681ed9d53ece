"""Gets a reply from a submission of any kind: a model's predictor, a function's endpoint, or a blend's member."""

import json
import random
from collections.abc import Sequence

import httpx
from fastapi import HTTPException

from tiltyard.chat import Conversation, Reply, cut_at_stop
from tiltyard.errors import TiltyardError
from tiltyard.records import Record
from tiltyard.submissions import BlendSubmission, FunctionSubmission
from tiltyard_gateway.faults import ModelFault, answering_within
from tiltyard_gateway.predictors import Predictors
from tiltyard_gateway.roster import Roster
from tiltyard_service.openai_chat import complete
from tiltyard_settings import Settings
from tiltyard_settings.functions import key_for, require_allowed


class Replies:
    def __init__(self, settings: Settings, roster: Roster, predictors: Predictors, outside: httpx.AsyncClient) -> None:
        self._settings = settings
        self._roster = roster
        self._predictors = predictors
        self._outside = outside

    async def of(self, record: Record, conversation: Conversation, timeout: float | None = None) -> Reply:
        async with answering_within(timeout or self._settings.chat_timeout):
            match record.submission:
                case BlendSubmission():
                    return await self._of_first(await self._members(record), conversation, timeout)
                case FunctionSubmission() as function:
                    reply = await self._of_function(function, conversation)
                case model:
                    reply = await self._predictors.reply(record, model, conversation)
        return reply.model_copy(update={"submission_id": record.submission_id})

    async def of_champion(self, conversation: Conversation) -> Reply:
        if not (records := (await self._roster.live()).best_first):
            raise HTTPException(503, "No model is deployed, so there is no champion. Submit one.")
        return await self._of_first(records, conversation, None)

    async def _of_first(self, records: Sequence[Record], conversation: Conversation, timeout: float | None) -> Reply:
        """From the first that answers. If none does, the last one's failure stands."""
        for record in records[:-1]:
            try:
                return await self.of(record, conversation, timeout)
            except HTTPException:
                continue
        return await self.of(records[-1], conversation, timeout)

    async def _members(self, blend: Record) -> list[Record]:
        live = (await self._roster.live()).records
        if not (serving := [live[name] for name in blend.members if name in live and live[name].serving]):
            raise ModelFault(f"No member of {blend.submission_id} is serving. Redeploy one.")
        return random.sample(serving, len(serving))

    async def _of_function(self, function: FunctionSubmission, conversation: Conversation) -> Reply:
        """Stop words are applied here, since endpoints limit their number. Defaults are left to the endpoint."""
        params = function.generation_params
        persona = [{"role": "system", "content": conversation.persona}] if conversation.persona else []
        messages = persona + conversation.turns()
        sampling = params.model_dump(
            include={"temperature", "top_p", "presence_penalty", "frequency_penalty"}, exclude_defaults=True
        )
        request = {"model": function.model, "messages": messages, "max_tokens": params.max_output_tokens, **sampling}
        try:
            require_allowed(self._settings, function.url)  # The operator may have withdrawn the host since.
            text = (await complete(self._outside, function.url, key_for(self._settings, function.url), request)).strip()
        except TiltyardError as error:
            raise ModelFault(str(error)) from error
        stopped = cut_at_stop(text, params.stopping_words)
        return Reply(
            model_input=json.dumps(messages, ensure_ascii=False),
            model_output=text if stopped is None else stopped.strip(),
        )
