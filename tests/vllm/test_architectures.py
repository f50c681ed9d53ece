"""Our artifacts, loaded by vLLM under the deployer, answer as transformers does from the same files."""

import asyncio
from functools import partial
from itertools import product

import httpx
import pytest
import torch

from tests.support import architectures
from tests.support.installation import HELLO, predictors
from tiltyard.errors import TransientError
from tiltyard.states import ModelFacts
from tiltyard_artifacts import open_artifacts
from tiltyard_bus.protocols.service_registry import Service
from tiltyard_deployer.placement.allocator import DeviceAllocator
from tiltyard_deployer.runtimes.process import ProcessRuntime
from tiltyard_modeling.hardware.discovery import find_gpus
from tiltyard_modeling.loader import load_causal_model

CHECKPOINTS = {
    "llama": partial(architectures.dense, kind="llama"),
    "mistral": partial(architectures.dense, kind="mistral"),
    "gemma": partial(architectures.dense, kind="gemma3_text"),
    "qwen": partial(architectures.dense, kind="qwen3"),
    "stacked_experts": architectures.with_stacked_experts,
    "gemma_with_vision": architectures.gemma3_with_vision,
    "qwen35_with_vision": architectures.qwen35_with_vision,
    "mistral3_with_vision": architectures.mistral3_with_vision,
}
NO_KERNEL = ("Failed to find a kernel", "'_C' object has no attribute")
"""As it loads, or at its first step: the kernel for 4 bits is in the AVX-512 build only."""
PROMPT = list(range(4, 60))
MAX_MEAN_ERROR = {"none": 0.05, "s0": 0.05, "q4": 0.05, "fp8": 0.2}
"""In log-probabilities, which differ by about 0.8 from token to token. `fp8` rounds its activations too."""


@pytest.mark.parametrize(
    ("checkpoint", "profile", "calibrate"), [*product(CHECKPOINTS, MAX_MEAN_ERROR, [False]), ("llama", "q4", True)]
)
async def test_an_artifact_loads_and_gives_the_right_probabilities(
    on_vllm, quantize, tmp_path, checkpoint, profile, calibrate
):
    result = await quantize(CHECKPOINTS[checkpoint](tmp_path / "model"), profile, calibrate=calibrate)
    service = Service(submission_id="a_v1", run=1, model=ModelFacts(artifact="a", **dict(result.report)), cause="test")
    gpus = find_gpus(on_vllm)
    lines = asyncio.Queue()
    headers = {"Authorization": f"Bearer {service.token}"}
    async with open_artifacts(on_vllm) as artifacts, httpx.AsyncClient(headers=headers, trust_env=False) as http:
        await artifacts.store("a", result.folder)
        runtime = ProcessRuntime(on_vllm, artifacts, DeviceAllocator(on_vllm, gpus))
        try:
            async with runtime.start(service, lines.put, lines.put) as started:
                chat = {"conversation": HELLO, "generation_params": {"best_of": 2, "max_output_tokens": 4}}
                answer = await http.post(f"{started.address}/predict", json=chat, timeout=120)
                if not answer.is_success:
                    raise TransientError(f"{answer.text} {await asyncio.wait_for(started.wait(), 60)}")
                served = await prompt_log_probabilities(headers)
        except TransientError as error:
            if not gpus and any(words in str(error) for words in NO_KERNEL):
                pytest.skip(f"This CPU build has no kernel for it: {error}")
            raise
    with torch.no_grad():
        logits = load_causal_model(result.folder, torch.device("cpu"))(torch.tensor([PROMPT])).logits[0, :-1]
    expected = logits.log_softmax(1)[range(len(PROMPT) - 1), PROMPT[1:]]
    assert (served - expected).abs().mean() < MAX_MEAN_ERROR[profile]


async def prompt_log_probabilities(headers):
    [predictor] = predictors()
    options = dict(option.split("=", 1) for option in predictor.cmdline() if option.startswith("--server"))
    transport = httpx.AsyncHTTPTransport(uds=options["--server-socket"])
    request = {"prompt": PROMPT, "max_tokens": 1, "prompt_logprobs": 0}
    async with httpx.AsyncClient(base_url=options["--server"], headers=headers, transport=transport) as http:
        [choice] = (await http.post("completions", json=request, timeout=120)).json()["choices"]
    ranked = zip(PROMPT[1:], choice["prompt_logprobs"][1:], strict=True)
    return torch.tensor([options[str(token)]["logprob"] for token, options in ranked])
