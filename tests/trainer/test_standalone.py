import json

import pytest
import torch
import transformers
from typer.testing import CliRunner

from tests.support import tiny
from tests.support.preferences import as_exported, polite_pairs
from tiltyard.errors import TiltyardError
from tiltyard_cli.commands.reward import app


def test_the_command_trains_a_classifier_that_transformers_loads(reward_base, tmp_path, monkeypatch):
    def train(*arguments):
        """In this process, whose fork server has imported torch already."""
        env = {"TILTYARD_HOME": str(tmp_path)}
        return CliRunner().invoke(app, ["train", *map(str, arguments)], env=env, catch_exceptions=False)

    monkeypatch.chdir(tmp_path)
    for name, pairs in {"train": polite_pairs(80), "test": polite_pairs(30, first=78), "few": polite_pairs(9)}.items():
        (tmp_path / name).write_text("".join(json.dumps(as_exported(pair)) + "\n" for pair in pairs))
    tiny.classifier(tmp_path / "old")
    result = train("train", "out", "--test", "test", "--base", reward_base, "--present", "old", "--json")
    assert result.exit_code == 0 and "2 test pairs are of conversations that it also trains on" in result.stderr
    report = json.loads(result.stdout)
    assert report["is_better"] and 0.8 < report["low"] < report["accuracy"] == 1
    assert set(report["baselines"]) == {"longer", "shorter", "present"} and report["held_out_pairs"] == 30

    model = transformers.AutoModelForSequenceClassification.from_pretrained(tmp_path / "out")
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path / "out")
    batch = tokenizer(["Hi"] * 2, ["Thanks, happy to help.", "Get lost, idiot."], padding=True, return_tensors="pt")
    with torch.no_grad():
        polite, rude = model(**batch).logits[:, 0]
    assert polite > rude

    with pytest.raises(TiltyardError, match="is not an empty folder"):
        train("train", "out")
    with pytest.raises(TiltyardError, match="9 pairs are too few"):
        train("few", "other")
    assert not [path for path in tmp_path.iterdir() if "other" in path.name]
