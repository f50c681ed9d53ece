"""Rounds a matrix to 4 bits so that its outputs, and not its weights, stay close to the original's.

The error feedback is GPTQ's (Frantar et al., 2022). The target is the unquantized model's output, as in GPTAQ (Li et
al., 2025), so each matrix also makes up for the error of those before it.
"""

from typing import NamedTuple

import torch
from torch import Tensor

LOWEST, HIGHEST = -8, 7
DAMPING = 0.05
"""This share of the inputs' mean square pulls each weight toward its own value, against overfitting to the text."""
SCALE_FACTORS = (0.8, 0.85, 0.9, 0.94, 0.97, 1.0, 1.05, 1.1)
"""The multiples of plain rounding's scale that are tried for each group."""
FEEDBACK_BLOCK = 64
TOKEN_BLOCK = 2048
_SEARCH_BLOCK_WEIGHTS = {"cpu": 2**17, "cuda": 2**26}


class Rounded(NamedTuple):
    levels: Tensor
    """[rows, width] as the matrix is stored, from -8 to 7."""
    scales: Tensor
    """[rows, groups]"""

    def weights(self) -> Tensor:
        return (self.levels.view(*self.scales.shape, -1) * self.scales[:, :, None]).flatten(1)

    def packed(self) -> Tensor:
        """Two levels in a byte, the first in the lowest bits."""
        nibbles = (self.levels - LOWEST).to(torch.uint8)
        return nibbles[:, 0::2] | nibbles[:, 1::2] << 4


class Layout(NamedTuple):
    group_size: int
    scale_dtype: torch.dtype
    transposed: bool
    """Whether the matrix is stored as [inputs, outputs], so that a group spans outputs."""


def round_matrix(stored: Tensor, layout: Layout, inputs: Tensor, original_inputs: Tensor) -> Rounded:
    """`inputs` are what it gets in the quantized model, and `original_inputs` in the original: [tokens, inputs]."""
    weights = stored if layout.transposed else stored.T  # [inputs, outputs], from here on.
    hessian, drift = _moments(inputs, original_inputs, weights)
    damping = DAMPING * hessian.diagonal().mean().clamp(min=torch.finfo(hessian.dtype).eps)
    strengths = hessian.diagonal().add_(damping).clone()
    order = strengths.argsort()  # The strongest input comes last, and is rounded first.
    hessian = hessian[order[:, None], order]
    factor = torch.linalg.cholesky(hessian)
    del hessian
    target = weights.clone(memory_format=torch.contiguous_format)
    target[order] += torch.cholesky_solve(drift[order], factor)
    del drift

    importance = strengths[:, None].expand_as(target)
    if layout.transposed:
        scales = search_scales(target, importance, layout)
        steps = scales.repeat_interleave(layout.group_size, 1)[order]
    else:
        scales = search_scales(target.T, importance.T, layout)
        steps = scales.T[order // layout.group_size]
    levels = torch.empty_like(target)
    levels[order] = _round_with_feedback(target[order], steps, factor)
    return Rounded(levels if layout.transposed else levels.T.contiguous(), scales)


def _moments(inputs: Tensor, original_inputs: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """The inputs' mean products with themselves (the Hessian), and with what the outputs lack through their error."""
    hessian = weights.new_zeros(len(weights), len(weights))
    drift = weights.new_zeros(weights.shape)
    for block, original in zip(inputs.split(TOKEN_BLOCK), original_inputs.split(TOKEN_BLOCK), strict=True):
        tokens = block.float()
        hessian.addmm_(tokens.T, tokens, alpha=1 / len(inputs))
        drift.add_(torch.linalg.multi_dot([tokens.T, original - tokens, weights]), alpha=1 / len(inputs))
    return hessian, drift


def search_scales(matrix: Tensor, importance: Tensor, layout: Layout) -> Tensor:
    """Finds each group's scale with the least squared error, in which each weight counts by its importance."""
    rows = max(_SEARCH_BLOCK_WEIGHTS[matrix.device.type] // matrix.shape[1], 1)  # On a CPU, what stays in its cache.
    blocks = zip(matrix.split(rows), importance.split(rows), strict=True)
    return torch.cat([_search_block(block, counts, layout) for block, counts in blocks])


def _search_block(matrix: Tensor, importance: Tensor, layout: Layout) -> Tensor:
    shape = (len(matrix), -1, layout.group_size)
    groups = matrix.contiguous().view(shape)
    importance = importance.contiguous().view(shape)
    peaks = groups.gather(2, groups.abs().argmax(2, keepdim=True))
    factors = torch.tensor(SCALE_FACTORS, device=matrix.device)
    # As in plain rounding, a scale is signed and exact in bfloat16. Any scale suits a group of zeros.
    candidates = (peaks * factors / LOWEST).bfloat16().to(layout.scale_dtype).float()  # [rows, groups, factors]
    candidates[candidates == 0] = 1
    errors = [
        (groups / scales).round_().clamp_(LOWEST, HIGHEST).mul_(scales).sub_(groups).square_().mul_(importance).sum(2)
        for scales in candidates.split(1, dim=2)
    ]
    return candidates.gather(2, torch.stack(errors, 2).argmin(2, keepdim=True))[:, :, 0]


def _round_with_feedback(target: Tensor, steps: Tensor, factor: Tensor) -> Tensor:
    """Rounds the rows from last to first. Each is moved first by what best cancels the errors of those after it.

    `target` and `steps` are [inputs, outputs], and `factor` is the lower Cholesky factor of the inputs' Hessian.
    """
    feedback = factor.div_(factor.diagonal().clone()).T  # [row, later row]
    errors = torch.zeros_like(target)
    levels = torch.empty_like(target)
    for end in range(len(target), 0, -FEEDBACK_BLOCK):
        start = max(end - FEEDBACK_BLOCK, 0)
        moved = torch.addmm(target[start:end], feedback[start:end, end:], errors[end:])
        for row in reversed(range(start, end)):
            levels[row] = moved[row - start].div_(steps[row]).round_().clamp_(LOWEST, HIGHEST)
            torch.addcmul(target[row], levels[row], steps[row], value=-1, out=errors[row])
            moved[: row - start].addcmul_(feedback[start:row, row, None], errors[row])
    return levels
