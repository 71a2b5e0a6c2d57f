"""The float64 kernels behind the scores. Those for many classes use symmetry to halve the work."""

from collections.abc import Iterable
from functools import reduce

import torch

from mia._arrays import slices


def weighted_gram(parts: Iterable[tuple[torch.Tensor, torch.Tensor]]) -> torch.Tensor:
    """Return Σᵢ wᵢ xᵢxᵢᵀ over some parts, each with its rows and their weights."""
    return reduce(torch.Tensor.add_, (rows.T * weights @ rows for rows, weights in parts))


def centred(gram: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the weighted mean of x and the Gram matrix of centred x, from that of (1, x)."""
    mean = gram[0, 1:] / gram[0, 0]
    return mean, gram[1:, 1:] - mean.outer(gram[0, 1:])


def factorize(matrix: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the Cholesky factor of a positive semi-definite matrix, and what was added to its
    diagonal.

    Each diagonal entry is raised in place by a rounding error's worth of itself. That makes dead
    and duplicate features harmless and, being relative, does not depend on their units.
    """
    diagonal = matrix.diagonal()
    if not diagonal.isfinite().all():
        raise ValueError("features are too large: their squares overflow float64. Rescale them.")
    original = diagonal.clone()
    for power in range(12):
        jitter = original * (10**power * (len(matrix) + 16) * 2.0**-52) + (original == 0)
        diagonal.copy_(original + jitter)
        factor, failure = torch.linalg.cholesky_ex(matrix)
        if not failure:
            return factor, jitter
    raise ValueError("The Hessian could not be factorised. Pass a larger ridge.")


def _blocks(width: int, count: int) -> list[slice]:
    """Return ranges of features, whose products with `count` weightings stay in cache."""
    return list(slices(width, max(1, min(720 // count, 16))))


class Grams:
    """Accumulates Σᵢ wᵢₖ xᵢxᵢᵀ for many weightings k at once."""

    def __init__(self, width: int, count: int, device: torch.device) -> None:
        self._width, self._count = width, count
        self._blocks = _blocks(width, count)
        shapes = [((b.stop - b.start) * count, b.stop) for b in self._blocks]
        self._sums = [torch.zeros(shape, dtype=torch.float64, device=device) for shape in shapes]

    def add(self, rows: torch.Tensor, weights: torch.Tensor) -> None:
        """Add the Gram matrices of `rows` (records × width) under `weights` (count × records)."""
        columns, weights = rows.T.contiguous(), weights.contiguous()
        for block, sums in zip(self._blocks, self._sums, strict=True):
            weighted = (columns[block, None] * weights).flatten(0, 1)
            sums.addmm_(weighted, columns[: block.stop].T)

    def total(self) -> torch.Tensor:
        """Return the Gram matrices, as count × width × width."""
        width = self._width
        lower = self._sums[0].new_zeros(self._count, width, width)
        for block, sums in zip(self._blocks, self._sums, strict=True):
            lower[:, block, : block.stop] = sums.unflatten(0, (-1, self._count)).transpose(0, 1)
        return lower.tril_().add_(lower.tril(-1).mT)


class QuadraticForms:
    """Evaluates xᵀMₖx for many matrices Mₖ, given as count × width × width."""

    def __init__(self, matrices: torch.Tensor) -> None:
        self._count, self._width = matrices.shape[:2]
        lower = (matrices + matrices.mT).tril_()
        lower.diagonal(dim1=1, dim2=2).div_(2)
        self._blocks = _blocks(self._width, self._count)
        self._parts = [lower[:, b, : b.stop].transpose(0, 1).flatten(0, 1) for b in self._blocks]

    def __call__(self, rows: torch.Tensor) -> torch.Tensor:
        """Return each record's value under each quadratic form, as records × count."""
        columns, forms = rows.T.contiguous(), rows.new_zeros(self._count, len(rows))
        for block, part in zip(self._blocks, self._parts, strict=True):
            products = (part @ columns[: block.stop]).unflatten(0, (-1, self._count))
            forms += products.mul_(columns[block, None]).sum(0)
        return forms.T


def pair_numbers(size: int, device: torch.device) -> torch.Tensor:
    """Return the position of each entry (a, b) of a symmetric matrix among its packed entries."""
    index = torch.arange(size, device=device)
    high, low = torch.maximum(index[:, None], index), torch.minimum(index[:, None], index)
    return high * (high + 1) // 2 + low
