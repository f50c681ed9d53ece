"""The trainer without a server, on pairs from files."""

import shutil
from contextlib import AsyncExitStack
from pathlib import Path

from tiltyard.errors import PermanentError
from tiltyard.training import TrainingReport
from tiltyard_artifacts.hub import open_classifier
from tiltyard_artifacts.staging import partial_folder_of
from tiltyard_conversations.pairs import Pair
from tiltyard_process.failures import blamed_on
from tiltyard_process.fork_client import forking_children
from tiltyard_process.settings import Settings
from tiltyard_trainer.held_out import choose_held_out, conversations_of, require_enough, split
from tiltyard_trainer.training import Log, PresentReward, Training


async def train_standalone(
    pairs: list[Pair], test: list[Pair] | None, out: Path, settings: Settings, log: Log
) -> TrainingReport:
    """Compares it with the default reward model, if there is one. `out` appears whole or not at all."""
    pairs = await _with_different_replies(pairs, log)
    if test is None:
        training, held_out = split(pairs, choose_held_out(pairs))
    else:
        require_enough(pairs)
        training, held_out = pairs, await _with_different_replies(test, log)
        await _warn_of_overlap(training, held_out, log)
    async with AsyncExitStack() as stack:
        unfinished = partial_folder_of(out)
        unfinished.mkdir(parents=True)
        stack.callback(shutil.rmtree, unfinished, ignore_errors=True)
        stack.enter_context(forking_children())  # The present model and the new one then import torch only once.
        present = None
        if repo := settings.default_reward_repo:
            with blamed_on(f"The present reward model {repo}"):
                present = PresentReward(await stack.enter_async_context(open_classifier(repo, None, settings, log)))
        report = await Training(settings, log).run(training, held_out, present, unfinished)
        (unfinished / "training_report.json").write_text(report.model_dump_json(indent=2))
        unfinished.replace(out)
    return report


async def _with_different_replies(pairs: list[Pair], log: Log) -> list[Pair]:
    different = [pair for pair in pairs if pair.chosen != pair.rejected]
    if not different:
        raise PermanentError("In every pair of a file, chosen and rejected are the same. Check how it was written.")
    if len(different) < len(pairs):
        await log(f"{len(pairs) - len(different):,} pairs are left out, since their two replies are the same.")
    return different


async def _warn_of_overlap(training: list[Pair], test: list[Pair], log: Log) -> None:
    conversations = conversations_of([*training, *test])
    learned = set(conversations[: len(training)])
    if shared := sum(name in learned for name in conversations[len(training) :]):
        await log(f"{shared:,} test pairs are of conversations that it also trains on, which flatters its accuracy.")
