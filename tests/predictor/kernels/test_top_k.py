import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tiltyard_predictor.kernels.top_k import top_k


@given(st.integers(1, 300), st.integers(1, 50))
@pytest.mark.slow
def test_top_k_matches_torch(vocab_size, k):
    logits = torch.randn(3, 320, generator=torch.Generator().manual_seed(k)) * 9
    k = min(k, vocab_size)
    values = np.empty((3, k), np.float32)
    ids = np.empty((3, k), np.int64)
    log_sums = np.empty(3, np.float32)
    top_k(logits.numpy(), vocab_size, values, ids, log_sums)
    assert ids.tolist() == logits[:, :vocab_size].topk(k).indices.tolist()
    assert log_sums.tolist() == pytest.approx(logits[:, :vocab_size].logsumexp(1).tolist(), abs=1e-4)
