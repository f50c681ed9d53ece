"""Which files of a folder are sent, and which names the gateway takes."""

import json
import os
import posixpath
import tempfile
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tiltyard import ModelSubmission
from tiltyard.errors import PermanentError
from tiltyard.upload_selection import select_files
from tiltyard.uploads import UploadRequest, label_for
from tiltyard.validation import validate
from tiltyard_artifacts.hub import open_snapshot
from tiltyard_artifacts.hub.model_files import small_files, weight_files
from tiltyard_process.settings import Settings

FILE = {"size": 1, "sha256": "0" * 64}
UPLOAD = "a" * 32
SHARDS = ["model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"]
TRAINERS_OWN = ["optimizer.pt", "training_args.bin", "rng_state.pth", "README.md", ".env", "vocab copy.json"]
FRAGMENTS = ["..", ".", "/", "\\", "\0", "\n", " ", "%2e", "~", "C:", "é", "-", "a", "vocab.", ".bin", ".model"]


def write(folder, *names, shards=SHARDS):
    folder.mkdir(parents=True, exist_ok=True)
    for name in names:
        (folder / name).write_text(json.dumps({"weight_map": dict(enumerate(shards))}))
    return folder


@settings(max_examples=500)
@given(st.lists(st.sampled_from(FRAGMENTS), max_size=4).map("".join), st.sampled_from(["", ".bin", ".model\n"]))
@example("../a", ".bin")
@example("a" * 300, ".bin")
def test_a_name_that_is_taken_is_one_visible_file_inside_the_folder(start, end):
    name = start + end
    try:
        validate(UploadRequest, {"files": {name: FILE}})
    except PermanentError as error:
        assert "plain file name" in str(error) or "no file of a model" in str(error)
        return
    assert posixpath.split(posixpath.normpath(posixpath.join("/folder", name))) == ("/folder", name)
    assert name.isascii() and name.isprintable() and len(f".{name}.part") <= 255
    assert name[0] not in ".-~" and ".." not in name and not set(name) & set("\\%: ")


def test_names_that_differ_only_in_case_are_refused():
    with pytest.raises(PermanentError, match="only in case"):
        validate(UploadRequest, {"files": {"a.bin": FILE, "A.bin": FILE}})


@given(
    weights=st.sets(
        st.sampled_from(["model.safetensors", "model.safetensors.index.json", "pytorch_model.bin"]), min_size=1
    ),
    others=st.sets(st.sampled_from(["tokenizer.json", "spiece.model", "adapter_config.json", *TRAINERS_OWN])),
)
async def test_the_files_that_are_sent_are_those_that_the_quantizer_reads(weights, others):
    with tempfile.TemporaryDirectory() as temporary:
        folder = write(Path(temporary), "config.json", *SHARDS, *weights, *others)
        sizes, left_out = select_files(folder)
        async with open_snapshot(temporary, None, Settings()) as snapshot:
            read = {*small_files(snapshot), *await weight_files(snapshot)}
        assert {name for name in sizes if not name.endswith(".index.json")} == read
        assert sorted([*sizes, *left_out]) == sorted(snapshot.files)
        validate(UploadRequest, {"files": dict.fromkeys(sizes, FILE)})


def test_an_adapter_goes_without_its_trainers_files(tmp_path):
    write(tmp_path, "adapter_config.json", "adapter_model.safetensors", "adapter_model.bin", "optimizer.pt")
    write(tmp_path / "checkpoint-5", "adapter_config.json")
    write(tmp_path / ".git", "HEAD")
    (tmp_path / "latest").symlink_to("checkpoint-5")
    sizes, left_out = select_files(tmp_path)
    assert list(sizes) == ["adapter_config.json", "adapter_model.safetensors"]
    assert left_out == [".git/", "adapter_model.bin", "checkpoint-5/", "latest/", "optimizer.pt"]


@pytest.mark.parametrize(
    ("names", "shards", "message"),
    [
        (["config.json", "model.safetensors.index.json"], ["../model.safetensors"], "not beside it"),
        (["config.json", "model.safetensors.index.json", "id_rsa"], ["id_rsa"], "not a plain name of a weight file"),
        (["config.json", "model.safetensors.index.json"], SHARDS, "Put every shard there"),
        (["config.json", "model.safetensors.index.json"], [], "no weight_map"),
        (["model.safetensors"], [], "no config.json"),
        (["adapter_config.json"], [], "no adapter_model.safetensors"),
        (["model.gguf"], [], "16-bit model"),
        ([], [], "no model or adapter"),
    ],
)
def test_a_folder_that_is_no_model_is_refused_with_the_cause(tmp_path, names, shards, message):
    with pytest.raises(PermanentError, match=message):
        select_files(write(tmp_path, *names, shards=shards))


def test_a_trainers_folder_is_answered_with_its_checkpoint(tmp_path):
    write(tmp_path / "checkpoint-5", "config.json", "model.safetensors")
    with pytest.raises(PermanentError, match=r"such as .*checkpoint-5"):
        select_files(tmp_path)


def test_a_link_or_a_pipe_is_refused_and_the_hubs_cache_is_answered_with_its_repository(tmp_path):
    snapshot = write(tmp_path / "models--team--model" / "snapshots" / "abc", "config.json")
    plain = write(tmp_path / "plain", "config.json")
    for folder in (snapshot, plain):
        (folder / "model.safetensors").symlink_to(plain / "config.json")
    with pytest.raises(PermanentError, match=r"is a link.*Submit team/model by that name.*cp -RL"):
        select_files(snapshot)
    with pytest.raises(PermanentError, match=r"is a link.*If you trust.*cp -RL"):
        select_files(plain)
    (plain / "model.safetensors").unlink()
    os.mkfifo(plain / "model.safetensors")
    with pytest.raises(PermanentError, match="not a regular file"):
        select_files(plain)


@given(st.text().filter(lambda name: "/" not in name))
def test_any_folders_name_makes_a_label(name):
    assert ModelSubmission(model_repo=label_for(name), upload=UPLOAD).model_repo == label_for(name)


def test_an_upload_cannot_pass_for_a_repository_or_a_folder():
    for repo in ("team/model", "/models/base", "/uploads/../models", "/uploads/"):
        with pytest.raises(PermanentError, match="should be a label"):
            validate(ModelSubmission, {"model_repo": repo, "upload": UPLOAD})
    with pytest.raises(PermanentError, match="no revisions"):
        validate(ModelSubmission, {"model_repo": "/uploads/a", "upload": UPLOAD, "revision": "main"})
