"""Version 0.1.0 stored a config as it found it, even if that tied a head that had been trained apart."""

import pytest
import transformers

from tests.support import tiny
from tests.support.quantizer import WEIGHTS, edit_config, edit_tensors
from tiltyard.errors import TransientError
from tiltyard_artifacts import open_artifacts
from tiltyard_service import Context
from tiltyard_upgrade.start import upgrade
from tiltyard_upgrade.tied_heads import untie_heads


@pytest.fixture(params=["folder", "s3"])
def settings(request, settings):
    url = request.getfixturevalue("s3_url") if request.param == "s3" else None
    return settings.model_copy(update={"artifact_url": url})


@pytest.fixture
async def artifacts(settings):
    async with open_artifacts(settings) as store:
        yield store


@pytest.fixture
def store_tied(artifacts, tmp_path):
    async def store(key, edit=None, **saving):
        folder = tiny.save(tmp_path / key, **saving)
        edit_config(tie_word_embeddings=True)(folder)
        if edit:
            edit_tensors(edit)(folder)
        return await artifacts.store(key, folder)

    return store


async def is_tied(key, artifacts, tmp_path):
    """Fetching verifies the checksums."""
    folder = await artifacts.fetch(key, tmp_path / f"fetched-{key}")
    return transformers.AutoConfig.from_pretrained(folder).tie_word_embeddings


async def test_only_a_head_of_its_own_is_untied(artifacts, store_tied, tmp_path):
    def store_twice(state):
        state["lm_head.weight"] = state["model.embed_tokens.weight"].clone()

    apart = await store_tied("apart-f1", max_shard_size="100KB")
    sound = {
        "apart-reward": await store_tied("apart-reward"),
        "twice-f1": await store_tied("twice-f1", store_twice),
        "once-f1": await store_tied("once-f1", lambda state: state.pop("lm_head.weight")),
    }
    for key, content in {"empty-f1": b"", "rotten-f1": b"not a safetensors file"}.items():
        sound[key] = await store_tied(key)
        await artifacts.backend.put_bytes(f"{key}/{WEIGHTS}", content)
    await untie_heads(artifacts)
    assert [await is_tied(key, artifacts, tmp_path) for key in ("apart-f1", "twice-f1", "once-f1")] == [
        False,
        True,
        True,
    ]
    assert {key: await artifacts.manifest(key) for key in sound} == sound
    mended = await artifacts.manifest("apart-f1")
    assert [name for name in apart.files if mended.files[name] != apart.files[name]] == ["config.json"]


async def test_a_mending_that_breaks_off_stops_no_start_and_is_finished_by_the_next(
    bus, settings, artifacts, store_tied, tmp_path, monkeypatch
):
    async def all_but_the_config(backend, name, content):
        if name.endswith("config.json"):
            raise TransientError("The store is down")
        await put_bytes(backend, name, content)

    await store_tied("apart-f1")
    put_bytes = type(artifacts.backend).put_bytes
    with monkeypatch.context() as outage:
        outage.setattr(type(artifacts.backend), "put_bytes", all_but_the_config)
        await upgrade(Context(settings, bus), ["uploader"])
    await upgrade(Context(settings, bus), ["uploader"])
    assert not await is_tied("apart-f1", artifacts, tmp_path)
