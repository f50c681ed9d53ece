"""The files of the web pages. Every page is one shell, which its script fills from the API."""

import json
from importlib.metadata import distribution
from pathlib import Path

from fastapi import APIRouter, Request, Response
from fastapi.responses import FileResponse, PlainTextResponse
from fastapi.staticfiles import StaticFiles

from tiltyard_arena.stages import STAGES, pipeline_of

router = APIRouter(include_in_schema=False)

_WEB = Path(__file__).parent.parent / "web"
_OUR_FILES = StaticFiles(directory=_WEB)
_SWAGGER_UI_FILES = StaticFiles(packages=[("fastapi_swagger", "resources")])
_HEADERS = {
    # Swagger UI's style sheet has its icons as data.
    "Content-Security-Policy": (
        "default-src 'self'; img-src 'self' data:; base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",
}


@router.get("/")
@router.get("/docs")
@router.get("/ui/{_:path}")
async def page() -> Response:
    return FileResponse(_WEB / "index.html", headers=_HEADERS)


@router.get("/static/stages.js")
async def stages_module() -> Response:
    """The declaration of the stages, as a module that the pages import."""
    labels = {spec.stage: spec.label for spec in STAGES.values()}
    pipelines = {kind: pipeline_of(kind) for kind in ("basic", "blend", "function")}
    source = f"export const LABELS = {json.dumps(labels)};\nexport const PIPELINES = {json.dumps(pipelines)};\n"
    return Response(source, headers=_HEADERS, media_type="text/javascript")


@router.get("/static/swagger-ui/LICENSE")
async def swagger_ui_licence() -> Response:
    """Swagger UI is under the same licence as Tiltyard, and the package that brings it lacks the text."""
    text = distribution("tiltyard").read_text("licenses/LICENSE")
    return PlainTextResponse(f"Swagger UI is by SmartBear Software, under this licence.\n\n{text}", headers=_HEADERS)


@router.get("/static/swagger-ui/{name}")
async def swagger_ui_file(name: str, request: Request) -> Response:
    return await _serve(_SWAGGER_UI_FILES, name, request)


@router.get("/static/{name:path}")
async def static_file(name: str, request: Request) -> Response:
    return await _serve(_OUR_FILES, name, request)


async def _serve(files: StaticFiles, name: str, request: Request) -> Response:
    response = await files.get_response(name, request.scope)
    response.headers.update(_HEADERS)
    return response
