"""The predictor's HTTP routes. Its log names sizes and times, never text: owners see it in failure reports."""

import secrets
import time
from typing import Annotated

from fastapi import Depends, FastAPI, Header, HTTPException, Request
from starlette.requests import ClientDisconnect

from tiltyard.chat import Reply
from tiltyard.errors import PermanentError, one_line
from tiltyard_predictor.predictor import Predictor
from tiltyard_predictor.queueing import Queue
from tiltyard_service.predicting import Prediction
from tiltyard_service.serving import while_connected


def create_app(predictor: Predictor, token: str) -> FastAPI:
    async def authorize(authorization: Annotated[str, Header()] = "") -> None:
        if not secrets.compare_digest(authorization.encode(), f"Bearer {token}".encode()):
            raise HTTPException(401, "This predictor answers only Tiltyard's own services")

    app = FastAPI(openapi_url=None, dependencies=[Depends(authorize)])
    queue = Queue(predictor)

    @app.get("/readyz")
    async def ready() -> dict[str, str]:
        return {"device": predictor.device}

    @app.post("/predict")
    async def predict(prediction: Prediction, request: Request) -> Reply:
        started, outcome = time.monotonic(), "was answered"
        try:
            return await while_connected(request, queue.predict(prediction))
        except ClientDisconnect as error:
            outcome = "was given up by the caller"
            raise HTTPException(499, outcome) from error
        except Exception as error:
            outcome = f"failed ({one_line(error)})"
            raise HTTPException(422 if isinstance(error, PermanentError) else 500, one_line(error)) from error
        finally:
            params = prediction.generation_params
            size = f"{params.best_of} replies of up to {params.max_output_tokens} tokens"
            print(f"A request for {size} {outcome} after {time.monotonic() - started:.2f} s.")

    return app
