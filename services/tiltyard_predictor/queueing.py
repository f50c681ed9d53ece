"""One thread owns the model. Requests that wait together are answered together."""

import asyncio
import queue
import threading
from contextlib import suppress

from tiltyard.chat import Reply
from tiltyard_predictor.predictor import Order, Predictor
from tiltyard_service.predicting import Prediction

GATHER_SECONDS = 0.05
MOST_ORDERS = 32


class Queue:
    def __init__(self, predictor: Predictor) -> None:
        self._predictor = predictor
        self._waiting: queue.SimpleQueue[Order] = queue.SimpleQueue()
        threading.Thread(target=self._work, daemon=True).start()

    async def predict(self, prediction: Prediction) -> Reply:
        """Cancelling this frees the request's place at the engine's next step."""
        order = Order(prediction)
        self._waiting.put(order)
        return await asyncio.wrap_future(order.future)

    def _work(self) -> None:
        while True:
            orders = [self._waiting.get()]
            with suppress(queue.Empty):
                while len(orders) < MOST_ORDERS:
                    orders.append(self._waiting.get(timeout=GATHER_SECONDS))
            self._predictor.answer(orders)
