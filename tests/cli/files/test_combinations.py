import pytest

from tiltyard.errors import PermanentError
from tiltyard_cli.files.combinations import combinations
from tiltyard_cli.files.submissions import apply_changes


@pytest.mark.parametrize(
    ("options", "names"),
    [
        (["temperature=0.6, 1,", "Best-Of=4", "temperature=1"], ["temperature=0.6", "temperature=1"]),
        (["top_k=1,2", "best_of=4,8"], [f"top_k={k} best_of={n}" for k in (1, 2) for n in (4, 8)]),
        (
            ["system_prompt=Be kind, and brief", "system_prompt=@p/a.txt,null"],
            [f"system_prompt={value}" for value in ("Be kind, and brief", "@p/a.txt", "null")],
        ),
        (['stopping_words=["a","b"],[]'], ['stopping_words=["a", "b"]', "stopping_words=[]"]),
        (
            ["user_template={user_name}, {message}", "user_template={message}"],
            ["user_template={user_name}, {message}", "user_template={message}"],
        ),
        (["model_repo=/runs/a/step-100/,/runs/b/step-100"], ["model_repo=a/step-100", "model_repo=b/step-100"]),
    ],
)
def test_each_combination_is_named_by_what_differs(options, names):
    assert [apply_changes({}, changes[-1:])["model_name"] for changes in combinations(options)] == names


@pytest.mark.parametrize(
    ("options", "words"),
    [([], "at least two"), (["top_k"], "NAME=VALUES"), ([f"{name}=1,2,3" for name in "abcde"], "243 variants")],
)
def test_a_sweep_that_cannot_be_is_refused(options, words):
    with pytest.raises(PermanentError, match=words):
        combinations(options)
