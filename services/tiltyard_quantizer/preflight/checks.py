"""Learns all that can be known before the weights arrive, and refuses what would fail."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tiltyard.errors import PermanentError
from tiltyard_hub import Snapshot
from tiltyard_process.rpc_client import LazyRemoteObject, UnimportedClass
from tiltyard_quantizer.preflight.model_info import Anatomy, cached
from tiltyard_quantizer.source.lora import Merge
from tiltyard_quantizer.source.repository import Source
from tiltyard_quantizer.tensor_files.headers import Header, fetch_header, read_header

if TYPE_CHECKING:
    from tiltyard_quantizer.torch_worker import TorchWorker
else:
    TorchWorker = UnimportedClass("tiltyard_quantizer.torch_worker", "TorchWorker")


@dataclass(frozen=True)
class Findings:
    config: dict[str, Any]
    anatomy: Anatomy
    shards: dict[str, Header]
    """As they will be after any merge, with only the tensors that the model uses."""
    merge: Merge | None

    @property
    def header(self) -> Header:
        return _joined(self.shards)


@dataclass
class Preflight:
    source: Source
    folder: Path
    """It has the small files, and gets the config."""
    torch_worker: LazyRemoteObject[TorchWorker]
    cache: Path

    async def without_weights(self) -> Anatomy:
        """For pickled files, which have no header to read from afar."""
        anatomy = await self._inspect(self.source.config, None)
        if not self.source.adapter:
            _require_tokenizer_fits(anatomy)
        return anatomy

    async def with_headers(self, unpickled: dict[str, Path]) -> Findings:
        async def header_of(snapshot: Snapshot, name: str) -> Header:
            return read_header(unpickled[name]) if name in unpickled else await fetch_header(snapshot, name)

        source, config, merge = self.source, self.source.config, None
        shards = {name: await header_of(source.base, name) for name in source.shards}
        anatomy = await self._inspect(config, _joined(shards))
        if adapter := source.adapter:
            pieces = await header_of(adapter.snapshot, adapter.weights)
            merge = await self.torch_worker.call(
                TorchWorker.plan_merge, adapter.config, pieces, _joined(shards), anatomy
            )
            shards = {name: merge.applied_to(header) for name, header in shards.items()}
            config = _after_merge(config, merge, anatomy)
            anatomy = await self._inspect(config, _joined(shards))
        _require_tokenizer_fits(anatomy)
        home = {tensor: name for name, header in shards.items() for tensor in header if tensor in anatomy.parts}
        used = {name: {t: e for t, e in header.items() if home.get(t) == name} for name, header in shards.items()}
        return Findings(config, anatomy, used, merge)

    async def _inspect(self, config: dict[str, Any], header: Header | None) -> Anatomy:
        (self.folder / "config.json").write_text(json.dumps(config, indent=2))
        return await cached(
            self.cache, self.folder, header, lambda: self.torch_worker.call(TorchWorker.inspect, self.folder, header)
        )


def _joined(shards: dict[str, Header]) -> Header:
    return {name: entry for header in shards.values() for name, entry in header.items()}


def _after_merge(config: dict[str, Any], merge: Merge, base: Anatomy) -> dict[str, Any]:
    """An adapter that added tokens brings a longer embedding table."""
    changes: dict[str, Any] = {"tie_word_embeddings": False} if merge.unties else {}
    embedding = next((name for name, part in base.parts.items() if part.parameter == base.embedding), base.embedding)
    if embedding in merge.shapes:
        changes["vocab_size"] = merge.shapes[embedding][0]
    return config | changes | ({"text_config": config["text_config"] | changes} if config.get("text_config") else {})


def _require_tokenizer_fits(anatomy: Anatomy) -> None:
    if anatomy.tokenizer_size > anatomy.embedding_rows:
        raise PermanentError(
            f"The tokenizer has {anatomy.tokenizer_size:,} tokens, but the embedding table has only "
            f"{anatomy.embedding_rows:,} rows. Call resize_token_embeddings, and save the embeddings with the model."
        )
