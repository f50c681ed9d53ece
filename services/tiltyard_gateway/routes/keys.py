"""Making, listing and revoking keys."""

from fastapi import APIRouter

from tiltyard.keys import Key, KeyRequest, NewKey
from tiltyard_gateway.dependencies import CurrentGateway, allowing
from tiltyard_gateway.routes.json_body import JsonRoute

router = APIRouter(prefix="/keys", tags=["keys"], route_class=JsonRoute, dependencies=[allowing("admin")])


@router.post("")
async def create_key(body: KeyRequest, gateway: CurrentGateway) -> NewKey:
    return await gateway.keys.create(body)


@router.get("")
async def list_keys(gateway: CurrentGateway) -> list[Key]:
    return await gateway.keys.all()


@router.post("/{name}/revoke")
async def revoke_key(name: str, gateway: CurrentGateway) -> Key:
    """It stops working at once. Its submissions and its votes stay."""
    return await gateway.keys.revoke(name)
