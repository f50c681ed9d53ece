"""From a source to a quantized folder. The folder takes its name only when it is whole."""

import asyncio
import json
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tiltyard.records import Damage
from tiltyard.submissions import Profile
from tiltyard_artifacts.staging import partial_folder_of, remove_folder
from tiltyard_process.rpc_client import LazyRemoteObject, UnimportedClass
from tiltyard_quantizer.preflight.checks import Findings, Preflight
from tiltyard_quantizer.preflight.resources import make_room, require_fit
from tiltyard_quantizer.quantize.schemes import Scheme, choose_scheme, quantization_config
from tiltyard_quantizer.report import REPORT_FILE, Report, describe, describe_damage, require_tolerable
from tiltyard_quantizer.source.downloads import Arrivals, Say
from tiltyard_quantizer.source.repository import Source
from tiltyard_quantizer.tensor_files.headers import read_header
from tiltyard_settings import Settings
from tiltyard_tasks import cancel_and_wait

if TYPE_CHECKING:
    from tiltyard_quantizer.quantize.shard_writer import ShardWriter
    from tiltyard_quantizer.torch_worker import TorchWorker
else:
    ShardWriter = UnimportedClass("tiltyard_quantizer.quantize.shard_writer", "ShardWriter")
    TorchWorker = UnimportedClass("tiltyard_quantizer.torch_worker", "TorchWorker")

PATIENCE = 10.0
"""Seconds of waiting for a turn before the log says so."""


