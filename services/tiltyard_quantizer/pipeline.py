"""Turns a source into a quantized folder. The folder takes its name only when it is whole."""

import asyncio
import json
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, aclosing, asynccontextmanager, nullcontext
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tiltyard.states import Damage
from tiltyard.submissions import Profile
from tiltyard_artifacts.staging import partial_folder_of, remove_folder, remove_partial_folders
from tiltyard_process.progress import LogCallback
from tiltyard_process.rpc_client import RemoteObject, UnimportedClass
from tiltyard_process.settings import Settings
from tiltyard_process.tasks import cancel_and_wait
from tiltyard_quantizer.adapters.eligibility import brings_own_tokenizer, require_rank, unmerged_plan
from tiltyard_quantizer.adapters.writer import write_adapter
from tiltyard_quantizer.calibrate.text import CalibrationText
from tiltyard_quantizer.preflight.checks import Preflight, PreflightResult
from tiltyard_quantizer.preflight.model_info import ModelInfo
from tiltyard_quantizer.preflight.resources import ensure_disk_space, require_serving_memory
from tiltyard_quantizer.quantize import tied_head
from tiltyard_quantizer.quantize.model_files import ModelFiles
from tiltyard_quantizer.quantize.schemes import Scheme, choose_scheme, quantization_config
from tiltyard_quantizer.report import (
    REPORT_FILE,
    AdapterReport,
    Report,
    describe_damage,
    describe_omissions,
    describe_plan,
    require_damage_within_limit,
)
from tiltyard_quantizer.source.chat_template import TEMPLATE_FILE
from tiltyard_quantizer.source.downloads import Downloader
from tiltyard_quantizer.source.lora import MergePlan
from tiltyard_quantizer.source.repository import Source, SourceFile
from tiltyard_quantizer.tensor_files.headers import Header, read_header, total_size

if TYPE_CHECKING:
    from tiltyard_quantizer.quantize.shard_writer import ShardWriter
    from tiltyard_quantizer.torch_worker import TorchWorker
else:
    ShardWriter = UnimportedClass("tiltyard_quantizer.quantize.shard_writer", "ShardWriter")
    TorchWorker = UnimportedClass("tiltyard_quantizer.torch_worker", "TorchWorker")

WAIT_NOTICE_SECONDS = 10.0
"""After waiting this long for a turn, the pipeline logs what it is waiting for."""
MAX_PROGRESS_LINES = 10


