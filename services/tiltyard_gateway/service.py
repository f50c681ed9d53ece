"""Takes HTTP. Emits `submission.requested` and `action.requested`."""

import socket

import httpx

from tiltyard_bus.buckets import Mirror
from tiltyard_bus.loops import until_first_ends
from tiltyard_bus.registry import open_services, workers_key
from tiltyard_db import open_database
from tiltyard_gateway.access import Keys
from tiltyard_gateway.app import create_app
from tiltyard_gateway.desk import Desk
from tiltyard_gateway.parts import Parts
from tiltyard_gateway.predictors import Predictors
from tiltyard_service import Context
from tiltyard_service.serving import serve
from tiltyard_settings.connection import admin_key


async def run(context: Context, listener: socket.socket) -> None:
    settings, bus = context.settings, context.bus
    services = await open_services(bus)
    addresses = Mirror(services)
    limits = httpx.Limits(max_connections=None, max_keepalive_connections=32)
    async with (
        open_database(settings) as database,
        httpx.AsyncClient(timeout=httpx.Timeout(None, connect=5), limits=limits, trust_env=False) as http,
    ):
        parts = Parts(
            settings=settings,
            bus=bus,
            database=database,
            keys=Keys(admin=admin_key(settings), workers=await workers_key(bus)),
            desk=Desk(bus, database, settings.answer_timeout),
            predictors=Predictors(http, services, addresses),
        )
        context.started.set()
        await until_first_ends(serve(create_app(parts), listener), addresses.run())
