"""Battles, votes, the leaderboard, and the switch of the retirement policy."""

from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, HTTPException, Path, Query, Request, Response

from tiltyard.battles import Battle, BattleRequest, JudgedBattleRequest, PreferencePage, Sides, Vote
from tiltyard.events import ActionRequested, UtcTime
from tiltyard.ratings import VoteKind
from tiltyard.records import Record
from tiltyard_db.queries import retirement_paused
from tiltyard_gateway.arena.conversation_sets import find_set
from tiltyard_gateway.arena.preferences import preferences_after
from tiltyard_gateway.dependencies import Admin, App, Gateway, Reader, RequestId, Voter, Worker, known_caller
from tiltyard_gateway.routes.json_body import JsonRoute
from tiltyard_service.http_server import cancel_on_disconnect

router = APIRouter(tags=["arena"], route_class=JsonRoute, dependencies=[Depends(known_caller)])

_POLICY = {"keep_best", "error_rate", "battle_budget", "ff_floor", "retire_on", "retirement_dry_run"}


@router.post("/battles/{battle_id}/vote")
async def vote(battle_id: str, vote: Vote, gateway: Gateway, caller: Voter) -> Sides:
    """Cast the battle's one vote, and learn which submission gave each reply. It counts even if one is retired."""
    return await gateway.ballots.cast(battle_id, vote, caller)


@router.post("/battles")
async def battle(conversation: BattleRequest, request: Request, gateway: Gateway, _: App) -> Battle:
    """Two deployed models' replies, in random order. The body may have OpenAI's `messages` in place of the history."""
    gateway.check_history(conversation)
    return await cancel_on_disconnect(request, gateway.battles.for_people(conversation))


@router.post("/battles/judged", include_in_schema=False)
async def judged_battle(wanted: JudgedBattleRequest, request: Request, gateway: Gateway, _: Worker) -> Battle:
    return await cancel_on_disconnect(request, gateway.battles.for_judge(wanted))


@router.get("/battles/conversations/{digest}", include_in_schema=False)
async def conversations(digest: Annotated[str, Path(pattern="^[0-9a-f]+$")], gateway: Gateway, _: Worker) -> Response:
    if (content := await find_set(gateway.database, digest)) is None:
        raise HTTPException(404, "There is no such set of conversations")
    return Response(content, media_type="application/json")


@router.get("/leaderboard", response_model=dict[str, Record])
async def leaderboard(
    gateway: Gateway,
    caller: Reader,
    votes: VoteKind = "people",
    offset: Annotated[int, Query(ge=0)] = 0,
    limit: Annotated[int | None, Query(ge=0)] = None,
) -> Response:
    """The serving and the rated submissions, in the order of their ratings from that kind of votes."""
    return Response(await gateway.board.as_json(votes, caller, offset, limit), media_type="application/json")


@router.get("/preferences")
async def preferences(
    gateway: Gateway,
    _: Admin,
    votes: VoteKind = "people",
    after: Annotated[str, Query(pattern="^[0-9a-f]*$")] = "",
    since: UtcTime | None = None,
) -> PreferencePage:
    """Decided battles as training data, in pages."""
    return await preferences_after(gateway.database, votes, after, since)


@router.get("/retirement")
async def retirement(gateway: Gateway, _: Reader) -> dict[str, Any]:
    async with gateway.database.read() as connection:
        return {"paused": await retirement_paused(connection)} | gateway.settings.model_dump(include=_POLICY)


@router.post("/retirement/{change}")
async def switch_retirement(
    change: Literal["pause", "resume"], gateway: Gateway, caller: Admin, key: RequestId
) -> dict[str, Any]:
    """While retirement is paused, votes still count and the champion can still change."""
    await gateway.desk.ask(
        ActionRequested(request_id=key.id, action=f"{change}_retirement", requested_by=caller.name), key
    )
    return await retirement(gateway, caller)
