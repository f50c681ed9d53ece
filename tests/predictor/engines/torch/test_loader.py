"""Which model runner a model gets, and how its weights are held."""

import pytest
import torch

from tests.support.predictor_models import save_random_model
from tiltyard_predictor.engines.torch.loader import load_runners
from tiltyard_predictor.kernels.matmul import PackedLinear

CPU = torch.device("cpu")
SHARED = "compiled kernels"


@pytest.mark.parametrize(("profile", "bits"), [("s0", 8), ("q4", 4)])
async def test_weights_stay_quantized_in_memory(quantize, tmp_path, profile, bits):
    folder = (
        await quantize(save_random_model(tmp_path / "model", "llama", hidden_size=256, intermediate_size=512), profile)
    ).folder
    model = load_runners(folder, CPU).stock.model
    packed = [module for module in model.model.modules() if isinstance(module, PackedLinear)]
    assert sum(m.storage.nbytes for m in packed) < 1.15 * bits / 8 * sum(m.in_features * m.out_features for m in packed)
    assert len(packed) == 14 and all(parameter.ndim == 1 for parameter in model.parameters())


async def test_quantized_experts_of_a_bfloat16_model_keep_the_fast_path(quantize, tmp_path):
    folder = (await quantize(save_random_model(tmp_path / "model", "mixtral", num_local_experts=2), "s0")).folder
    assert SHARED in load_runners(folder, CPU).describe()


def test_a_path_that_is_silently_wrong_is_not_taken(tmp_path, monkeypatch):
    monkeypatch.setattr("tiltyard_predictor.engines.torch.loader.FUSED_MODEL_TYPES", {"granite"})
    described = load_runners(save_random_model(tmp_path, "granite", residual_multiplier=0.5), CPU).describe()
    assert SHARED in described and "No fused step: its logits are off by" in described


@pytest.mark.slow
def test_past_the_fast_runners_max_positions_stock_generation_takes_over(tmp_path):
    rope = {"rope_type": "dynamic", "factor": 2.0, "rope_theta": 1e4, "original_max_position_embeddings": 64}
    runners = load_runners(save_random_model(tmp_path, "llama", rope_parameters=rope), CPU)
    assert (runners.for_positions(64), runners.for_positions(65)) == (runners.fast, runners.stock)
