"""How many nodes of a cluster keep each of our streams and buckets."""

import json
from typing import Any

from nats.aio.client import Client
from nats.js.api import StreamInfo
from nats.js.errors import APIError

from tiltyard.errors import TransientError
from tiltyard_bus.streams import BUCKET_STREAM_PREFIX, STREAMS, TIMEOUT

NOT_CLUSTERED = 10074
"""JetStream's code for replicas that are asked of a single server."""


async def our_streams(nats: Client) -> dict[str, StreamInfo]:
    """Buckets are among them, since each is a stream."""
    jetstream = nats.jetstream(timeout=TIMEOUT)
    listed: list[StreamInfo] = []
    while page := await jetstream.streams_info(offset=len(listed)):
        listed += page
    by_name = {info.config.name or "": info for info in listed}
    names = [stream.name for stream in STREAMS]
    return {name: info for name, info in by_name.items() if name in names or name.startswith(BUCKET_STREAM_PREFIX)}


async def raise_replicas(nats: Client, replicas: int) -> None:
    """Durable consumers follow their streams. No count is ever lowered. It raises until each has a leader."""
    for name, info in (await our_streams(nats)).items():
        if (info.config.num_replicas or 1) < replicas:
            # As plain JSON, since nats-py would drop the options that it does not know.
            config = (await _ask(nats, f"STREAM.INFO.{name}", {}))["config"]
            await _ask(nats, f"STREAM.UPDATE.{name}", config | {"num_replicas": replicas})
    for name, info in (await our_streams(nats)).items():
        if not (info.cluster and info.cluster.leader):
            raise TransientError(f"The stream {name} has no leader. Check that most of NATS's nodes are up.")


def nodes_behind(info: StreamInfo) -> list[str]:
    """The nodes that should have a copy of the stream, and are down or still catching up."""
    peers = (info.cluster and info.cluster.replicas) or []
    return [peer.name or "" for peer in peers if peer.offline or not peer.current]


async def _ask(nats: Client, api: str, request: dict[str, Any]) -> dict[str, Any]:
    reply = await nats.request(f"$JS.API.{api}", json.dumps(request).encode(), timeout=TIMEOUT)
    answer: dict[str, Any] = json.loads(reply.data)
    if "error" in answer:
        APIError.from_error(answer["error"])
    return answer
