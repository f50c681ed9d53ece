"""Reaches the predictors. Their addresses come from the deployer's bucket, and are remembered while NATS is down."""

from contextlib import suppress

import httpx

from tiltyard.chat import Conversation, Reply
from tiltyard.errors import TransientError, one_line
from tiltyard.records import Record
from tiltyard.submissions import ModelSubmission
from tiltyard_bus.buckets import Bucket, Mirror
from tiltyard_bus.registry import Service, service_key
from tiltyard_gateway.faults import ModelFault, Starting
from tiltyard_service.predicting import Prediction


class Predictors:
    def __init__(self, http: httpx.AsyncClient, services: Bucket[Service], mirror: Mirror[Service]) -> None:
        self._http = http
        self._services = services
        self._mirror = mirror

    async def reply(self, record: Record, model: ModelSubmission, conversation: Conversation) -> Reply:
        service = await self._find(record)
        prediction = Prediction(
            conversation=conversation,
            generation_params=model.generation_params,
            formatter=model.formatter,
            reward_formatter=model.reward_formatter,
        )
        try:
            response = await self._http.post(
                f"{service.address}/predict",
                json=prediction.model_dump(mode="json"),
                headers={"Authorization": f"Bearer {service.token}"},
            )
        except (httpx.ConnectError, httpx.ConnectTimeout) as error:
            raise Starting(record.submission_id) from error
        except httpx.HTTPError as error:
            raise ModelFault(f"The predictor broke off its reply ({one_line(error)})") from error
        if response.status_code == 401:  # The address is stale, and another predictor has the port now.
            raise Starting(record.submission_id)
        if response.is_success:
            return Reply.model_validate_json(response.content)
        detail = response.text[:300]
        with suppress(ValueError, KeyError, TypeError):
            detail = response.json()["detail"]
        raise ModelFault(f"The predictor failed: {detail}", 422 if response.status_code == 422 else 502)

    async def _find(self, record: Record) -> Service:
        key = service_key(record.submission_id, record.run)
        service = self._mirror.values.get(key)
        if not (service and service.address):
            with suppress(TransientError):
                service = await self._services.get(key)  # The mirror can be a moment behind `service.ready`.
        if not (service and service.address):
            raise Starting(record.submission_id)
        return service
