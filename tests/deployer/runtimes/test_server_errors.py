import pytest

from tiltyard_deployer.runtimes.server_errors import find_cause

ENGINE = "(EngineCore pid=812) ERROR 03-02 10:01:02 [core.py:1108] "
API = "\x1b[0;36m(APIServer pid=790)\x1b[0;0m "
AFTERMATH = [
    f"{API}Traceback (most recent call last):",
    *[f'{API}  File "core_client.py", line 1, in start'] * 60,
    f"{API}RuntimeError: Engine core initialization failed. See root cause above. Failed core proc(s): {{}}",
]


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        ([f"{ENGINE}    raise ValueError(", f"{ENGINE}ValueError: No kernel.", *AFTERMATH], "ValueError: No kernel."),
        ([f"{ENGINE}torch.OutOfMemoryError: CUDA out of memory", *AFTERMATH], "OutOfMemoryError: CUDA out of memory"),
        ([f"{ENGINE}ValueError: Why:", f"{ENGINE} too wide", *AFTERMATH], "ValueError: Why: too wide"),
        (["WARNING 03-02 10:01:00 [optional.py:5] ImportError: deep_gemm", f"{ENGINE}KeyError: 'w'"], "KeyError: 'w'"),
        (["usage: vllm [-h]", "vllm: error: unrecognized arguments: --fast"], "unrecognized arguments: --fast"),
        ([f"{ENGINE}ValueError: old", f'{API}INFO: 127.0.0.1:5 - "POST /v1/completions HTTP/1.1" 200 OK'], None),
        (AFTERMATH, None),
        (["[rank0]: torch._dynamo.exc.Unsupported: a call"], "Unsupported: a call"),
        (["KeyError: 'a'", "", "During handling of the above exception:", "", "OSError: real"], "OSError: real"),
    ],
)
def test_the_cause_is_the_first_exception_of_the_latest_trouble(lines, cause):
    assert find_cause(lines) == cause
