from tests.support.generations import ENCODER
from tiltyard_modeling.prompt_builder import build_prompt
from tiltyard_profiler.workload import long_chat


def test_the_chats_fill_the_context_and_share_no_beginning():
    first, second = (build_prompt(ENCODER, long_chat(0, 1024), None, 1024).ids for _ in range(2))
    assert len(first) > 700 and first[:16] != second[:16]
