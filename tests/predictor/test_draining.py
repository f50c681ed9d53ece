"""In a pod, SIGTERM lets the requests under way finish."""

import asyncio
import json
import os
import signal

from tests.support import servers
from tests.support.installation import HELLO, predictors
from tests.support.waiting import eventually
from tiltyard_clients.predictor import TOKEN_VARIABLE
from tiltyard_process.child import python_module, start_child

SHUTDOWN_WITHOUT_DRAINING = 3.5
"""A server that is only stopped gives its requests less than so many seconds."""


async def test_a_request_that_began_before_the_signal_is_answered(tiny_model):
    [port] = servers.free_ports(1)
    command = python_module("tiltyard_predictor", f"--model={tiny_model}", "--host=127.0.0.1", f"--port={port}")
    body = json.dumps({"conversation": HELLO, "generation_params": {"max_output_tokens": 4}}).encode()
    head = (
        "POST /predict HTTP/1.1\r\nHost: pod\r\nAuthorization: Bearer token\r\nContent-Type: application/json\r\n"
        f"Expect: 100-continue\r\nContent-Length: {len(body)}\r\n\r\n"
    )
    async with start_child(command, environment={TOKEN_VARIABLE: "token"}, preload="tiltyard_predictor.preload") as pod:
        await eventually(lambda: servers.listens(port))
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        writer.write(head.encode())
        assert b"100 Continue" in await reader.readuntil(b"\r\n\r\n")
        os.kill(predictors()[-1].pid, signal.SIGTERM)
        await eventually(lambda: not servers.listens(port))
        await asyncio.sleep(SHUTDOWN_WITHOUT_DRAINING)
        writer.write(body)
        answer = await reader.read()
        writer.close()
        assert answer.startswith(b"HTTP/1.1 200") and b"model_output" in answer
        assert await pod.wait() == "exited with status 0"
