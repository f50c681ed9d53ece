"""Generations for the predictor's engines, on the tiny tokenizer."""

from tests.support import tiny
from tiltyard import GenerationParams
from tiltyard_modeling.tokenization import PromptEncoder
from tiltyard_predictor.candidates import Candidate, Generation, Stopping
from tiltyard_predictor.engines.torch.engine import TorchEngine

ENCODER = PromptEncoder(tiny.tokenizer())
STOPPING = Stopping(ENCODER, [])


def generation(prompt, seed=0, background=False, **params):
    params = GenerationParams(**{"stopping_words": [], "max_output_tokens": 12} | params)
    candidates = [Candidate(STOPPING, params) for _ in range(params.best_of)]
    return Generation(prompt, params, candidates, seed, background=background)


def engine_on(runners):
    return TorchEngine(runners, ENCODER.vocabulary, prefix_bytes=10**8)
