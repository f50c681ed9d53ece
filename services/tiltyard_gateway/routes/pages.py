"""The files of the web pages. Every page is one shell, which its script fills from the API."""

import json
from importlib.metadata import distribution
from importlib.resources import files
from pathlib import Path

from fastapi import APIRouter, Response
from fastapi.responses import FileResponse, PlainTextResponse

from tiltyard.stages import STAGES, pipeline_of
from tiltyard_gateway.errors import NotFound

router = APIRouter(include_in_schema=False)

_WEB = Path(__file__).parent.parent / "web"
_SWAGGER_UI = Path(str(files("fastapi_swagger.resources")))
_TYPES = {".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
_FILES = {
    f"{prefix}{path.relative_to(folder).as_posix()}": path
    for prefix, folder in {"": _WEB, "swagger-ui/": _SWAGGER_UI}.items()
    for path in folder.rglob("*")
    if path.suffix in _TYPES
}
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
    return Response(source, headers=_HEADERS, media_type=_TYPES[".js"])


@router.get("/static/swagger-ui/LICENSE")
async def swagger_ui_licence() -> Response:
    """Swagger UI is under the same licence as Tiltyard, and the package that brings it lacks the text."""
    text = distribution("tiltyard").read_text("licenses/LICENSE")
    return PlainTextResponse(f"Swagger UI is by SmartBear Software, under this licence.\n\n{text}", headers=_HEADERS)


@router.get("/static/{name:path}")
async def static_file(name: str) -> Response:
    if name not in _FILES:
        raise NotFound("There is no such file")
    return FileResponse(_FILES[name], headers=_HEADERS, media_type=_TYPES[_FILES[name].suffix])
