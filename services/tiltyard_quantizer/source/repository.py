"""What is to be quantized: a whole model, or a LoRA adapter and its base. Cheap refusals are made here."""

import codecs
import hashlib
import json
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tiltyard.errors import PermanentError
from tiltyard.keys import Access
from tiltyard.submissions import ModelSubmission, Profile, is_folder
from tiltyard.validation import validate
from tiltyard_auth.repository_access import require_readable
from tiltyard_hub import Snapshot, open_snapshot
from tiltyard_hub.model_files import MODEL_FILES, has_weights, require_size, small_files, weight_files
from tiltyard_quantizer.preflight.model_info import FORMAT_VERSION
from tiltyard_quantizer.source.lora import Adapter, require_mergeable
from tiltyard_settings import Settings

_ADAPTER_WEIGHTS = ("adapter_model.safetensors", "adapter_model.bin")
_NO_FLOAT16 = {"gemma2", "gemma3", "gemma3_text", "glm4"}


@dataclass(frozen=True)
class Source:
    base: Snapshot
    shards: list[str]
    config: dict[str, Any]
    small: dict[str, Snapshot]
    """The tokenizer and other small files, each with the snapshot that supplies it."""
    adapter: Adapter | None = None

    @property
    def submitted(self) -> Snapshot:
        return self.adapter.snapshot if self.adapter else self.base

    @property
    def large(self) -> list[tuple[Snapshot, str]]:
        """In the order in which they are needed."""
        adapter = [(self.adapter.snapshot, self.adapter.weights)] if self.adapter else []
        return adapter + [(self.base, name) for name in self.shards]

    def describe(self) -> str:
        names = [s.repo + (f" at commit {s.commit[:7]}" if s.commit else "") for s in (self.submitted, self.base)]
        return f"{names[0]}, a LoRA adapter to merge into {names[1]}" if self.adapter else names[0]

    async def key(self, profile: Profile) -> str:
        """The same content gives the same key, whatever its repository, commit or folder."""
        files = [*self.large, *((snapshot, name) for name, snapshot in sorted(self.small.items()))]
        digests = [(name, await snapshot.sha256(name)) for snapshot, name in files]
        content = json.dumps([self.config, self.adapter and self.adapter.config, digests], sort_keys=True)
        return f"{hashlib.sha256(content.encode()).hexdigest()[:32]}-{profile}-f{FORMAT_VERSION}"

    async def copy_small_files(self, folder: Path) -> None:
        """transformers chokes on the byte order mark that some editors add."""
        for name, snapshot in self.small.items():
            if name.endswith("config.json"):
                (folder / name).write_text(json.dumps(await snapshot.read_json(name), indent=2))
            else:
                (folder / name).write_bytes((await snapshot.fetch(name)).read_bytes().removeprefix(codecs.BOM_UTF8))


@asynccontextmanager
async def open_source(
    repo: str, revision: str | None, base_commit: str | None, settings: Settings, access: Access | None = None
) -> AsyncIterator[Source]:
    """Its downloads stay in the cache while the block runs."""
    require_readable(repo, access, settings)
    async with AsyncExitStack() as stack:
        base = await stack.enter_async_context(open_snapshot(repo, revision, settings))
        adapter = None
        if "adapter_config.json" in base.files and not has_weights(base):
            adapter = await _adapter_in(base)
            name, named_revision = _base_of(adapter)
            try:
                require_readable(name, access, settings)
                base = await stack.enter_async_context(open_snapshot(name, base_commit or named_revision, settings))
            except PermanentError as error:
                raise PermanentError(
                    f"The base model that adapter_config.json names is out of reach. {error}"
                ) from error
        shards, config = await weight_files(base), await _config_of(base, adapter)
        source = Source(base, shards, config, _small_files(base, adapter), adapter)
        require_size(repo, sum(snapshot.files[name].size for snapshot, name in source.large), settings)
        yield source


async def _adapter_in(snapshot: Snapshot) -> Adapter:
    require_mergeable(config := await snapshot.read_json("adapter_config.json"))
    if (weights := next((name for name in _ADAPTER_WEIGHTS if name in snapshot.files), None)) is None:
        raise PermanentError(f"{snapshot.repo} has adapter_config.json, but no {_ADAPTER_WEIGHTS[0]}. Upload it.")
    return Adapter(snapshot, weights, config)


def _base_of(adapter: Adapter) -> tuple[str, str | None]:
    named = {"model_repo": adapter.config.get("base_model_name_or_path"), "revision": adapter.config.get("revision")}
    try:
        base = validate(ModelSubmission, named)
    except PermanentError:
        base = None
    # A repository on the hub must not make the server read its own disk.
    if base is None or (is_folder(base.model_repo) and not is_folder(adapter.snapshot.repo)):
        raise PermanentError(
            f"The adapter's base model is {named['model_repo']!r}. "
            "Set base_model_name_or_path in adapter_config.json to a hub repository."
        )
    return base.model_repo, base.revision


async def _config_of(snapshot: Snapshot, adapter: Adapter | None) -> dict[str, Any]:
    if "config.json" not in snapshot.files:
        raise PermanentError(f"{snapshot.repo} has no config.json. Submit what transformers' save_pretrained writes.")
    config = await snapshot.read_json("config.json")
    if config.get("quantization_config") or config.get("quantization"):
        fix = (
            "Name its 16-bit weights in the adapter's base_model_name_or_path"
            if adapter
            else "Submit its 16-bit weights"
        )
        raise PermanentError(f"{snapshot.repo} is already quantized. {fix}.")
    if config.get("model_type") in _NO_FLOAT16:  # They overflow in it, and vLLM goes by this field.
        config |= {name: "bfloat16" for name in ("dtype", "torch_dtype") if config.get(name) == "float16"}
    return dict(_portable(config))


def _portable(value: Any) -> Any:
    """Without what tied the model to its trainer's machine, or could make transformers fetch and run a kernel."""
    if not isinstance(value, dict):
        return value
    dropped = ("_implementation", "_name_or_path", "transformers_weights", "quantization_config")
    return {name: _portable(part) for name, part in value.items() if not any(word in name for word in dropped)}


def _small_files(base: Snapshot, adapter: Adapter | None) -> dict[str, Snapshot]:
    """An adapter's tokenizer replaces the base's as a whole, since a mix of their files would match neither."""
    own = dict.fromkeys(small_files(adapter.snapshot), adapter.snapshot) if adapter else {}
    has_vocabulary = any(name in own for name in ("tokenizer.json", "tokenizer.model", "vocab.json"))
    inherited = [name for name in small_files(base) if name in MODEL_FILES or not has_vocabulary]
    return {
        name: snapshot for name, snapshot in (dict.fromkeys(inherited, base) | own).items() if name != "config.json"
    }
