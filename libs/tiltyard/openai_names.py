"""The fields of OpenAI's chat completions, by what Tiltyard does with them."""

from typing import Any

from tiltyard.generation import GenerationParams

RENAMED = {"max_tokens": "max_output_tokens", "max_completion_tokens": "max_output_tokens", "stop": "stopping_words"}
IGNORED = {"user", "safety_identifier", "prompt_cache_key", "metadata", "store", "service_tier", "parallel_tool_calls"}
"""These fields change no reply."""
ONLY: dict[str, list[Any]] = {
    "n": [1],
    "logprobs": [False],
    "top_logprobs": [0],
    "logit_bias": [{}],
    "tools": [[]],
    "functions": [[]],
    "tool_choice": ["none", "auto"],
    "response_format": [{"type": "text"}],
    "modalities": [["text"]],
}
"""What Tiltyard does not offer, and the values that ask for nothing."""
OPTIONS = {*RENAMED, *IGNORED, *ONLY, *GenerationParams.model_fields}
OPTIONS |= {"model", "stream", "stream_options", "seed", "generation_params"}
"""Every field of a request except the conversation."""
