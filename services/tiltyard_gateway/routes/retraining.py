"""Training an arena's next reward model on its votes."""

from typing import Annotated

from fastapi import APIRouter, Depends, Query

from tiltyard.battles import PreferencePage
from tiltyard.training import Retraining, RetrainRequest
from tiltyard_gateway.dependencies import Admin, CurrentGateway, RequestKey, Worker, authenticate
from tiltyard_gateway.routes.arenas import Name
from tiltyard_gateway.routes.json_body import JsonRoute
from tiltyard_gateway.routes.submissions import Submitted

router = APIRouter(
    prefix="/arenas/{name}", tags=["arenas"], route_class=JsonRoute, dependencies=[Depends(authenticate)]
)


@router.post("/retrain")
async def retrain(
    name: Name, gateway: CurrentGateway, caller: Admin, key: RequestKey, body: RetrainRequest | None = None
) -> Retraining:
    """Have a reward model trained on the arena's votes. If it proves better, the champion is entered with it."""
    arena = await gateway.live_models.arena(caller.naming(name).arena)
    return await gateway.retrainings.request(arena, body.since if body else None, caller.name, key.request_id)


@router.get("/retrainings")
async def retrainings(name: Name, gateway: CurrentGateway, caller: Admin) -> list[Retraining]:
    """The arena's last 20 retrainings, oldest first, each with its log and its accuracy."""
    arena = await gateway.live_models.arena(caller.naming(name).arena)
    return list((await gateway.retrainings.of_arena(arena.name)).retrainings)


@router.get("/retrainings/{retraining_id}/pairs", include_in_schema=False)
async def pairs(
    name: Name,
    retraining_id: str,
    gateway: CurrentGateway,
    _: Worker,
    after: Annotated[str, Query(pattern="^[0-9a-f]*$")] = "",
) -> PreferencePage:
    return await gateway.retrainings.pairs_after(await gateway.retrainings.find(name, retraining_id), after)


@router.post("/retrainings/{retraining_id}/enter", include_in_schema=False)
async def enter(name: Name, retraining_id: str, gateway: CurrentGateway, _: Worker) -> Submitted:
    retraining = await gateway.retrainings.find(name, retraining_id)
    return Submitted(submission_id=await gateway.retrainings.enter(await gateway.live_models.arena(name), retraining))
