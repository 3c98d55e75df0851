"""Weighted sums of table rows: `F.embedding_bag`, with a faster backward pass on the CPU.

PyTorch's own sorts the indices and makes one call for each, which takes ten times as long as the sums.
"""

from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor
from torch.autograd.function import once_differentiable

from raydet.boxes import overlap

kernel = partial(overlap.kernel, fastmath={"reassoc", "contract"})


def weighted_rows(table: Tensor, rows: Tensor, weights: Tensor) -> Tensor:
    """(N, C) sums over k of `weights[n, k] * table[rows[n, k]]`, for a float32 or float64 table."""
    return (
        _OnCpu.apply(table, rows, weights) if table.is_cpu else weighted_rows_on_device(table, rows, weights)
    )


def weighted_rows_on_device(table: Tensor, rows: Tensor, weights: Tensor) -> Tensor:
    return F.embedding_bag(rows, table, per_sample_weights=weights, mode="sum")


class _OnCpu(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, table: Tensor, rows: Tensor, weights: Tensor) -> Tensor:
        ctx.save_for_backward(table, rows, weights)
        return weighted_rows_on_device(table.detach(), rows, weights.detach())

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, None, Tensor | None]:
        table, rows, weights, grad = (each.detach().contiguous() for each in (*ctx.saved_tensors, grad))
        table_grad = weights_grad = None
        if ctx.needs_input_grad[0]:
            table_grad = torch.zeros_like(table)
            _scatter(grad.numpy(), rows.numpy(), weights.numpy(), table_grad.numpy())
        if ctx.needs_input_grad[2]:
            weights_grad = torch.empty_like(weights)
            _dots(grad.numpy(), rows.numpy(), table.numpy(), weights_grad.numpy())
        return table_grad, None, weights_grad


@kernel
def _scatter(grad: NDArray, rows: NDArray, weights: NDArray, out: NDArray) -> None:
    for n in range(len(rows)):
        for k in range(rows.shape[1]):
            row, weight = rows[n, k], weights[n, k]
            for c in range(grad.shape[1]):
                out[row, c] += weight * grad[n, c]


@kernel
def _dots(grad: NDArray, rows: NDArray, table: NDArray, out: NDArray) -> None:
    for n in range(len(rows)):
        for k in range(rows.shape[1]):
            row, total = rows[n, k], out.dtype.type(0)
            for c in range(grad.shape[1]):
                total += grad[n, c] * table[row, c]
            out[n, k] = total
