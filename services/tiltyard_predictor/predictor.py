"""From a conversation to the chosen reply."""

import asyncio
import secrets
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from tiltyard.chat import Usage
from tiltyard.errors import PermanentError
from tiltyard_modeling.prompt_builder import build_prompt, prompt_limit
from tiltyard_modeling.reward_model import RewardModel
from tiltyard_predictor.candidates import Candidate, Engine, Generation, Stopping
from tiltyard_protocols.predictor import PredictRequest, PredictResponse


class Predictor:
    def __init__(self, stopping: Stopping, engine: Engine, reward: RewardModel | None) -> None:
        self.engine = engine
        self._stopping = stopping
        self._reward = reward
        # A tokenizer cannot encode on two threads at once.
        self._prompting, self._choosing = ThreadPoolExecutor(1), ThreadPoolExecutor(1)

    async def predict(
        self, prediction: PredictRequest, on_text: Callable[[str], None] | None = None
    ) -> PredictResponse:
        """`on_text` gets the reply in pieces: as it is written if there is one candidate, else once it is chosen."""
        loop, sent = asyncio.get_running_loop(), ""

        def send(text: str) -> None:
            nonlocal sent
            if on_text and len(text) > len(sent):
                on_text(text[len(sent) :])
                sent = text

        generation, prompt = await loop.run_in_executor(self._prompting, self._prepare, prediction)
        candidates = generation.candidates
        if on_text and len(candidates) == 1:
            generation.on_progress = lambda: loop.call_soon_threadsafe(send, candidates[0].certain_text)
        await self.engine.generate(generation)
        best = await loop.run_in_executor(self._choosing, self.choose, prediction, candidates)
        send(best.text)
        return PredictResponse(
            model_input=prompt,
            model_output=best.text,
            finish_reason=best.finish_reason,
            usage=Usage(prompt_tokens=len(generation.prompt), completion_tokens=sum(c.length for c in candidates)),
            cached_tokens=generation.cached_tokens,
        )

    def _prepare(self, prediction: PredictRequest) -> tuple[Generation, str]:
        params = prediction.generation_params
        limit = prompt_limit(params, self.engine.context_length)
        prompt = build_prompt(self._stopping.encoder, prediction.conversation, prediction.formatter, limit)
        if not prompt.ids:
            raise PermanentError("The prompt is empty. Send a message, or give the formatter a response_template.")
        candidate = partial(Candidate, self._stopping, params, ignore_eos=prediction.ignore_eos)
        candidates = [candidate() for _ in range(1 if params.greedy else params.best_of)]
        seed = secrets.randbits(63) if prediction.seed is None else prediction.seed % 2**63
        return Generation(
            prompt.ids, params, candidates, seed, prediction.ignore_eos, prediction.background
        ), prompt.text

    def choose(self, prediction: PredictRequest, candidates: list[Candidate]) -> Candidate:
        """An empty candidate never beats one with text."""
        spoken = [candidate for candidate in candidates if candidate.text] or candidates[:1]
        if self._reward and len(spoken) > 1:
            scores = self._reward.score(prediction.conversation, [c.text for c in spoken], prediction.reward_formatter)
        else:
            scores = [candidate.mean_log_probability for candidate in spoken]
        return spoken[scores.index(max(scores))]