@dataclass
class Pipeline:
    source: Source
    profile: Profile
    settings: Settings
    say: Say
    turn: AbstractAsyncContextManager[Any] = field(default_factory=nullcontext)
    check_damage: bool = True
    will_serve: bool = False

    async def build(self, out: Path) -> Report:
        self._draft = partial_folder_of(out)
        self._scratch = self._draft / "scratch"
        self._unpickled: dict[str, Path] = {}
        self._arrivals = Arrivals(self.source.large, self.say)
        self._torch_worker = LazyRemoteObject(TorchWorker)
        self._writer = LazyRemoteObject(ShardWriter, self.settings.device)
        await remove_folder(self._draft)
        self._scratch.mkdir(parents=True)
        try:
            async with self._arrivals, self._torch_worker, self._writer:
                report = await self._build()
            await remove_folder(self._scratch)
            self._draft.replace(out)
            return report
        finally:
            await remove_folder(self._draft)

    async def _build(self) -> Report:
        findings = await self._preflight()
        anatomy = findings.anatomy
        scheme = choose_scheme(self.profile, anatomy, findings.header)
        size = sum(e.size for name, entry in findings.header.items() for e in scheme.stored_as(name, entry).values())
        merged = sum(entry.size for entry in findings.header.values()) if findings.merge else 0
        self._require_room(anatomy.num_parameters, size + merged)
        for remark in describe(scheme, findings):
            await self.say(remark)
        await self._arrivals.start()
        compare = self.check_damage and bool(scheme.matrices)
        if not (compare or findings.merge):
            await self._torch_worker.close()  # It holds more memory than all the rest.

        # A file that looks like a model has a config, so a killed build must have none.
        (self._draft / "config.json").replace(self._scratch / "config.json")
        written = await self._write_shards(findings, scheme)
        damage = await self._compare(written, scheme) if compare else None
        report = Report(
            architecture=anatomy.architecture,
            num_parameters=anatomy.num_parameters,
            profile=self.profile,
            size_bytes=size,
            damage=damage,
        )
        require_tolerable(report, self.settings)
        quantization = (
            {"quantization_config": quantization_config(scheme, anatomy, findings.header)} if scheme.matrices else {}
        )
        (self._draft / REPORT_FILE).write_text(report.model_dump_json(indent=2))
        (self._draft / "config.json").write_text(json.dumps(findings.config | quantization, indent=2))
        return report

    async def _preflight(self) -> Findings:
        await self.source.copy_small_files(self._draft)
        preflight = Preflight(self.source, self._draft, self._torch_worker, self.settings.cache_dir)
        if pickled := [(snapshot, name) for snapshot, name in self.source.large if not name.endswith(".safetensors")]:
            anatomy = await preflight.without_weights()
            self._require_room(anatomy.num_parameters, sum(snapshot.files[name].size for snapshot, name in pickled))
            for snapshot, name in pickled:
                # An adapter comes alone, since its base has not been checked yet.
                path = await (self._arrivals.path_of(name) if snapshot is self.source.base else snapshot.fetch(name))
                self._unpickled[name] = self._scratch / f"{name}.safetensors"
                async with self._my_turn():
                    await self._torch_worker.call(TorchWorker.unpickle, path, self._unpickled[name])
        return await preflight.with_headers(self._unpickled)

    def _require_room(self, num_parameters: int, to_write: int) -> None:
        if self.will_serve:
            require_fit(num_parameters, self.settings, self.profile)
        make_room(self.source, self._draft, to_write, self.settings)

    async def _write_shards(self, findings: Findings, scheme: Scheme) -> dict[Path, Path]:
        """Returns the quantized file of each original."""
        shards = {name: header for name, header in findings.shards.items() if header}
        written: dict[Path, Path] = {}
        for number, (name, header) in enumerate(shards.items(), 1):
            path = await self._plain_file(name)
            if findings.merge and self.source.adapter:
                base, adapter, path = (
                    path,
                    await self._plain_file(self.source.adapter.weights),
                    self._scratch / f"merged-{number}",
                )
                async with self._my_turn():
                    await self._torch_worker.call(TorchWorker.merge_shard, base, adapter, findings.merge, path)
            written[path] = self._draft / (
                f"model-{number:05}-of-{len(shards):05}.safetensors" if len(shards) > 1 else "model.safetensors"
            )
            wanted = {tensor: entry for tensor, entry in read_header(path).items() if tensor in header}
            await self._writer.start()
            async with self._my_turn():
                await self._writer.call(ShardWriter.write, path, wanted, scheme, written[path])
            if len(shards) > 1 and number * 10 // len(shards) > (number - 1) * 10 // len(shards):
                await self.say(f"Wrote shard {number} of {len(shards)}.")
        await self._writer.close()
        if len(shards) > 1:
            _write_index(self._draft, list(written.values()))
        return written

    async def _plain_file(self, name: str) -> Path:
        return self._unpickled.get(name) or await self._arrivals.path_of(name)

    async def _compare(self, written: dict[Path, Path], scheme: Scheme) -> Damage | None:
        await self.say("Comparing it with the original, a layer at a time.")
        await self._torch_worker.start()
        folders = (self._scratch, self._draft)
        async with self._my_turn():
            result = await self._torch_worker.call(
                TorchWorker.measure_damage, *folders, written, scheme, self.settings.damage_texts
            )
        await self.say(
            describe_damage(result) if isinstance(result, Damage) else f"There is no damage report: {result}"
        )
        return result if isinstance(result, Damage) else None

    @asynccontextmanager
    async def _my_turn(self) -> AsyncIterator[None]:
        async def explain() -> None:
            await asyncio.sleep(PATIENCE)
            await self.say(
                "Waiting for its turn: another submission's stress check, scoring or quantizing has the machine."
            )

        explaining = asyncio.create_task(explain())
        try:
            async with self.turn:
                explaining.cancel()
                yield
        finally:
            await cancel_and_wait(explaining)


def _write_index(folder: Path, shards: list[Path]) -> None:
    headers = {path.name: read_header(path) for path in shards}
    total = sum(entry.size for header in headers.values() for entry in header.values())
    index = {
        "metadata": {"total_size": total},
        "weight_map": {t: name for name, header in headers.items() for t in header},
    }
    (folder / "model.safetensors.index.json").write_text(json.dumps(index, indent=2))