@dataclass
class Pipeline:
    """One build of the folder `out`: preflight, download, merge, quantize, calibrate and measure the damage."""

    source: Source
    profile: Profile
    out: Path
    settings: Settings
    log: LogCallback
    _: KW_ONLY
    turn: AbstractAsyncContextManager[Any] = field(default_factory=nullcontext)
    calibration: CalibrationText | None = None
    check_damage: bool = True
    will_serve: bool = False

    def __post_init__(self) -> None:
        self._partial = partial_folder_of(self.out)
        self._scratch = self._partial / "scratch"
        self._unpickled: dict[str, Path] = {}
        self._downloader = Downloader(self.source.weight_files, self.log)
        self._torch_worker = RemoteObject(TorchWorker)
        self._shard_writer = RemoteObject(ShardWriter)

    async def run(self) -> Report:
        async with self._workspace():
            return await self._build()

    async def store_adapter(self) -> AdapterReport:
        """Builds the folder from the source's adapter alone, or raises MustMerge. The base's weights are not read."""
        assert self.source.adapter
        async with self._workspace():
            preflight = await self._run_preflight()
            plan = await unmerged_plan(self.source, preflight)
            await asyncio.to_thread(require_rank, plan.rank, self.source, self.settings)
            weights = self._unpickled.get(self.source.adapter.weight_file)
            if weights is None:
                file = self.source.weight_files[0]
                await asyncio.to_thread(ensure_disk_space, [file], self._partial, file.size, self.settings)
                weights = await file.fetch()
            if await brings_own_tokenizer(self.source):
                (self._partial / "config.json").write_text(json.dumps(preflight.config, indent=2))
            else:
                for name in (*self.source.small_files, "config.json", TEMPLATE_FILE):
                    (self._partial / name).unlink(missing_ok=True)
            return await asyncio.to_thread(write_adapter, plan, weights, self._partial)

    @asynccontextmanager
    async def _workspace(self) -> AsyncIterator[None]:
        self.source.require_unchanged_base()
        await remove_partial_folders(self.out)
        self._scratch.mkdir(parents=True)
        try:
            async with aclosing(self._downloader), self._torch_worker, self._shard_writer:
                yield
            await remove_folder(self._scratch)
            self._partial.replace(self.out)
        finally:
            await remove_folder(self._partial)

    async def _build(self) -> Report:
        preflight = await self._run_preflight()
        model_info = preflight.model_info
        scheme = choose_scheme(self.profile, model_info, preflight.header)
        output_size = total_size(scheme.output_header(preflight.header))
        merged_size = total_size(preflight.header) if preflight.merge_plan else 0
        await self._require_resources(model_info.num_parameters, output_size + merged_size)
        notices = list(describe_omissions(model_info))
        for line in (*notices, *describe_plan(scheme, preflight)):
            await self.log(line)
        await self._downloader.start()
        measures_damage = self.check_damage and bool(scheme.matrices)
        if not (measures_damage or preflight.merge_plan or self.calibration):
            await self._torch_worker.close()  # It holds more memory than all the rest.

        # A folder that looks like a model has a config, so a killed build must have none.
        (self._partial / "config.json").unlink()
        (self._scratch / "config.json").write_text(json.dumps(preflight.config))
        outputs = await self._write_shards(preflight, scheme)
        config = preflight.config
        if await asyncio.to_thread(tied_head.has_head_of_its_own, outputs.values(), model_info):
            config = tied_head.untied(config)
            notices.append(tied_head.NOTICE)
            await self.log(tied_head.NOTICE)
        files = ModelFiles(self._scratch, self._partial, outputs, model_info.renames_text_model)
        if self.calibration and scheme.matrices:
            notices += await self._calibrate(self.calibration, files, scheme, model_info)
        damage = await self._measure_damage(files, scheme) if measures_damage else None
        report = Report(
            architecture=model_info.architecture,
            num_parameters=model_info.num_parameters,
            profile=self.profile,
            size_bytes=output_size,
            damage=damage,
            calibrated=self.calibration is not None,
            notices=notices,
        )
        require_damage_within_limit(report, self.settings)
        self._write_report_and_config(report, config, preflight, scheme)
        return report

    async def _run_preflight(self) -> PreflightResult:
        await self.source.copy_small_files(self._partial)

        async def inspect(folder: Path, header: Header | None) -> ModelInfo:
            return await self._torch_worker.call(TorchWorker.inspect_model, folder, header)

        preflight = Preflight(self.source, self._partial, inspect, self.settings.cache_dir)
        if pickled := [file for file in self.source.weight_files if not file.name.endswith(".safetensors")]:
            model_info = await preflight.check_without_weights()
            await self._require_resources(model_info.num_parameters, sum(file.size for file in pickled))
            for file in pickled:
                await self._unpickle(file)
        return await preflight.check_with_headers(self._unpickled)

    async def _unpickle(self, file: SourceFile) -> None:
        if file.snapshot is self.source.base:
            path = await self._downloader.wait_for(file.name)
        else:
            path = await file.fetch()  # An adapter is fetched alone, since its base has not been checked yet.
        self._unpickled[file.name] = self._scratch / f"{file.name}.safetensors"
        async with self._take_turn():
            await self._torch_worker.call(TorchWorker.unpickle, path, self._unpickled[file.name])

    async def _require_resources(self, num_parameters: int, bytes_to_write: int) -> None:
        """Both checks block: one asks the GPU's driver, and the other evicts from the cache."""
        if self.will_serve:
            await asyncio.to_thread(require_serving_memory, num_parameters, self.settings, self.profile)
        files = self.source.weight_files
        await asyncio.to_thread(ensure_disk_space, files, self._partial, bytes_to_write, self.settings)

    async def _write_shards(self, preflight: PreflightResult, scheme: Scheme) -> dict[Path, Path]:
        """Quantize each shard as it arrives, and return the quantized file of each input file."""
        shards = {name: header for name, header in preflight.shards.items() if header}
        count = len(shards)
        outputs: dict[Path, Path] = {}
        for number, (name, header) in enumerate(shards.items(), 1):
            path = await self._safetensors_path(name)
            if preflight.merge_plan:
                path = await self._merge_adapter(path, preflight.merge_plan, number)
            outputs[path] = self._partial / _shard_name(number, count)
            # A merge moves tensors, so the offsets come from the file and not from preflight.
            stored = read_header(path, text_only=preflight.model_info.renames_text_model)
            await self._quantize_shard(path, {name: stored[name] for name in header}, scheme, outputs[path])
            if count > 1 and _is_progress_due(number - 1, number, count):
                await self.log(f"Wrote shard {number} of {count}.")
        await self._shard_writer.close()
        if count > 1:
            _write_index(self._partial, list(outputs.values()))
        return outputs

    async def _safetensors_path(self, name: str) -> Path:
        if name in self._unpickled:
            return self._unpickled[name]
        return await self._downloader.wait_for(name)

    async def _merge_adapter(self, shard: Path, plan: MergePlan, number: int) -> Path:
        assert self.source.adapter
        adapter = await self._safetensors_path(self.source.adapter.weight_file)
        merged = self._scratch / f"merged-{number}"
        async with self._take_turn():
            await self._torch_worker.call(TorchWorker.merge_shard, shard, adapter, plan, merged)
        return merged

    async def _quantize_shard(self, shard: Path, header: Header, scheme: Scheme, target: Path) -> None:
        await self._shard_writer.start()
        async with self._take_turn():
            await self._shard_writer.call(ShardWriter.write, shard, header, scheme, target)

    async def _calibrate(
        self, text: CalibrationText, files: ModelFiles, scheme: Scheme, model_info: ModelInfo
    ) -> list[str]:
        """Takes a turn for each layer, so that other submissions get theirs. Returns the lines for the report."""
        worker = self._torch_worker
        tokens = await worker.call(TorchWorker.start_calibration, files, scheme, model_info, text, self.settings.device)
        reading = f"{tokens:,} tokens of {text.describe()}"
        await self.log(f"Calibrating on {reading}, a layer at a time.")
        calibrated = 0
        while True:
            async with self._take_turn():
                progress = await worker.call(TorchWorker.calibrate_layer)
            if progress.finished:
                break
            if _is_progress_due(calibrated, progress.calibrated, progress.possible):
                await self.log(f"Calibrated {progress.calibrated} of {progress.possible} matrices.")
            calibrated = progress.calibrated
        lines = [f"{progress.calibrated} matrices were calibrated on {reading} ({progress.device})."]
        if shortfall := progress.describe_shortfall(len(scheme.matrices)):
            lines.append(shortfall)
        for line in lines:
            await self.log(line)
        return lines

    async def _measure_damage(self, files: ModelFiles, scheme: Scheme) -> Damage | None:
        await self.log("Comparing it with the original, a layer at a time.")
        await self._torch_worker.start()
        async with self._take_turn():
            result = await self._torch_worker.call(
                TorchWorker.measure_damage, files, scheme, self.settings.damage_texts
            )
        if not isinstance(result, Damage):
            await self.log(f"There is no damage report: {result}")
            return None
        await self.log(describe_damage(result))
        return result

    def _write_report_and_config(
        self, report: Report, config: dict[str, Any], preflight: PreflightResult, scheme: Scheme
    ) -> None:
        config = dict(config)
        if scheme.matrices:
            config["quantization_config"] = quantization_config(scheme, preflight.model_info, preflight.header)
        (self._partial / REPORT_FILE).write_text(report.model_dump_json(indent=2, exclude_defaults=True))
        (self._partial / "config.json").write_text(json.dumps(config, indent=2))

    @asynccontextmanager
    async def _take_turn(self) -> AsyncIterator[None]:
        async def log_long_wait() -> None:
            await asyncio.sleep(WAIT_NOTICE_SECONDS)
            await self.log(
                "Waiting for its turn: another submission's stress check, scoring or quantizing has the machine."
            )

        notice = asyncio.create_task(log_long_wait())
        try:
            async with self.turn:
                notice.cancel()
                yield
        finally:
            await cancel_and_wait(notice)


def _shard_name(number: int, count: int) -> str:
    return f"model-{number:05}-of-{count:05}.safetensors" if count > 1 else "model.safetensors"


def _is_progress_due(before: int, done: int, count: int) -> bool:
    """A line is logged for each further tenth of the work."""
    return done * MAX_PROGRESS_LINES // count > before * MAX_PROGRESS_LINES // count


def _write_index(folder: Path, shards: list[Path]) -> None:
    headers = {path.name: read_header(path) for path in shards}
    index = {
        "metadata": {"total_size": sum(map(total_size, headers.values()))},
        "weight_map": {tensor: shard for shard, header in headers.items() for tensor in header},
    }
    (folder / "model.safetensors.index.json").write_text(json.dumps(index, indent=2))
