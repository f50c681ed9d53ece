import pytest

from tiltyard_deployer.runtimes.kserve.diagnosis import diagnose


def crashed(**terminated):
    return {"state": {"waiting": {"reason": "CrashLoopBackOff"}}, "lastState": {"terminated": terminated}}


@pytest.mark.parametrize(
    ("container", "words", "fatal"),
    [
        (
            {"state": {"waiting": {"reason": "ImagePullBackOff"}}, "image": "x:1"},
            "The image x:1 cannot be pulled",
            False,
        ),
        (crashed(exitCode=137, reason="OOMKilled"), "vLLM was killed for lack of memory", False),
        (crashed(exitCode=1, message="CUDA out of memory") | {"restartCount": 3}, "vLLM ran out of GPU memory", True),
        (crashed(exitCode=3, message="No tokenizer.") | {"name": "transformer-container"}, "No tokenizer.", True),
    ],
)
def test_why_a_pod_is_not_ready(container, words, fatal):
    problem = diagnose({}, [{"status": {"containerStatuses": [{"name": "kserve-container"} | container]}}], 4)
    assert problem.message.startswith(words) and problem.fatal == fatal
