"""What is to be quantized: a whole model, or a LoRA adapter and its base. Cheap refusals are made here."""

import asyncio
import codecs
import hashlib
import json
import re
from collections.abc import AsyncIterator
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    AsyncExitStack,
    asynccontextmanager,
    nullcontext,
)
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

from tiltyard.errors import PermanentError, some_of
from tiltyard.file_names import (
    ADAPTER_CONFIG,
    ADAPTER_WEIGHT_FILES,
    CONFIG_FILES,
    is_weight_file,
    require_model_or_adapter,
    weights_entry,
)
from tiltyard.keys import Access
from tiltyard.submissions import ModelSubmission, Profile, is_folder
from tiltyard.validation import validate
from tiltyard_artifacts import Artifacts
from tiltyard_artifacts.hub import Snapshot
from tiltyard_artifacts.hub.model_files import require_size, small_files, weight_files
from tiltyard_modeling.errors import TokenizerFailed
from tiltyard_process.failures import blamed_on
from tiltyard_process.settings import Settings
from tiltyard_quantizer.source.access import open_readable
from tiltyard_quantizer.source.adapter_options import require_known_options, require_unchanged_base
from tiltyard_quantizer.source.chat_template import NO_TEMPLATE, TEMPLATE_FILE, ChatTemplate, find_chat_template
from tiltyard_quantizer.source.config import read_model_config
from tiltyard_quantizer.source.lora import Adapter
from tiltyard_quantizer.source.upload import UploadSnapshot, open_upload

VOCABULARY_FILES = ("tokenizer.json", "tokenizer.model", "vocab.json")
_TRAINER_STATE = re.compile("training_args|optimizer|scheduler|scaler|rng_state")


class SourceFile(NamedTuple):
    """A file, with the snapshot that supplies it: the base's or the adapter's."""

    snapshot: Snapshot
    name: str

    @property
    def size(self) -> int:
        return self.snapshot.files[self.name].size

    def missing_bytes(self) -> int:
        return self.snapshot.missing_bytes(self.name)

    async def fetch(self) -> Path:
        return await self.snapshot.fetch(self.name)


@dataclass(frozen=True)
class Source:
    """The files of a submission, at pinned commits. `base` is the model itself when there is no adapter."""

    base: Snapshot
    shards: list[str]
    config: dict[str, Any]
    small_files: dict[str, Snapshot]
    """The tokenizer and other small files, each with the snapshot that supplies it."""
    adapter: Adapter | None = None
    chat_template: ChatTemplate = NO_TEMPLATE
    without_adapter: "Source | None" = None
    """With an adapter, the source of its base alone."""
    config_notices: tuple[str, ...] = ()

    @property
    def submitted(self) -> Snapshot:
        return self.adapter.snapshot if self.adapter else self.base

    @property
    def weight_files(self) -> list[SourceFile]:
        """The files come in the order in which they are needed."""
        shards = [SourceFile(self.base, name) for name in self.shards]
        if self.adapter:
            return [SourceFile(self.adapter.snapshot, self.adapter.weight_file), *shards]
        return shards

    def describe(self) -> str:
        base = _describe_snapshot(self.base)
        if self.adapter:
            return f"{_describe_snapshot(self.adapter.snapshot)}, a LoRA adapter for {base}"
        return base

    def notices(self) -> list[str]:
        """What its submitter may not expect: a corrected config, a file that is not read, a template from elsewhere."""
        notices = list(self.config_notices)
        used = {file.name for file in self.weight_files if file.snapshot is self.submitted}
        weights = [name for name in self.submitted.files if is_weight_file(name) and not _TRAINER_STATE.search(name)]
        if ignored := [name for name in weights if name not in used]:
            notices.append(f"Its weights are read from {some_of(sorted(used))}, and not from {some_of(ignored)}.")
        if self.chat_template.to_write:
            notices.append(self.chat_template.describe())
        return notices

    def blaming_base(self) -> AbstractContextManager[None]:
        if self.adapter is None:
            return nullcontext()
        has_own_tokenizer = any(snapshot is not self.base for snapshot in self.small_files.values())
        return blamed_on(_describe_base(self.base.repo), unless=(TokenizerFailed,) if has_own_tokenizer else ())

    def require_unchanged_base(self) -> None:
        """This refusal comes after opening, so that a redeploy can first tell whether it is about what was rated."""
        if self.adapter:
            require_unchanged_base(self.adapter.config)

    @property
    def can_change(self) -> bool:
        """A commit and an upload always hold the same files, and a folder need not."""
        return not all(one.commit or isinstance(one, UploadSnapshot) for one in (self.base, self.submitted))

    async def key(self, profile: Profile | Literal["lora"]) -> str:
        """Name the artifact. The same content gives the same key, whatever its repository, commit or folder."""
        return f"{await self.digest()}-{profile}-f{_format_version(self.config)}"

    async def digest(self) -> str:
        files = self.weight_files + [SourceFile(self.small_files[name], name) for name in sorted(self.small_files)]
        digests = [(file.name, await file.snapshot.sha256(file.name)) for file in files]
        adapter_config = self.adapter.config if self.adapter else None
        if template := self.chat_template.to_write:
            digests.append((TEMPLATE_FILE, template))
        content = json.dumps([self.config, adapter_config, digests], sort_keys=True)
        return hashlib.sha256(content.encode()).hexdigest()[:32]

    async def copy_small_files(self, folder: Path) -> None:
        """Copy them without the byte order mark that some editors add, on which transformers fails."""
        for name, snapshot in self.small_files.items():
            if name.endswith("config.json"):
                content = (await asyncio.to_thread(json.dumps, await snapshot.read_json(name), indent=2)).encode()
            else:
                content = await asyncio.to_thread((await snapshot.fetch(name)).read_bytes)
            await asyncio.to_thread((folder / name).write_bytes, content.removeprefix(codecs.BOM_UTF8))
        if template := self.chat_template.to_write:
            (folder / TEMPLATE_FILE).write_text(template, "utf-8")


