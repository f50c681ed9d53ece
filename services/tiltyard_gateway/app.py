"""The application: its routes, its middleware and its handling of errors."""

from collections.abc import Sequence
from importlib.metadata import version

from fastapi import FastAPI

from tiltyard_gateway.error_responses import handle_errors
from tiltyard_gateway.gateway import Gateway
from tiltyard_gateway.routes import (
    arenas,
    battles,
    chat,
    engines,
    events,
    keys,
    openai,
    pages,
    previews,
    results,
    retraining,
    submissions,
    sweeps,
    uploads,
)
from tiltyard_service.probes import Check, RequestTimer, probe_routes


def create_app(gateway: Gateway, checks: Sequence[Check] = ()) -> FastAPI:
    app = FastAPI(title="Tiltyard", version=version("tiltyard"), docs_url=None, redoc_url=None)
    app.state.gateway = gateway
    app.add_middleware(RequestTimer)
    app.include_router(probe_routes(checks))
    before_catch_all = (arenas, battles, chat, engines, events, keys, previews, results, retraining, sweeps)
    for routes in (*before_catch_all, submissions, uploads, openai, pages):
        app.include_router(routes.router)
    handle_errors(app)
    return app
