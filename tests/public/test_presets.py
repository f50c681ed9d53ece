"""The preset and the system prompt, from what is typed to what the manager admits."""

import json

import pytest

from tests.support.manager import START
from tiltyard import FunctionSubmission, GenerationParams, ModelSubmission
from tiltyard.errors import PermanentError
from tiltyard.events import SubmissionRequested
from tiltyard.submissions import kind_of
from tiltyard.validation import validate
from tiltyard_cli.files.submissions import apply_changes, make_way_for_preset
from tiltyard_gateway.arena.rival_view import as_rivals_see
from tiltyard_manager.rules import admission
from tiltyard_manager.rules.step import Step
from tiltyard_settings import Settings
from tiltyard_stress_checker.rounds import Limits, allowance_for

MODEL = {"model_repo": "a/b"}
FUNCTION = {"url": "http://127.0.0.1:9/v1", "model": "m"}
LONG_ANSWERS = {"stopping_words": [], "best_of": 1, "max_input_tokens": 700, "max_output_tokens": 300}


def admitted(fields, **ceilings):
    """The request travels as JSON, as it does from the client and over the bus."""
    step = Step("cause", START, Settings(function_hosts="127.0.0.1", **ceilings))
    sent = SubmissionRequested(request_id="r", submission=validate(kind_of(fields), fields)).model_dump_json()
    admission.admit(step, SubmissionRequested.model_validate_json(sent), "a_v1")
    return step.records["a_v1"], [line for _, line in step.log_entries]


@pytest.mark.parametrize("source", [MODEL, FUNCTION])
@pytest.mark.parametrize("stated", [{}, {"best_of": 8, "stopping_words": ["\n"]}, {"max_output_tokens": 64}])
def test_stated_parameters_win_over_the_preset_even_at_their_defaults(source, stated):
    fields = source | {"preset": " Assistant"} | ({"generation_params": stated} if stated else {})
    record, _ = admitted(fields, max_input_tokens=700, max_output_tokens=300)
    resolved = GenerationParams(**LONG_ANSWERS | stated).model_dump()
    stored = json.loads(record.model_dump_json())["submission"]
    assert (stored["generation_params"], stored["preset"]) == (resolved, "assistant")
    assert admitted(stored)[0].generation_params.model_dump() == resolved, "a resubmission under other ceilings"


def test_without_them_a_submission_is_written_as_before():
    for submission in (ModelSubmission(**MODEL, system_prompt=" \n"), FunctionSubmission(**FUNCTION)):
        written = submission.model_dump()
        assert not {"preset", "system_prompt"} & set(written)
        assert set(written["generation_params"]) == set(GenerationParams.model_fields)


def test_an_older_submission_keeps_only_its_chosen_parameters_under_a_new_preset():
    old = ModelSubmission(**MODEL, generation_params={"best_of": 4}).model_dump()
    assert make_way_for_preset(old, ["preset=assistant"])["generation_params"] == {"best_of": 4}
    assert make_way_for_preset(old, ["temperature=0", "preset=null"]) == old


def test_the_stress_check_gives_long_answers_time_unless_the_operator_set_it():
    long_answers = allowance_for(admitted(MODEL | {"preset": "assistant"})[0])
    assert Limits.of(Settings(stress_timeout=9), "cuda", long_answers) == Limits(timeout=9, p70=28)
    assert allowance_for(admitted(MODEL | {"generation_params": {"max_output_tokens": 512}})[0]) == 1


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"preset": "asistant"}, "preset: should be 'assistant'"),
        ({"preset": "assistant", "generation_params": {"max_output_tokens": 513}}, "at most 512"),
        ({"system_prompt": "x" * 32_001}, "system_prompt: .*at most 32000"),
        ({"system_prompt": "a\0b"}, "Save it as UTF-8"),
        ({"system_prompt": "x" * 17_000}, "Shorten system_prompt, or raise max_input_tokens"),
        ({"system_prompt": "x", "formatter": {"memory_template": "{{memory}}"}}, "Put {memory} in its memory_template"),
    ],
)
def test_refusals(fields, message):
    with pytest.raises(PermanentError, match=message):
        admitted(MODEL | fields)


def test_a_long_system_prompt_is_warned_of_and_rivals_see_none():
    record, log = admitted(MODEL | {"system_prompt": "secret " * 400})
    assert [line.entry for line in log if line.level == "WARNING" and "about 699 of the 1,024" in line.entry]
    assert "secret" not in as_rivals_see(record).model_dump_json()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
def test_a_system_prompt_is_read_from_a_file_however_it_was_saved(tmp_path, encoding):
    (file := tmp_path / "my prompt.txt").write_bytes('Café {x}.\r\nSay "\\n".\r\n'.encode(encoding))
    submission = ModelSubmission(**apply_changes(MODEL, [f"system-prompt=@{file}"]))
    assert submission.system_prompt == 'Café {x}.\nSay "\\n".'


@pytest.mark.parametrize(
    ("typed", "value"), [("@@ann a=b", "@ann a=b"), ('{"a": 1}', '{"a": 1}'), ("[1]", "[1]"), ("null", None)]
)
def test_a_typed_system_prompt_stays_text(typed, value):
    assert apply_changes({}, [f"system_prompt={typed}"]) == {"system_prompt": value}


def test_a_missing_or_empty_file_is_explained(tmp_path):
    (tmp_path / "empty").write_text("\n")
    cases = {"@ann " * 99: "write @@", "@": "write @@", "@~no one/x": "write @@", f"@{tmp_path}/empty": "is empty"}
    for typed, message in cases.items():
        with pytest.raises(PermanentError, match=message):
            apply_changes({}, [f"system_prompt={typed}"])