def _describe_base(repo: str) -> str:
    return f"The adapter's base model {repo} (base_model_name_or_path)"


def _format_version(config: dict[str, Any]) -> int:
    """Part of an artifact's key, which rises whenever the same source and profile would give other bytes.

    Format 2 differs only in the config of a multimodal model or a mixture of experts, so the others keep their keys.
    """
    return 2 if "text_config" in config or any("expert" in name for name in config) else 1


def _describe_snapshot(snapshot: Snapshot) -> str:
    return f"{snapshot.repo} at commit {snapshot.commit[:7]}" if snapshot.commit else snapshot.repo


def open_submission(
    submission: ModelSubmission,
    revision: str | None,
    base_commit: str | None,
    settings: Settings,
    access: Access | None,
    artifacts: Artifacts,
) -> AbstractAsyncContextManager[Source]:
    """Open a submission's upload if it has one, and otherwise its repository."""
    upload = open_upload(submission.upload, submission.model_repo, artifacts, settings) if submission.upload else None
    return open_source(submission.model_repo, revision, base_commit, settings, access, upload)


@asynccontextmanager
async def open_source(
    repo: str,
    revision: str | None,
    base_commit: str | None,
    settings: Settings,
    access: Access | None = None,
    upload: AbstractAsyncContextManager[Snapshot] | None = None,
) -> AsyncIterator[Source]:
    """Open a repository, and its base if it is an adapter. Their downloads stay in the cache while the block runs."""
    async with AsyncExitStack() as stack:
        own = await stack.enter_async_context(upload or open_readable(repo, revision, settings, access))
        if ADAPTER_CONFIG in own.files and not weights_entry(own.files):
            adapter = await _read_adapter(own)
            base_repo, base_revision = _base_model_of(adapter)
            with blamed_on(_describe_base(base_repo)):
                base_revision = base_commit or base_revision
                base = await stack.enter_async_context(open_readable(base_repo, base_revision, settings, access))
                source = await _read_model(base)
            source = await _with_adapter(source, adapter)
        else:
            source = await _read_model(own)
        require_size(source.submitted.repo, sum(file.size for file in source.weight_files), settings)
        yield source


async def _read_model(snapshot: Snapshot) -> Source:
    require_model_or_adapter(snapshot.repo, snapshot.files)
    shards = await weight_files(snapshot)
    config, notices = await read_model_config(snapshot, shards)
    files = _choose_small_files(snapshot, None)
    template = await find_chat_template(files, snapshot, None)
    return Source(snapshot, shards, config, files, chat_template=template, config_notices=notices)


async def _with_adapter(base: Source, adapter: Adapter) -> Source:
    files = _choose_small_files(base.base, adapter)
    template = await find_chat_template(files, adapter.snapshot, base.base)
    return replace(base, small_files=files, adapter=adapter, chat_template=template, without_adapter=base)


async def _read_adapter(snapshot: Snapshot) -> Adapter:
    config = await snapshot.read_json(ADAPTER_CONFIG)
    require_known_options(config)
    for name in ADAPTER_WEIGHT_FILES:
        if name in snapshot.files:
            return Adapter(snapshot, name, config)
    raise PermanentError(f"{snapshot.repo} has adapter_config.json, but no {ADAPTER_WEIGHT_FILES[0]}. Upload it.")


def _base_model_of(adapter: Adapter) -> tuple[str, str | None]:
    """Check the base that an adapter names as a submission is checked, and return its repository and revision."""
    repo = adapter.config.get("base_model_name_or_path")
    try:
        base = validate(ModelSubmission, {"model_repo": repo, "revision": adapter.config.get("revision")})
    except PermanentError:
        base = None
    # A repository on the hub must not make the server read its own disk. A folder or an upload may, within `access`.
    if base is None or (is_folder(base.model_repo) and not is_folder(adapter.snapshot.repo)):
        raise PermanentError(
            f"The adapter's base model is {repo!r}. "
            "Set base_model_name_or_path in adapter_config.json to a hub repository."
        )
    return base.model_repo, base.revision


def _choose_small_files(base: Snapshot, adapter: Adapter | None) -> dict[str, Snapshot]:
    """An adapter's tokenizer replaces the base's as a whole, since a mix of their files would match neither."""
    from_adapter = dict.fromkeys(small_files(adapter.snapshot), adapter.snapshot) if adapter else {}
    adapter_has_vocabulary = any(name in from_adapter for name in VOCABULARY_FILES)
    from_base = {name: base for name in small_files(base) if name in CONFIG_FILES or not adapter_has_vocabulary}
    files = from_base | from_adapter
    files.pop("config.json", None)
    return files
