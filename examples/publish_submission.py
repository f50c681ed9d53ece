"""Submits a model over the bus, with nothing but nats-py, and prints its events until it is deployed.

    python examples/publish_submission.py HuggingFaceTB/SmolLM2-135M-Instruct

It finds NATS through TILTYARD_NATS_URL, or in the connection.json that `tiltyard up` writes.
"""

import asyncio
import json
import os
import sys
import uuid
from datetime import UTC, datetime
from pathlib import Path

import nats
from nats.js.api import DeliverPolicy

ENDINGS = {"submission.rejected", "submission.failed", "submission.deactivated", "submission.torndown"}


def nats_url() -> str:
    file = Path(os.environ.get("TILTYARD_HOME") or "~/.tiltyard").expanduser() / "connection.json"
    if url := os.environ.get("TILTYARD_NATS_URL"):
        return url
    if not file.exists():
        sys.exit("Start `tiltyard up` first, or set TILTYARD_NATS_URL.")
    return str(json.loads(file.read_text())["nats_url"])


async def submit(repo: str) -> str | None:
    """Submit the model and print its events. Return why it was not deployed, or None if it was."""
    request_id = str(uuid.uuid4())
    request = {
        "specversion": "1.0",
        "id": request_id,
        "type": "submission.requested",
        "source": "examples/publish_submission",
        "time": datetime.now(UTC).isoformat(),
        "data": {"request_id": request_id, "submission": {"model_repo": repo}},
    }
    async with await nats.connect(nats_url()) as connection:
        jetstream = connection.jetstream()
        # Listen first, so that no answer is missed.
        events = await jetstream.subscribe(
            ">", stream="TILTYARD_LIFE_CYCLE", ordered_consumer=True, deliver_policy=DeliverPolicy.NEW
        )
        await jetstream.publish("submission.requested", json.dumps(request).encode())

        submission_id = None
        async for message in events.messages:
            try:
                event = json.loads(message.data)
                data = event["data"]
                answers_us = data.get("request_id") == request_id
            except (ValueError, KeyError, TypeError, AttributeError):
                continue  # Someone else's message, and not an event.
            if answers_us:
                submission_id = event.get("subject")
            elif submission_id is None or event.get("subject") != submission_id:
                continue
            detail = data.get("message") or data.get("reason") or data.get("stage") or submission_id or ""
            print(f"{event['type']:<22} {detail}", flush=True)
            if event["type"] == "submission.deployed":
                return None
            if event["type"] in ENDINGS:
                return f"Not deployed: {data['reason']}"
    return "The connection was closed"


if __name__ == "__main__":
    sys.exit(asyncio.run(submit(sys.argv[1] if len(sys.argv) > 1 else "HuggingFaceTB/SmolLM2-135M-Instruct")))
