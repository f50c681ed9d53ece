"""Which submissions share an engine."""

from collections import defaultdict

from fastapi import APIRouter, Depends

from tiltyard.engines import Engine
from tiltyard.presets import profiled_limits
from tiltyard.states import SubmissionState
from tiltyard_gateway.dependencies import CurrentGateway, Developer, Worker, authenticate
from tiltyard_gateway.routes.json_body import JsonRoute

router = APIRouter(tags=["submissions"], route_class=JsonRoute, dependencies=[Depends(authenticate)])


@router.get("/engines")
async def engines(gateway: CurrentGateway, caller: Developer) -> list[Engine]:
    """The engines that serve, with their submissions. A developer sees only their own submissions on them."""
    members: dict[str, list[SubmissionState]] = defaultdict(list)
    for record in (await gateway.live_models.current()).records.values():
        if record.engine and not record.run_ended and caller.can_see(record):
            members[record.engine].append(record)
    return [
        Engine(
            name=name,
            artifact=records[0].artifact or "",
            submissions=[record.submission_id for record in records],
            adapters=len({record.adapter for record in records if record.adapter}),
        )
        for name, records in members.items()
    ]


@router.get("/models/{submission_id}/same_speed", include_in_schema=False)
async def same_speed(submission_id: str, gateway: CurrentGateway, caller: Worker) -> list[SubmissionState]:
    """For the profiler: the serving submissions for which one profile holds, with this one among them."""
    own = await gateway.find_record(submission_id, caller)
    serving = (await gateway.live_models.current()).serving
    return [record for record in serving if record.engine and _speed_traits(record) == _speed_traits(own)]


def _speed_traits(record: SubmissionState) -> tuple[object, ...] | None:
    model, params = record.model_facts, record.generation_params
    if model is None or params is None:
        return None
    candidates = 1 if params.greedy else params.best_of
    limits = params.stopping_words, profiled_limits(params)
    rank = model.adapter and model.adapter.rank
    return record.engine, rank, model.reward_repo, model.reward_commit, model.reward_artifact, candidates, limits
