import pytest
from hypothesis import given
from hypothesis import strategies as st

from tiltyard import Formatter, GenerationParams, ModelSubmission
from tiltyard.errors import PermanentError
from tiltyard.validation import parse_json, validate


@pytest.mark.parametrize(
    "typed",
    [
        " Owner/model-1.5 \n",
        "Owner/model-1.5/",
        "https://huggingface.co/Owner/model-1.5",
        "HTTPS://www.huggingface.co/Owner/model-1.5/tree/main",
        "hf.co/Owner/model-1.5?library=transformers",
        "huggingface.co/Owner/model-1.5/blob/main/config.json",
    ],
)
def test_a_url_or_spaces_give_the_plain_name(typed):
    assert ModelSubmission(model_repo=typed) == ModelSubmission(model_repo="Owner/model-1.5")


def test_a_url_of_a_branch_keeps_the_branch():
    assert ModelSubmission(model_repo="https://huggingface.co/a/b/tree/v2").revision == "v2"


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"model_repo": "../secrets"}, "model_repo: should be a hub repository"),
        ({"model_repo": "https://example.com/a/b"}, "model_repo: should be a hub repository"),
        ({"model_nmae": "x"}, "unknown field 'model_nmae': did you mean 'model_name'?"),
        ({"model_name": "a\tb"}, "model_name: should be one line"),
        ({"temperature": 1}, "did you mean 'generation_params.temperature'?"),
        ({"generation_params": {"bestof": 2}}, "generation_params: unknown field 'bestof': did you mean 'best_of'?"),
        ({"generation_params": {"top_p": 1.5}}, "generation_params.top_p: should be less than or equal to 1, not 1.5"),
        ({"generation_params": {"temperature": float("nan")}}, "temperature: should be a finite number"),
        ({"generation_params": {"stopping_words": [""]}}, "generation_params.stopping_words.0"),
        ({"formatter": {"bot_template": "{mesage}"}}, "unknown placeholder 'mesage': did you mean 'message'?"),
        ({"formatter": {"bot_template": "{message.__class__}"}}, "unknown placeholder"),
        ({"formatter": {"bot_template": "{message:>999999999}"}}, "takes no format"),
        ({"formatter": {"memory_template": "{message}"}}, "unknown placeholder"),
        ({"formatter": {"user_template": "{"}}, "unmatched brace"),
    ],
)
def test_a_bad_field_is_named_with_its_fix(fields, message):
    with pytest.raises(PermanentError) as caught:
        validate(ModelSubmission, {"model_repo": "a/b"} | fields)
    assert message in str(caught.value)


def test_a_secret_in_a_bad_field_is_not_echoed():
    with pytest.raises(PermanentError) as caught:
        validate(ModelSubmission, {"model_repo": "a/b", "hf_token": "hf_secret"})
    assert "hf_secret" not in str(caught.value)


def test_a_field_from_a_later_version_is_ignored_in_what_tiltyard_wrote():
    later = {"model_repo": "a/b", "generation_params": {"new": 1}, "newer": 2}
    assert validate(ModelSubmission, later, lenient=True).generation_params == GenerationParams()


@given(st.text(alphabet="{}message.[]!:r0 ", max_size=16))
def test_any_template_that_is_accepted_can_be_filled(template):
    try:
        formatter = validate(Formatter, {"bot_template": template})
    except PermanentError as error:
        assert str(error).startswith("bot_template: ")
    else:
        assert "<" not in formatter.bot_template.format(message="text")


@given(st.binary(max_size=40) | st.sampled_from([b"[" * 100_000, b'"\\ud800"', b"1" * 5000]))
def test_any_bytes_are_either_json_or_refused_plainly(raw):
    try:
        assert str(parse_json(raw, "It")).encode()
    except PermanentError as error:
        assert str(error).startswith("It is ")
