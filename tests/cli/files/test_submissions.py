import json

import pytest

from tiltyard import ModelSubmission
from tiltyard.errors import PermanentError
from tiltyard.validation import validate
from tiltyard_cli.files.submissions import apply_changes, load_submission_fields

CLEAN = {"model_repo": "a/b", "model_name": "Café", "revision": "0123456", "generation_params": {"top_p": 0.5}}
YAML = "\nModel_Repo: ' a/b '\nmodel_name: Café\n\nrevision: 0123456\nGENERATION_PARAMS:\n  top_p: 5e-1\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    ("name", "text"), [("s.JSON", json.dumps(CLEAN, indent=1, ensure_ascii=False)), ("s.yml", YAML)]
)
def test_a_file_gives_the_same_submission_however_it_was_saved(tmp_path, encoding, name, text):
    (tmp_path / name).write_bytes(text.replace("\n", "\r\n").encode(encoding))
    assert validate(ModelSubmission, load_submission_fields(str(tmp_path / name))) == ModelSubmission(**CLEAN)


def test_a_folder_becomes_an_absolute_path_also_inside_a_file(tmp_path, monkeypatch):
    (tmp_path / "work" / "model").mkdir(parents=True)
    (tmp_path / "work" / "s.yaml").write_text("model_repo: ./model")
    monkeypatch.chdir(tmp_path)
    assert (
        load_submission_fields("work/model")
        == load_submission_fields("work/s.yaml")
        == {"model_repo": str(tmp_path / "work" / "model")}
    )


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("s.json", "{", "is not JSON"),
        ("s.yaml", "a: [", "is not valid YAML"),
        ("s.yaml", "", "should hold a submission"),
    ],
)
def test_a_broken_file_is_explained(tmp_path, name, text, message):
    with pytest.raises(PermanentError, match="Cannot read"):
        load_submission_fields(str(tmp_path / name))
    (tmp_path / name).write_text(text)
    with pytest.raises(PermanentError, match=message):
        load_submission_fields(str(tmp_path / name))


def test_set_finds_each_field_and_keeps_the_rest():
    changes = ["temperature=0.8", 'stopping_words=["\\n", "You:"]', "bot_template={message}\\n", "model_name=1.10"]
    submission = validate(ModelSubmission, apply_changes(CLEAN, changes))
    params = submission.generation_params
    assert (params.temperature, params.top_p, params.stopping_words) == (0.8, 0.5, ["\n", "You:"])
    assert (submission.formatter.bot_template, submission.model_name) == ("{message}\n", "1.10")
