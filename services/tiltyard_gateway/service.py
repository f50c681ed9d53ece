"""Takes HTTP. Emits `submission.requested`, `action.requested`, `battle.voted` and `sample.chat`."""

import socket

import httpx

from tiltyard_artifacts import open_artifacts
from tiltyard_auth.credentials import admin_key
from tiltyard_auth.workers_key import workers_key
from tiltyard_bus.buckets import Mirror
from tiltyard_db import open_database
from tiltyard_db.outbox import Outbox
from tiltyard_db.tables import gateway_outbox
from tiltyard_gateway.app import create_app
from tiltyard_gateway.arena.battles import Battles
from tiltyard_gateway.arena.leaderboard_cache import Board
from tiltyard_gateway.arena.retention import Retention
from tiltyard_gateway.arena.votes import Ballots
from tiltyard_gateway.auth.keys import Keys
from tiltyard_gateway.auth.rate_limit import Rates
from tiltyard_gateway.chat.predictor_client import Predictors
from tiltyard_gateway.chat.router import Replies
from tiltyard_gateway.chat.safety_sampler import Sampler
from tiltyard_gateway.dependencies import Parts
from tiltyard_gateway.submissions.live_models import Roster
from tiltyard_gateway.submissions.manager_client import Desk
from tiltyard_protocols.service_registry import open_services
from tiltyard_service import Context
from tiltyard_service.http_server import serve
from tiltyard_tasks import keep_doing, until_first_ends


def _client(*, through_proxy: bool) -> httpx.AsyncClient:
    """The caller keeps the time of the whole request."""
    limits = httpx.Limits(max_connections=None, max_keepalive_connections=32, keepalive_expiry=2)
    return httpx.AsyncClient(timeout=httpx.Timeout(None, connect=5), limits=limits, trust_env=through_proxy)


async def run(context: Context, listener: socket.socket) -> None:
    settings, bus = context.settings, context.bus
    services = await open_services(bus)
    addresses = Mirror(services)
    async with (
        open_database(settings) as database,
        open_artifacts(settings) as artifacts,
        _client(through_proxy=False) as inside,
        _client(through_proxy=True) as outside,
    ):
        outbox, roster = Outbox(database, gateway_outbox, in_order=False), Roster(database, settings)
        ballots = Ballots(database, outbox)
        sampler = Sampler(bus, settings.ff_live_share)
        replies = Replies(settings, roster, Predictors(inside, services, addresses), outside, sampler)
        parts = Parts(
            settings=settings,
            bus=bus,
            database=database,
            artifacts=artifacts,
            keys=Keys(admin=admin_key(settings), workers=await workers_key(bus), database=database),
            desk=Desk(bus, database, settings.answer_timeout),
            roster=roster,
            replies=replies,
            battles=Battles(roster, replies, ballots),
            ballots=ballots,
            board=Board(database, settings.rank_after),
            rates=Rates(),
        )
        retention, pause = Retention(database, settings.chat_retention), min((settings.chat_retention or 0) + 0.5, 60)
        context.checks.append(database.check)
        context.started.set()
        await until_first_ends(
            serve(create_app(parts, context.checks), listener),
            addresses.run(),
            ballots.count(),
            outbox.relay(bus),
            sampler.publish(),
            keep_doing("remove old chat text", retention.forget, pause=pause),
        )
