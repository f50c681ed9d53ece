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


def nested_aliases(pattern):
    return "l0: &l0 {a: b}\n" + "".join(f"l{n + 1}: &l{n + 1} {pattern.replace('*', f'*l{n}')}\n" for n in range(40))


UNBOUNDED_FILES = {
    "a cycle": ("s.yaml", "model_repo: &a [*a]", "more than 5,000 values"),
    "deep YAML": ("s.yaml", "a: " + "[" * 5000 + "]" * 5000, "nested too deeply"),
    "deep by aliases": ("s.yaml", nested_aliases("[*]"), "nested too deeply"),
    "doubling aliases": ("s.yaml", nested_aliases("[*, *]"), "more than 5,000 values"),
    "doubling merges": ("s.yaml", nested_aliases("{<<: [*, *]}"), "more than 5,000 values"),
    "a long version": ("s.yaml", f"%YAML 1.{'1' * 5000}\n---\na: b", "not valid YAML"),
    "a long number": ("s.yaml", f"model_repo: a/b\ngeneration_params: {{top_k: {'9' * 5000}}}", "top_k"),
    "a long JSON number": ("s.json", f'{{"a": {"9" * 5000}}}', "too long a number"),
    "deep JSON": ("s.json", '{"a":' * 600 + "1" + "}" * 600, "nested too deeply"),
    "a large file": ("s.yaml", "#" * 2**21, "larger than 1,048,576 bytes"),
}


@pytest.mark.parametrize(("name", "text", "message"), UNBOUNDED_FILES.values(), ids=UNBOUNDED_FILES)
def test_a_file_that_would_take_unbounded_work_is_refused(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(PermanentError, match=message):
        validate(ModelSubmission, load_submission_fields(str(tmp_path / name)))


def test_an_ordinary_alias_works(tmp_path):
    (tmp_path / "s.yaml").write_text("formatter: &plain {prompt_template: ''}\nreward_formatter: {<<: *plain}")
    assert load_submission_fields(str(tmp_path / "s.yaml"))["reward_formatter"] == {"prompt_template": ""}


@pytest.mark.parametrize("depth", [40, 5000])
def test_set_refuses_a_deep_value(depth):
    with pytest.raises(PermanentError, match="nested too deeply"):
        apply_changes(CLEAN, ["stopping_words=" + "[" * depth + "]" * depth])
