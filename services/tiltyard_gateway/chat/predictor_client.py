"""Reaches the predictors. Their addresses come from the deployer's bucket, and are remembered while NATS is down."""

from contextlib import suppress

import httpx

from tiltyard.chat import Reply
from tiltyard.errors import TransientError, one_line
from tiltyard.events import Role
from tiltyard.records import Record
from tiltyard.submissions import ModelSubmission
from tiltyard_bus.buckets import Bucket, Mirror
from tiltyard_gateway.chat.task import Ask
from tiltyard_gateway.errors import Busy, ModelFault, Starting
from tiltyard_protocols.predictor import PredictRequest, StreamChunk
from tiltyard_protocols.service_registry import Service, service_key


class Predictors:
    def __init__(self, http: httpx.AsyncClient, services: Bucket[Service], mirror: Mirror[Service]) -> None:
        self._http = http
        self._services = services
        self._mirror = mirror

    async def reply(self, record: Record, model: ModelSubmission, ask: Ask) -> Reply:
        service = await self._find(record, ask.replica)
        prediction = PredictRequest(
            conversation=ask.conversation,
            generation_params=ask.params(model.generation_params),
            formatter=model.formatter,
            reward_formatter=model.reward_formatter,
            seed=ask.seed,
            background=ask.background,
        )
        url, headers = (
            f"{service.address}/predict{'/stream' * bool(ask.on_text)}",
            {"Authorization": f"Bearer {service.token}"},
        )
        try:
            async with self._http.stream(
                "POST", url, json=prediction.model_dump(mode="json"), headers=headers
            ) as response:
                await _require_success(record, response)
                if not ask.on_text:
                    return Reply.model_validate_json(await response.aread())
                async for line in response.aiter_lines():
                    if (said := StreamChunk.model_validate_json(line)).reply:
                        return Reply.model_validate(said.reply.model_dump())
                    if said.failure:
                        raise ModelFault(f"The predictor failed: {said.failure}")
                    ask.on_text(record.submission_id, said.text)
        except (httpx.ConnectError, httpx.ConnectTimeout) as error:
            raise Starting(record.submission_id) from error
        except httpx.HTTPError as error:
            raise ModelFault(f"The predictor broke off its reply ({one_line(error)})") from error
        raise ModelFault("The predictor broke off its reply")

    async def _find(self, record: Record, role: Role) -> Service:
        key = service_key(record.submission_id, record.run, role)
        service = self._mirror.values.get(key)
        if not (service and service.address):
            with suppress(TransientError):
                service = await self._services.get(key)  # The mirror can be a moment behind `service.ready`.
        if role == "profiler" and service and service.given_up:
            raise ModelFault("The profiler's replica is gone")
        if not (service and service.address):
            raise Starting(record.submission_id)
        return service


async def _require_success(record: Record, response: httpx.Response) -> None:
    if response.is_success:
        return
    if response.status_code == 401:  # The address is stale, and another predictor has the port now.
        raise Starting(record.submission_id)
    if response.status_code == 429:
        raise Busy(record.submission_id, response.headers.get("Retry-After", "1"))
    detail = (await response.aread()).decode(errors="replace")[:300]
    with suppress(ValueError, KeyError, TypeError):
        detail = response.json()["detail"]
    raise ModelFault(f"The predictor failed: {detail}", 422 if response.status_code == 422 else 502)
