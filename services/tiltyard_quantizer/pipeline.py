"""From a repository to a quantized folder, one shard at a time."""

import shutil
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path

from tiltyard.errors import PermanentError
from tiltyard_hub import Snapshot
from tiltyard_hub.choosing import small_files, weight_files
from tiltyard_process.remote import start_remote
from tiltyard_service.context import Turns


@dataclass(frozen=True)
class Built:
    architecture: str
    num_parameters: int


async def build(source: Snapshot, out: Path, say: Callable[[str], Awaitable[None]], turn: Turns) -> Built:
    shards = await weight_files(source)
    if "config.json" not in source.files:
        raise PermanentError(f"{source.repo} has no config.json. Submit what transformers' save_pretrained writes.")
    out.mkdir(parents=True)
    for name in small_files(source):
        shutil.copyfile(await source.fetch(name), out / name)
    async with start_remote("tiltyard_quantizer.converter:Converter", out) as converter:
        for name in shards:
            if not (source.folder / name).exists():
                await say(f"Downloading {name} ({source.files[name].size / 1e6:,.0f} MB).")
            path = await source.fetch(name)
            async with turn:
                await converter.call("convert", path)
        built = Built(*await converter.call("finish"))
    await say(f"Quantized {built.architecture} ({built.num_parameters:,} parameters) to 8 bits.")
    return built
