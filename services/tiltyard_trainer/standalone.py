"""The trainer without a server, on pairs from files."""

import shutil
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from pathlib import Path

from tiltyard.errors import blamed_on
from tiltyard.training import TrainingReport
from tiltyard_artifacts.staging import partial_folder_of
from tiltyard_conversations.pairs import Pair
from tiltyard_hub import open_classifier
from tiltyard_settings import Settings
from tiltyard_trainer.held_out import conversation_of, require_enough, split
from tiltyard_trainer.training import PresentReward, Training


async def train_standalone(
    pairs: list[Pair], test: list[Pair] | None, out: Path, settings: Settings, log: Callable[[str], Awaitable[None]]
) -> TrainingReport:
    """Compares it with the default reward model, if there is one. `out` appears whole or not at all."""
    require_enough(pairs)
    training, held_out = (pairs, test) if test else split(pairs)
    learned = set(map(conversation_of, training))
    if shared := sum(conversation_of(pair) in learned for pair in held_out):
        await log(f"{shared:,} test pairs are of conversations that it also trains on, which flatters its accuracy.")
    async with AsyncExitStack() as stack:
        unfinished = partial_folder_of(out)
        unfinished.mkdir(parents=True)
        stack.callback(shutil.rmtree, unfinished, ignore_errors=True)
        present = None
        if repo := settings.default_reward_repo:
            with blamed_on(f"The present reward model {repo}"):
                present = PresentReward(await stack.enter_async_context(open_classifier(repo, None, settings, log)))
        report = await Training(settings, log).run(training, held_out, present, unfinished)
        (unfinished / "training_report.json").write_text(report.model_dump_json(indent=2))
        unfinished.replace(out)
    return report
