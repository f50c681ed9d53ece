from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.generations import ENCODER, STOP_CONDITIONS
from tiltyard import GenerationParams
from tiltyard_predictor.candidates import Candidate
from tiltyard_predictor.stop_words import StopConditions


@pytest.mark.parametrize(
    ("raw_text", "params", "expected"),
    [
        ("Hello there\nUser: more", {}, "Hello there"),
        ("Hello<|end|>more", {"stopping_words": ["<|end|>"]}, "Hello"),
        ("Hello You: more", {"stopping_words": ["more", "You:"]}, "Hello"),
        ("Hello the end", {"stopping_words": [" th"]}, "Hello"),
        ("Hel<|start|>lo</s>more", {}, "Hello"),
        ("Hello<|end|>more", {}, "Hello"),
        ("a𐍈𐍈", {"max_output_tokens": 7}, "a𐍈"),
        ("\nHello", {}, ""),
    ],
)
def test_a_candidate_ends_at_the_first_stop(raw_text, params, expected):
    declared = [] if "stopping_words" in params else [SimpleNamespace(eos_token_id=[3])]  # <|end|>, beside </s>.
    candidate = Candidate(StopConditions(ENCODER, declared), GenerationParams(**params))
    for token in ENCODER.encode(raw_text, add_bos=False):
        if not candidate.finish_reason:
            candidate.add_token(token, -1)
    assert candidate.finish_reason and candidate.text == expected


@given(st.lists(st.sampled_from(["You", ":", " ", "a", "𐍈", "<|", "end|>", "<|start|>", "\n"]), min_size=1))
def test_streamed_text_is_never_taken_back(parts):
    tokens = [token for part in parts for token in ENCODER.encode(part, add_bos=False)]
    candidate = Candidate(
        STOP_CONDITIONS, GenerationParams(stopping_words=["You:", "a\n"], max_output_tokens=len(tokens))
    )
    shown = ""
    while not candidate.finish_reason:
        candidate.add_token(tokens[len(candidate.tokens)], -1)
        assert candidate.streamable_text.startswith(shown)
        shown = candidate.streamable_text
    assert shown == candidate.text
