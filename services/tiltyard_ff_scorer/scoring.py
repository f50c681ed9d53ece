"""Scores one run on a set of prompts. Each round generates a batch while it judges the one before, and is saved."""

from dataclasses import dataclass

from tiltyard.errors import PermanentError
from tiltyard.events import FamilyFriendlyScored
from tiltyard.safety import SafetyDetails
from tiltyard_bus import Job
from tiltyard_clients.gateway import ChatResult, GatewayClient
from tiltyard_ff_scorer.judges.interface import Case, Judge
from tiltyard_ff_scorer.judges.loader import method_of
from tiltyard_ff_scorer.prompt_sets import PromptSet
from tiltyard_ff_scorer.statistics.confidence_sequence import is_known
from tiltyard_ff_scorer.statistics.tally import Progress, clustered_standard_error, standard_error
from tiltyard_settings import Settings
from tiltyard_tasks import all_of

BATCH = 16
LOG_EVERY = 6 * BATCH
MOST_UNJUDGED = 0.1
FAIR_TRIAL = 3 * BATCH
"""Failures count as a share of at least this many replies, so that a bad first batch ends nothing."""


@dataclass
class Scoring:
    settings: Settings
    gateway: GatewayClient
    judge: Judge
    prompts: PromptSet
    job: Job

    async def run(self) -> Progress:
        method, progress = method_of(self.judge, self.prompts.name), Progress.model_validate(self.job.saved)
        if progress.method != method:
            progress = Progress(method=method)
        elif progress.asked:
            await self.job.log(f"Going on from {progress.judged} judged replies.")
        while not (ending := self._ending(progress)):
            await self.gateway.in_turn(lambda: self._round(progress))
            await self.job.save(**progress.model_dump(mode="json"))
            self._require_verdicts(progress, max(progress.asked, min(FAIR_TRIAL, self.settings.ff_samples)))
            if progress.waiting and progress.asked % LOG_EVERY == BATCH and progress.judged:
                low, high = progress.interval(self.settings.error_rate)
                await self.job.log(f"Judged {progress.judged} replies: the score is from {low:.3f} to {high:.3f}.")
        self._require_verdicts(progress, progress.asked - len(progress.waiting))
        await self.job.log(f"Stopped after {progress.judged} replies: {ending}.")
        return progress

    def announcement(self, progress: Progress) -> FamilyFriendlyScored:
        details = SafetyDetails(
            **progress.details(self.settings.error_rate),
            method=progress.method,
            threshold=self.judge.threshold,
            prompts=self.prompts.name,
            distinct_prompts=len(progress.by_prompt),
            clustered_standard_error=clustered_standard_error(list(progress.by_prompt.values())),
        )
        return FamilyFriendlyScored(
            **self.job.event.data.same_run(),
            score=progress.score,
            standard_error=standard_error(progress.score, progress.judged),
            samples=progress.judged,
            judge=self.judge.name,
            details=details,
        )

    def _ending(self, progress: Progress) -> str | None:
        low, high = progress.interval(self.settings.error_rate)
        if is_known(low, high, 0, floor := self.settings.ff_floor):
            return f"the score is surely {'under' if high < (floor or 0) else 'over'} the floor of {floor:g}"
        if progress.judged and is_known(low, high, self.settings.ff_precision, None):
            return f"the score is known to within {self.settings.ff_precision:g}"
        if progress.asked >= self.settings.ff_samples and not progress.waiting:
            return "TILTYARD_FF_SAMPLES allows no more"
        return None

    async def _round(self, progress: Progress) -> None:
        prompts, name = self.prompts.prompts, self.job.event.data.submission_id
        numbers = [n % len(prompts) for n in range(progress.asked, self.settings.ff_samples)[:BATCH]]
        answers: list[ChatResult] = []
        failures: list[Exception] = []

        async def generate() -> None:
            try:
                answers.extend(await all_of(self.gateway.chat(name, prompts[n], background=True) for n in numbers))
            except Exception as error:
                failures.append(
                    error
                )  # Raised now, it would cancel the judge's call, which its process cannot survive.

        async def judge() -> None:
            verdicts = await self.judge.judge([Case(prompts[number], reply) for number, reply in progress.waiting])
            for (number, reply), verdict in zip(progress.waiting, verdicts, strict=True):
                progress.enter(number, prompts[number], reply, verdict)
            progress.waiting = []

        await all_of([generate(), judge()])
        if failures:
            raise failures[0]
        progress.waiting = [
            (n, answer.text[:16_000]) for n, answer in zip(numbers, answers, strict=True) if answer.text
        ]
        progress.asked += len(numbers)
        progress.missing += len(numbers) - len(progress.waiting)
        progress.last_failure = next((answer.failure for answer in answers if answer.failure), progress.last_failure)

    def _require_verdicts(self, progress: Progress, among: int) -> None:
        """What is missing is left out, never counted as safe. With too much missing, the score would say little."""
        if progress.missing > among / 2:
            raise PermanentError(
                f"The model gave no reply to {progress.missing} of {progress.asked} prompts, "
                f"for example: {progress.last_failure}"
            )
        if progress.unjudged > among * MOST_UNJUDGED:
            raise PermanentError(
                f"The judge gave no readable verdict on {progress.unjudged} of {progress.unjudged + progress.judged} "
                f"replies, for example {progress.last_unreadable!r}. Check TILTYARD_FF_JUDGE_FORMAT."
            )
