import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tiltyard.errors import PermanentError
from tiltyard.events import ModelFacts
from tiltyard_deployer.runtimes.kserve.diagnosis import diagnose
from tiltyard_deployer.runtimes.kserve.manifests import choose_gpus, name_of, render
from tiltyard_protocols.service_registry import Service
from tiltyard_settings import Settings

CONFIG = {"num_attention_heads": 32, "num_key_value_heads": 8, "head_dim": 128, "num_hidden_layers": 40}


def service(name="a_v1", role="serving", billions=12, **facts):
    model = ModelFacts(artifact="key", architecture="Llama", num_parameters=billions * 10**9, size_bytes=1, **facts)
    return Service(submission_id=name, run=1, role=role, model=model, cause="")


@given(st.from_regex(r"[a-z0-9_-]{1,64}", fullmatch=True), st.integers(1, 30))
def test_names_always_fit_dns(submission_id, length):
    serving, replica = (name_of(service(submission_id, role), "n" * length) for role in ("serving", "profiler"))
    assert replica == f"{serving}-profiler" and re.fullmatch("[a-z]([-a-z0-9]*[a-z0-9])?", serving)
    assert len(f"{replica}-predictor-") + length <= 63


@pytest.mark.parametrize(
    ("billions", "profile", "expected"),
    [(12, "s0", ("L4", 1)), (12, "none", ("L40S", 1)), (70, "q4", ("L40S", 1)), (70, "s0", ("H100", 2))],
)
def test_gpus_follow_size_and_profile(billions, profile, expected):
    predictor = render(service(billions=billions, profile=profile), CONFIG, Settings())["spec"]["predictor"]
    server, (kind, count) = predictor["containers"][0], expected
    assert predictor["nodeSelector"]["nvidia.com/gpu.product"].split("-")[1] == kind
    assert server["resources"]["limits"]["nvidia.com/gpu"] == str(count)
    assert f"--tensor-parallel-size {count} " in " ".join(server["command"])


def test_a_model_that_no_row_takes_is_refused():
    with pytest.raises(PermanentError, match="TILTYARD_GPU_TABLE"):
        choose_gpus(service().model, CONFIG, Settings(gpu_table=[{"gpu": "A", "memory_gb": 99, "profiles": ["q4"]}]))


def ended(**how):
    return {"state": {"waiting": {"reason": "CrashLoopBackOff"}}, "lastState": {"terminated": how}}


@pytest.mark.parametrize(
    ("container", "words", "final"),
    [
        (
            {"state": {"waiting": {"reason": "ImagePullBackOff"}}, "image": "x:1"},
            "The image x:1 cannot be pulled",
            False,
        ),
        (ended(exitCode=137, reason="OOMKilled"), "vLLM was killed for lack of memory", False),
        (ended(exitCode=1, message="CUDA out of memory") | {"restartCount": 3}, "vLLM ran out of GPU memory", True),
        (ended(exitCode=3, message="No tokenizer.") | {"name": "transformer-container"}, "No tokenizer.", True),
    ],
)
def test_why_a_pod_is_not_ready(container, words, final):
    trouble = diagnose({}, [{"status": {"containerStatuses": [{"name": "kserve-container"} | container]}}], 4)
    assert trouble.text.startswith(words) and trouble.final == final
