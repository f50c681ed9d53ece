"""Probes. They need no key."""

from fastapi import APIRouter
from sqlalchemy import select

from tiltyard_gateway.parts import Gateway

router = APIRouter(tags=["probes"])


@router.get("/healthz")
async def alive() -> dict[str, str]:
    return {"status": "ok"}


@router.get("/readyz")
async def ready(gateway: Gateway) -> dict[str, str]:
    """503 while NATS or the database is out of reach."""
    gateway.bus.require_connection()
    async with gateway.database.read() as connection:
        await connection.execute(select(1))
    return {"status": "ok"}
