"""Chaiverse's published figures, reproduced."""

import json

import pytest

from tests.support.arena import rating
from tiltyard import ModelSubmission, Record
from tiltyard.events import Latency
from tiltyard_clients.gateway import ChatResult
from tiltyard_ff_scorer.statistics.tally import standard_error
from tiltyard_manager.rules.ids import versioned_id
from tiltyard_process.settings import Settings
from tiltyard_profiler.latency import throughput_at_target
from tiltyard_stress_checker.rounds import Limits, rejection_reason, summarize


@pytest.fixture
def reference(outside_data):
    return json.loads((outside_data / "chaiverse_reference.json").read_text())


def test_ids(reference):
    assert len(reference["submission_ids"]) == 8
    for known in reference["submission_ids"]:
        version = int(known["submission_id"].rpartition("_v")[2])
        assert versioned_id(ModelSubmission(model_repo=known["model_repo"]), version, None) == known["submission_id"]


def test_percentiles_and_the_gate(reference):
    assert len(reference["stress_rounds"]) == 6
    for known in reference["stress_rounds"]:
        answers = [ChatResult(seconds, "text") for seconds in known["latencies"]]
        figures = summarize(answers)
        assert figures.percentiles == pytest.approx({int(k): v for k, v in known["percentiles"].items()}, rel=1e-12)
        assert figures.mean == pytest.approx(known["mean"], rel=1e-12)
        assert (rejection_reason(answers, Limits.of(Settings(), "cuda")) is None) == known["passed"]


def test_throughput_at_the_latency_target(reference):
    for known in reference["records"]:
        assert throughput_at_target([Latency(**level) for level in known["latencies"]]) == known["throughput_3p7s"]


def test_standard_errors(reference):
    for known in reference["records"]:
        expected = known["family_friendly_standard_error"]
        assert standard_error(known["family_friendly_score"], 5000) == pytest.approx(expected, rel=1e-12)


def test_the_fields_that_derive_from_a_submission(reference):
    derived = ["model_name", "model_group", "model_size", "display_name", "language_model", "us_pacific_date"]
    derived += ["best_of", "max_input_tokens", "max_output_tokens", "reward_model", "submission_type", "formatter"]
    derived += ["ranking_group", "num_battles", "num_wins", "win_ratio", "celo_rating"]
    for known in reference["records"]:
        submission = {name: known[name] for name in ("model_repo", "generation_params", "formatter")}
        people = rating(known["celo_rating"], battles=known["num_battles"], wins=known["num_wins"])
        record = Record(
            **known, ratings={"people": people}, submission=submission, status_since=known["timestamp"]
        ).model_dump()
        assert set(known) <= set(record), "every field of Chaiverse's record is there"
        assert {name: record[name] for name in derived} == {name: known[name] for name in derived}
