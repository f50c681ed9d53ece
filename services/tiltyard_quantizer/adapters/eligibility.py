"""Decides whether an adapter can be applied on its base's engine. Any other is merged into a copy of the base."""

import asyncio
import json
from pathlib import Path

from tiltyard_modeling.hardware.engines import lora_slots
from tiltyard_process.settings import Settings
from tiltyard_quantizer.adapters.writer import AdapterPlan
from tiltyard_quantizer.preflight.checks import PreflightResult
from tiltyard_quantizer.preflight.resources import will_use_server
from tiltyard_quantizer.source.repository import VOCABULARY_FILES, Source, SourceFile

MAX_TORCH_RANK = 512
"""It repeats `tiltyard_predictor.kernels.lora.MAX_RANK`, which cannot be imported without torch."""


class MustMerge(Exception):
    """The message says why, as a clause."""


def require_rank(rank: int, source: Source, settings: Settings) -> None:
    """Requires that the engine takes adapters for this model, and of this rank. It may ask the GPU's driver."""
    limit = MAX_TORCH_RANK
    if will_use_server(settings):
        slots = lora_slots(settings, source.config)
        if slots is None:
            raise MustMerge("the completions server applies no adapters to this architecture, or has LoRA turned off")
        limit = slots.rank
    if rank > limit:
        raise MustMerge(f"its rank is {rank}, and the engine takes up to {limit}")


async def unmerged_plan(source: Source, preflight: PreflightResult) -> AdapterPlan:
    assert source.adapter and preflight.merge_plan
    if preflight.model_info.reads_weights:
        raise MustMerge("this architecture reads its layers' weights itself")
    layers = {}
    for name, update in preflight.merge_plan.updates.items():
        tensor = preflight.model_info.tensors.get(name)
        if update.magnitude:
            raise MustMerge("it is a DoRA adapter")
        if update.replacement or not update.factors:
            raise MustMerge(f"it replaces {name}")
        if tensor is None or tensor.kind != "linear":
            raise MustMerge(f"it changes {name}, which is no plain linear layer of the decoder")
        layers[tensor.parameter.removesuffix(".weight")] = update
    if not await _has_the_bases_vocabulary(source):
        raise MustMerge("its tokenizer has another vocabulary than its base's")
    return AdapterPlan(layers, source.base.repo if source.base.commit else None)


async def brings_own_tokenizer(source: Source) -> bool:
    """Whether its tokenizer's files, its chat template or its generation config differ from the base's."""
    base = source.without_adapter
    assert base
    has_another_template = source.chat_template.to_write != base.chat_template.to_write
    return has_another_template or await _digests(source) != await _digests(base)


async def _digests(source: Source) -> dict[str, str]:
    return {name: await snapshot.sha256(name) for name, snapshot in source.small_files.items()}


async def _has_the_bases_vocabulary(source: Source) -> bool:
    """A trainer saves the tokenizer anew, often with other bytes. What counts is that each id means the same text."""
    assert source.without_adapter
    both = source, source.without_adapter
    own, base = [await _digests(one) for one in both]
    if all(own.get(name) == base.get(name) for name in VOCABULARY_FILES):
        return True
    if "tokenizer.json" not in own.keys() & base.keys():
        return False
    paths = [await SourceFile(one.small_files["tokenizer.json"], "tokenizer.json").fetch() for one in both]
    vocabularies = [await asyncio.to_thread(_vocabulary, path) for path in paths]
    return vocabularies[0] == vocabularies[1]


def _vocabulary(path: Path) -> object:
    try:
        tokenizer = json.loads(path.read_bytes())
        return tokenizer["model"]["vocab"], {token["id"]: token["content"] for token in tokenizer["added_tokens"]}
    except (ValueError, LookupError, TypeError, RecursionError):
        raise MustMerge("its tokenizer cannot be compared with its base's") from None
