"""What every predictor does as it starts, for the fork server to do once. Nothing here may start a thread."""

import compressed_tensors  # noqa: F401
import numba
import transformers.generation.utils
import transformers.modeling_layers
import transformers.models.auto.modeling_auto
import transformers.models.auto.tokenization_auto  # noqa: F401
from transformers.conversion_mapping import get_checkpoint_conversion_mapping

import tiltyard_predictor.app
import tiltyard_predictor.engines.torch.engine  # noqa: F401

get_checkpoint_conversion_mapping("llama")  # The first call compiles the patterns of every architecture.
numba.njit(lambda number: number)(0)  # The first call sets the compiler up, which even a cached kernel needs.
