"""Sending a model's files from the client's machine."""

from typing import Annotated

from fastapi import APIRouter, Header, Path, Request
from pydantic import BaseModel

from tiltyard.uploads import Upload, UploadRequest, UploadUsage
from tiltyard.validation import UPLOAD_ID
from tiltyard_gateway.dependencies import CurrentGateway, Developer
from tiltyard_gateway.routes.json_body import JsonRoute

router = APIRouter(prefix="/uploads", tags=["uploads"], route_class=JsonRoute)

_UploadId = Annotated[str, Path(pattern=UPLOAD_ID)]
_RAW_BODY = {
    "requestBody": {"content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}}
}


class Stored(BaseModel):
    name: str


@router.post("")
async def declare_upload(body: UploadRequest, gateway: CurrentGateway, caller: Developer) -> Upload:
    """Reserve quota for the files, and learn which to send. Send it again to resume."""
    return await gateway.uploads.declare(body, caller)


@router.put("/{upload_id}/{name}", openapi_extra=_RAW_BODY)
async def send_file(
    upload_id: _UploadId,
    name: str,
    request: Request,
    gateway: CurrentGateway,
    caller: Developer,
    content_length: Annotated[int | None, Header(include_in_schema=False)] = None,
) -> Stored:
    """The body is the file. It is kept only if it has the declared size and SHA-256."""
    # It declares no body, so the ceilings of JSON bodies do not apply, and the declared size does.
    await gateway.uploads.receive(upload_id, name, request.stream(), content_length, caller)
    return Stored(name=name)


@router.get("")
async def list_uploads(gateway: CurrentGateway, caller: Developer) -> UploadUsage:
    return await gateway.uploads.usage(caller)


@router.delete("/{upload_id}")
async def remove_upload(upload_id: _UploadId, gateway: CurrentGateway, caller: Developer) -> UploadUsage:
    """Remove an upload that no live submission names, and return what is left."""
    await gateway.uploads.remove(upload_id, caller)
    return await gateway.uploads.usage(caller)
