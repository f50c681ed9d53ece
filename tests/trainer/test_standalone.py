import json

import torch
import transformers

from tests.support import tiny
from tests.support.commands import TILTYARD, environment, finished
from tests.support.preferences import as_exported, polite_pairs


async def test_the_command_trains_a_classifier_that_transformers_loads(reward_base, tmp_path):
    async def train(*arguments):
        return await finished(TILTYARD, "reward", "train", *arguments, env=environment(home=tmp_path), cwd=tmp_path)

    for name, pairs in {"train": polite_pairs(80), "test": polite_pairs(30, first=78), "few": polite_pairs(9)}.items():
        (tmp_path / name).write_text("".join(json.dumps(as_exported(pair)) + "\n" for pair in pairs))
    tiny.classifier(tmp_path / "old")
    result = await train("train", "out", "--test", "test", "--base", reward_base, "--present", "old", "--json")
    assert result.status == 0 and "2 test pairs are of conversations that it also trains on" in result.err
    report = json.loads(result.out)
    assert report["is_better"] and 0.8 < report["low"] < report["accuracy"] == 1
    assert set(report["baselines"]) == {"longer", "shorter", "present"} and report["held_out_pairs"] == 30

    model = transformers.AutoModelForSequenceClassification.from_pretrained(tmp_path / "out")
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path / "out")
    batch = tokenizer(["Hi"] * 2, ["Thanks, happy to help.", "Get lost, idiot."], padding=True, return_tensors="pt")
    with torch.no_grad():
        polite, rude = model(**batch).logits[:, 0]
    assert polite > rude

    assert "is not an empty folder" in (await train("train", "out")).err
    too_few = await train("few", "other")
    assert too_few.status == 1 and "9 pairs are too few" in too_few.err
    assert not [path for path in tmp_path.iterdir() if "other" in path.name]
