"""Tries a tokenizer under a limit of time, since its file may hold regular expressions that backtrack for hours.

The damage report tokenizes the same texts while it holds the machine's turn, so they must be known to be quick.
"""

import time
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any

from tiltyard_modeling.errors import TokenizerFailed
from tiltyard_modeling.loader import translate_load_errors
from tiltyard_modeling.tokenization import translate_panics
from tiltyard_quantizer.quantize.damage import sample_token_ids

MAX_SECONDS = 2.0
"""Of processor time. A sound tokenizer takes some milliseconds."""
_POLL_SECONDS = 0.01


def require_quick_tokenizer(tokenizer: Any) -> None:
    """A tokenizer cannot be interrupted. After a refusal its thread runs on, until the pipeline ends this process."""
    started = time.process_time()
    pool = ThreadPoolExecutor(1)
    outcome = pool.submit(sample_token_ids, tokenizer, max_positions=1)
    pool.shutdown(wait=False)
    while not wait([outcome], _POLL_SECONDS).done:
        if time.process_time() - started > MAX_SECONDS:
            raise TokenizerFailed.because(f"took more than {MAX_SECONDS:g} s on a few ordinary chats")
    with translate_load_errors("the tokenizer"), translate_panics():
        outcome.result()
