"""From a conversation to the chosen reply."""

import traceback
from collections.abc import Iterator
from concurrent.futures import Future, InvalidStateError
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from tiltyard.chat import Reply
from tiltyard.errors import PermanentError
from tiltyard_modeling.encoding import Encoder
from tiltyard_modeling.loading import choose_device, load_causal_model, load_tokenizer
from tiltyard_modeling.prompts import build_prompt
from tiltyard_modeling.reward import RewardModel
from tiltyard_predictor.candidates import Candidate, Stopping
from tiltyard_predictor.engine import Engine, Generation
from tiltyard_service.predicting import Prediction


@dataclass(frozen=True)
class Order:
    prediction: Prediction
    future: Future[Reply] = field(default_factory=Future)


@contextmanager
def _failing(*orders: Order) -> Iterator[None]:
    """An error fails these orders, and no others."""
    try:
        yield
    except Exception as error:
        if not isinstance(error, PermanentError | InvalidStateError):
            traceback.print_exc()
        for order in orders:
            with suppress(InvalidStateError):  # Answered already, or given up by its caller.
                order.future.set_exception(error)


class Predictor:
    def __init__(self, folder: Path, reward_folder: Path | None, device: str) -> None:
        self._encoder = Encoder(load_tokenizer(folder))
        model = load_causal_model(folder, choose_device(device))
        self.device: str = model.device.type
        self._engine = Engine(model, vocabulary=max(self._encoder.tokenizer.get_vocab().values()) + 1)
        self._stopping = Stopping(self._encoder, model)
        self._reward = RewardModel(reward_folder, device) if reward_folder else None

    def answer(self, orders: list[Order]) -> None:
        """Settles every order's future, each as soon as its own candidates are finished."""
        started: dict[Generation, tuple[Order, str]] = {}
        for order in orders:
            with _failing(order):
                generation, prompt = self._prepare(order)
                started[generation] = order, prompt
        for batch in self._engine.batches(list(started)):
            with _failing(*(started[generation][0] for generation in batch)):
                for generation in self._engine.generate(batch):
                    order, prompt = started[generation]
                    with _failing(order):
                        best = self._choose(order.prediction, generation.candidates)
                        order.future.set_result(Reply(model_input=prompt, model_output=best))

    def _prepare(self, order: Order) -> tuple[Generation, str]:
        prediction, params = order.prediction, order.prediction.generation_params
        room = self._engine.context_length - params.max_output_tokens
        if room < 1:
            raise PermanentError(
                f"The model has {self._engine.context_length} positions in all: lower max_output_tokens."
            )
        limit = min(params.max_input_tokens, room)
        prompt = build_prompt(self._encoder, prediction.conversation, prediction.formatter, limit)
        if not prompt.ids:
            raise PermanentError("The prompt is empty. Send a message, or give the formatter a response_template.")
        count = params.best_of if params.temperature else 1  # Greedy candidates would all be the same.
        candidates = [Candidate(self._stopping, params) for _ in range(count)]
        return Generation(prompt.ids, params, candidates, prediction.seed, order.future.cancelled), prompt.text

    def _choose(self, prediction: Prediction, candidates: list[Candidate]) -> str:
        """An empty candidate never beats one with text."""
        spoken = [candidate for candidate in candidates if candidate.text]
        if self._reward and len(spoken) > 1:
            scores = self._reward.score(prediction.conversation, [c.text for c in spoken], prediction.reward_formatter)
        else:
            scores = [candidate.mean_log_probability for candidate in spoken]
        return spoken[scores.index(max(scores))].text if spoken else ""
