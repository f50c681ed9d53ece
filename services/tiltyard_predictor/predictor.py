"""Answers a conversation: it builds the prompt, has the engine generate the candidates, and picks the best."""

import asyncio
import secrets
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack

from tiltyard.chat import Usage
from tiltyard.errors import PermanentError, TiltyardError, TransientError, blamed_on
from tiltyard.reasoning import NO_ANSWER, thought_at_end
from tiltyard.system_prompts import with_system_prompt
from tiltyard_modeling.prompt_builder import Prompt, build_prompt, prompt_limit
from tiltyard_modeling.reward_model import RewardModel
from tiltyard_predictor.attachments import Attached, AttachmentLoader, LoadedAdapter
from tiltyard_predictor.candidates import Candidate, Generation
from tiltyard_predictor.engines.interface import Engine
from tiltyard_predictor.stop_words import StopConditions
from tiltyard_protocols.predictor import PredictRequest, PredictResponse

SEED_BITS = 63
MAX_THREADS = 64
"""Each request has a thread while it runs a chat template, so that a slow one keeps no other waiting."""


class Predictor:
    def __init__(
        self,
        stop_conditions: StopConditions,
        engine: Engine,
        reward_model: RewardModel | None,
        attachments: AttachmentLoader | None = None,
    ) -> None:
        """`reward_model` serves the requests that name none."""
        self.engine = engine
        self.attachments = attachments or AttachmentLoader(engine)
        self._stop_conditions = stop_conditions
        self._reward_model = reward_model
        self._prompt_threads = ThreadPoolExecutor(MAX_THREADS)
        self._reward_threads = ThreadPoolExecutor(MAX_THREADS)

    async def predict(
        self, prediction: PredictRequest, on_text: Callable[[str], None] | None = None
    ) -> PredictResponse:
        """`on_text` gets the reply in pieces: as it is decoded if there is one candidate, else once it is chosen."""
        async with AsyncExitStack() as stack:
            try:
                attached = await stack.enter_async_context(self.attachments.use(prediction.attachments))
            except TiltyardError as error:
                raise TransientError(str(error)) from error  # Whatever its kind, the request is not at fault.
            return await self._answer(prediction, attached, on_text)

    async def _answer(
        self, prediction: PredictRequest, attached: Attached, on_text: Callable[[str], None] | None
    ) -> PredictResponse:
        loop = asyncio.get_running_loop()
        sent = ""

        def send(text: str) -> None:
            nonlocal sent
            if on_text and not sent.startswith(text):
                # If the text does not continue what was sent, that was a thought without an opening marker.
                on_text(text.removeprefix(sent) if text.startswith(sent) else f"\n\n{text}")
                sent = text

        generation, prompt = await loop.run_in_executor(
            self._prompt_threads, self._prepare, prediction, attached.adapter
        )
        candidates = generation.candidates
        if on_text and len(candidates) == 1:
            generation.on_progress = lambda: loop.call_soon_threadsafe(send, candidates[0].streamable_text)
        await self.engine.generate(generation)
        best = await loop.run_in_executor(
            self._reward_threads, self.choose, prediction, candidates, attached.reward_model
        )
        send(best.text)
        notices = prompt.notices
        if best.is_only_thought and best.finish_reason:
            notices.append(NO_ANSWER[best.finish_reason])
        return PredictResponse(
            model_input=prompt.text,
            model_output=best.text,
            finish_reason=best.finish_reason,
            usage=Usage(prompt_tokens=len(generation.prompt), completion_tokens=sum(c.length for c in candidates)),
            truncation=prompt.truncation,
            notices=notices,
            cached_tokens=generation.cached_tokens,
        )

    def _prepare(self, prediction: PredictRequest, adapter: LoadedAdapter | None) -> tuple[Generation, Prompt]:
        stop_conditions = adapter.stop_conditions if adapter and adapter.stop_conditions else self._stop_conditions
        params = prediction.generation_params
        positions = self.engine.context_length
        limit = prompt_limit(params, positions, share_context=prediction.share_context)
        prompt = build_prompt(
            stop_conditions.encoder,
            prediction.conversation,
            prediction.formatter,
            limit,
            prediction.system_prompt,
            may_clip=prediction.may_clip,
        )
        if not prompt.ids:
            raise PermanentError("The prompt is empty. Send a message, or give the formatter a response_template.")
        room_for_reply = positions - len(prompt.ids)
        params = params.model_copy(update={"max_output_tokens": min(params.max_output_tokens, room_for_reply)})
        count = 1 if params.greedy else params.best_of
        thought = thought_at_end(prompt.text)
        candidates = [
            Candidate(stop_conditions, params, ignore_eos=prediction.ignore_eos, thought=thought) for _ in range(count)
        ]
        seed = secrets.randbits(SEED_BITS) if prediction.seed is None else prediction.seed % 2**SEED_BITS
        generation = Generation(
            prompt.ids,
            params,
            candidates,
            seed,
            ignore_eos=prediction.ignore_eos,
            background=prediction.background,
            submission_id=prediction.submission_id,
            cache_scope=prediction.cache_scope,
            adapter=adapter.weights if adapter else None,
        )
        return generation, prompt

    def choose(
        self, prediction: PredictRequest, candidates: list[Candidate], reward_model: RewardModel | None = None
    ) -> Candidate:
        """Picks by the reward model, or else by likelihood. An empty candidate never beats one with text."""
        eligible = [candidate for candidate in candidates if candidate.text] or candidates[:1]
        reward_model = reward_model or self._reward_model
        if reward_model and len(eligible) > 1:
            replies = [candidate.text for candidate in eligible]
            # A reply that follows the system prompt may look wrong to a reader who has not seen it.
            conversation = with_system_prompt(prediction.conversation, prediction.system_prompt)
            with blamed_on("The reward model (whose formatter is reward_formatter)"):
                scores = reward_model.score(conversation, replies, prediction.reward_formatter)
        else:
            scores = [candidate.mean_log_probability for candidate in eligible]
        return eligible[scores.index(max(scores))]
