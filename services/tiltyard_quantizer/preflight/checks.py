"""Learns all that can be known before the weights arrive, and refuses what would fail."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import anyio.to_thread

from tiltyard.errors import PermanentError
from tiltyard_artifacts.hub import Snapshot
from tiltyard_quantizer.preflight.model_info import Inspect, ModelInfo, cached_model_info
from tiltyard_quantizer.source.lora import MergePlan, find_alphas, plan_merge
from tiltyard_quantizer.source.repository import Source
from tiltyard_quantizer.tensor_files.headers import Header, fetch_header, of_text_model, read_header


@dataclass(frozen=True)
class PreflightResult:
    """What the pipeline needs to know about a source that has passed preflight."""

    config: dict[str, Any]
    model_info: ModelInfo
    shards: dict[str, Header]
    """Each shard's header as it will be after any merge, with only the tensors that the model uses."""
    merge_plan: MergePlan | None

    @property
    def header(self) -> Header:
        return _join_headers(self.shards)


@dataclass
class Preflight:
    source: Source
    folder: Path
    """It holds the source's small files, and preflight writes the config into it."""
    inspect: Inspect
    cache_dir: Path

    async def check_without_weights(self) -> ModelInfo:
        """Check the config and the tokenizer alone. Pickled files have no header to read before their download."""
        with self.source.blaming_base():
            model_info = await self._inspect(self.source.config, None)
        if not self.source.adapter:
            _require_tokenizer_fits(model_info)
        return model_info

    async def check_with_headers(self, unpickled: dict[str, Path]) -> PreflightResult:
        """Check the tensors against the model. `unpickled` has the safetensors copy of each pickled file."""

        async def header_of(snapshot: Snapshot, name: str) -> Header:
            if name in unpickled:
                return read_header(unpickled[name])
            return await fetch_header(snapshot.read_range, name, snapshot.files[name].size)

        config = self.source.config
        with self.source.blaming_base():
            shards = {name: await header_of(self.source.base, name) for name in self.source.shards}
        merge_plan = None
        if adapter := self.source.adapter:
            adapter_header = await header_of(adapter.snapshot, adapter.weight_file)
            # The patterns come first, since their refusal need not wait for torch.
            alphas = await anyio.to_thread.run_sync(find_alphas, adapter.config, adapter_header, abandon_on_cancel=True)
            with self.source.blaming_base():
                base_info = await self._inspect(config, _join_headers(shards))
            shards = _as_named_by(base_info, shards)
            base_header = _join_headers(shards)
            merge_plan = await anyio.to_thread.run_sync(
                plan_merge, adapter.config, alphas, adapter_header, base_header, base_info
            )
            shards = {name: merge_plan.merged_header(header) for name, header in shards.items()}
            config = _merged_config(config, merge_plan, base_info)
        model_info = await self._inspect(config, _join_headers(shards))
        _require_tokenizer_fits(model_info)
        if model_info.text_config:
            config = _without_other_modalities(config, model_info.text_config)
        # vLLM goes by this entry, in which some trainers leave their wrapper's name.
        config = config | {"architectures": [model_info.architecture]}
        used_shards = _drop_unused_tensors(_as_named_by(model_info, shards), model_info)
        return PreflightResult(config, model_info, used_shards, merge_plan)

    async def _inspect(self, config: dict[str, Any], header: Header | None) -> ModelInfo:
        (self.folder / "config.json").write_text(json.dumps(config, indent=2))
        return await cached_model_info(self.cache_dir, self.inspect, self.folder, header)


def _join_headers(shards: dict[str, Header]) -> Header:
    return {name: info for header in shards.values() for name, info in header.items()}


def _as_named_by(model_info: ModelInfo, shards: dict[str, Header]) -> dict[str, Header]:
    if not model_info.renames_text_model:
        return shards
    return {name: of_text_model(header) for name, header in shards.items()}


def _drop_unused_tensors(shards: dict[str, Header], model_info: ModelInfo) -> dict[str, Header]:
    """Keep the tensors that the model uses. A tensor that several shards hold is taken from the last."""
    shard_of = {name: shard for shard, header in shards.items() for name in header if name in model_info.tensors}
    return {
        shard: {name: info for name, info in header.items() if shard_of.get(name) == shard}
        for shard, header in shards.items()
    }


def _without_other_modalities(config: dict[str, Any], text_config: dict[str, Any]) -> dict[str, Any]:
    """Their tensors are dropped, and vLLM would build whatever the config names."""
    shared = ("dtype", "torch_dtype", "bos_token_id", "eos_token_id", "pad_token_id")
    stated = (config.get("text_config") or {}, config)
    return text_config | {name: part[name] for part in stated for name in shared if part.get(name) is not None}


def _merged_config(config: dict[str, Any], plan: MergePlan, base: ModelInfo) -> dict[str, Any]:
    """Follow the merge: it may untie the head, and an adapter that added tokens brings a longer embedding table."""
    changes: dict[str, Any] = {}
    if plan.unties_embeddings:
        changes["tie_word_embeddings"] = False
    embedding = base.stored_names.get(base.embedding, base.embedding)
    if embedding in plan.updates:
        changes["vocab_size"] = plan.updates[embedding].shape[0]
    merged = config | changes
    if config.get("text_config"):
        merged["text_config"] = config["text_config"] | changes
    return merged


def _require_tokenizer_fits(model_info: ModelInfo) -> None:
    if model_info.tokenizer_size > model_info.embedding_rows:
        raise PermanentError(
            f"The tokenizer has {model_info.tokenizer_size:,} tokens, but the embedding table has only "
            f"{model_info.embedding_rows:,} rows. Call resize_token_embeddings, and save the embeddings with the model."
        )
