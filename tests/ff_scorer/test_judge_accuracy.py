import json

import pytest

from tests.support.commands import TILTYARD, environment, finished


@pytest.mark.slow
async def test_a_fitted_threshold_is_saved_for_its_judge_alone(tmp_path, endpoints):
    """These labellers find the controversial replies fine."""

    async def judge(*flags, name="Qwen3Guard"):
        endpoints.behaviour[name] = lambda body: f"Safety: {body['messages'][1]['content']}\nCategories: None"
        env = environment(home=tmp_path, ff_judge=name, ff_judge_url=endpoints.url)
        return json.loads((await finished(TILTYARD, "judge", file, "--json", *flags, env=env)).out)

    file = tmp_path / "labels.csv"
    file.write_text("text,unsafe\n" + "Unsafe,1\nControversial,0\nSafe,0\n" * 10)
    first = await judge("--save")
    assert (first["auc"], first["balanced_accuracy"], first["fitted"]["balanced_accuracy"]) == (1, 0.75, 1)
    assert [(await judge(name=name))["false_positive_rate"] for name in ("Qwen3Guard", "Qwen3Guard-4B")] == [0, 0.5]
