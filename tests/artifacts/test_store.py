"""One suite for both back ends."""

import hashlib
import random

import pytest

from tiltyard.errors import PermanentError
from tiltyard_artifacts import open_artifacts
from tiltyard_artifacts.s3 import PART_BYTES


@pytest.fixture(params=["folder", "s3"])
async def artifacts(request, settings, s3_url):
    if request.param == "s3":
        settings = settings.model_copy(update={"artifact_url": s3_url})
    async with open_artifacts(settings) as store:
        yield store


@pytest.fixture
def staged(tmp_path):
    folder = tmp_path / "staged"
    folder.mkdir()
    (folder / "config.json").write_text("{}")
    (folder / "model.safetensors").write_bytes(b"weights")
    return folder


async def test_a_large_artifact_comes_back_whole_with_its_sums(artifacts, staged, tmp_path):
    weights = random.Random(0).randbytes(2 * PART_BYTES + 5)
    (staged / "model.safetensors").write_bytes(weights)
    assert await artifacts.manifest("key") is None
    manifest = await artifacts.store("key", staged)
    assert manifest == await artifacts.manifest("key")
    assert manifest.files["model.safetensors"].sha256 == hashlib.sha256(weights).hexdigest()
    assert ((await artifacts.fetch("key", tmp_path / "copy")) / "model.safetensors").read_bytes() == weights
    if s3 := getattr(artifacts.backend, "_client", None):
        head = await s3.head_object(Bucket="tiltyard", Key=artifacts.backend._prefix + "key/model.safetensors")
        assert head["ETag"].endswith('-3"'), "it should have gone up in three parts"


@pytest.mark.parametrize("size", [100, PART_BYTES + 5])
async def test_a_stream_appears_whole_or_leaves_nothing(artifacts, size):
    content = random.Random(0).randbytes(size)

    async def chunks(error=None):
        for start in range(0, size, 999_999):
            yield content[start : start + 999_999]
        if error:
            raise error

    backend = artifacts.backend
    with pytest.raises(PermanentError, match="at the very end"):
        await backend.put_stream("key/file", chunks(PermanentError("at the very end")), size)
    assert await backend.size_of("key/file") is None
    if backend.local_root:
        assert list(backend.local_root.iterdir()) == []
    else:
        unfinished = await backend._client.list_multipart_uploads(Bucket="tiltyard", Prefix=backend._prefix)
        assert unfinished.get("Uploads", []) == []
    await backend.put_stream("key/file", chunks(), size)
    assert (await backend.size_of("key/file"), await backend.get_bytes("key/file")) == (size, content)
    assert await backend.get_range("key/file", size - 10, 8) == content[-10:-2]


async def test_an_upload_that_breaks_off_leaves_no_artifact(artifacts, staged, tmp_path):
    (staged / "unreadable").mkdir()
    with pytest.raises(IsADirectoryError):
        await artifacts.store("key", staged)
    assert await artifacts.backend.get_bytes("key/config.json") == b"{}"
    with pytest.raises(PermanentError, match="Redeploy"):
        await artifacts.fetch("key", tmp_path / "copy")


async def test_a_changed_file_is_caught_and_its_artifact_is_not_reused(artifacts, staged, tmp_path):
    await artifacts.store("key", staged)
    await artifacts.backend.put_bytes("key/model.safetensors", b"weighty")
    with pytest.raises(PermanentError, match=r"model\.safetensors .* checksum"):
        await artifacts.fetch("key", tmp_path / "copy")
    assert await artifacts.manifest("key") is None


async def test_a_trained_reward_model_is_whole_again_once_its_changed_file_is_restored(artifacts, staged, tmp_path):
    await artifacts.store("reward-1", staged)
    await artifacts.backend.put_bytes("reward-1/config.json", b"[]")
    with pytest.raises(PermanentError, match="Restore it from a backup"):
        await artifacts.fetch("reward-1", tmp_path / "copy")
    await artifacts.backend.put_bytes("reward-1/config.json", b"{}")
    assert (await artifacts.fetch("reward-1", tmp_path / "copy") / "config.json").read_text() == "{}"


async def test_a_removal_takes_the_manifest_first_and_leaves_the_neighbours(artifacts, staged, monkeypatch):
    for key in ("key", "key2"):
        await artifacts.store(key, staged)
    with monkeypatch.context() as broken, pytest.raises(TypeError):
        broken.setattr(artifacts.backend, "delete_all", None)
        await artifacts.remove("key")
    assert (await artifacts.manifest("key"), await artifacts.backend.get_bytes("key/config.json")) == (None, b"{}")
    for _ in range(2):
        await artifacts.remove("key")
    assert [await artifacts.backend.get_bytes(f"{key}/config.json") for key in ("key", "key2")] == [None, b"{}"]


async def test_the_folders_are_listed_without_their_files(artifacts, staged):
    assert await artifacts.backend.folders() == []
    await artifacts.store("key", staged)
    for name in ("loose", "uploads/files/content"):
        await artifacts.backend.put_bytes(name, b"content")
    assert sorted(await artifacts.backend.folders()) == ["key", "uploads"]


async def test_wrong_s3_credentials_are_not_retried(settings, s3_url, staged, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    async with open_artifacts(settings.model_copy(update={"artifact_url": s3_url})) as artifacts:
        with pytest.raises(PermanentError, match="AWS_ACCESS_KEY_ID and its secret key"):
            await artifacts.store("key", staged)
