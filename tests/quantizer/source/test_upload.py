"""An upload as the quantizer reads it. No model is built, so the weights need not be real."""

import json

import pytest

from tests.support.uploads import listing, write_folder
from tiltyard import ModelSubmission
from tiltyard.errors import PermanentError
from tiltyard.keys import Access
from tiltyard_artifacts import open_artifacts
from tiltyard_artifacts.uploads import UploadManifest, file_object, save_manifest
from tiltyard_quantizer.source.repository import open_source, open_submission

MODEL = {"config.json": b"{}", "tokenizer.json": b"{ }", "model.safetensors": b"weights"}


@pytest.fixture
async def artifacts(settings):
    async with open_artifacts(settings) as store:
        yield store


async def uploaded(artifacts, contents):
    manifest = UploadManifest(owner="ann", **listing(contents))
    for name, data in contents.items():
        await artifacts.backend.put_bytes(file_object(manifest.file_id(name)), data)
    await save_manifest(artifacts, manifest)
    return manifest, ModelSubmission(model_repo="/uploads/model", upload=manifest.upload_id)


async def test_an_upload_has_its_folders_key_and_a_damaged_file_is_never_read(settings, artifacts, tmp_path):
    manifest, submission = await uploaded(artifacts, MODEL)
    async with open_source(str(write_folder(tmp_path / "model", MODEL)), None, None, settings) as source:
        folders_key = await source.key("s0")
    await artifacts.backend.put_bytes(file_object(manifest.file_id("model.safetensors")), b"weighty")
    async with open_submission(submission, None, None, settings, Access(), artifacts) as source:
        assert await source.key("s0") == folders_key  # So the key took no reading of the weights.
        with pytest.raises(PermanentError, match="damaged in the store"):
            await source.weight_files[0].fetch()
    with pytest.raises(PermanentError, match=r"no longer stored.*--upload"):
        async with open_submission(submission, None, None, settings, Access(), artifacts):
            pass


async def test_an_uploaded_adapters_base_is_held_to_the_keys_access(settings, artifacts, tmp_path):
    base = write_folder(tmp_path / "base", MODEL)

    async def base_of(name, settings):
        config = json.dumps({"base_model_name_or_path": str(name)}).encode()
        _, submission = await uploaded(artifacts, {"adapter_config.json": config, "adapter_model.bin": b"a"})
        async with open_submission(submission, None, None, settings, Access(namespaces=["team"]), artifacts) as source:
            return source.base.repo

    for name in (base, "/uploads/model", "others/private"):
        with pytest.raises(PermanentError, match=r"cannot be used\. This key may not read"):
            await base_of(name, settings)
    assert await base_of(base, settings.model_copy(update={"allowed_folders": str(base)})) == str(base)
