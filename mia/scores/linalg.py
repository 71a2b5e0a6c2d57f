"""The float64 kernels behind the scores. Each uses symmetry to do half the work."""

from typing import cast

import torch

from mia._arrays import slices

_BLOCK = 96
_PAIR_BLOCK = 16


class Gram:
    """Accumulates Σᵢ wᵢ xᵢxᵢᵀ."""

    def __init__(self, width: int, device: torch.device) -> None:
        self._lower = torch.zeros(width, width, dtype=torch.float64, device=device)

    def add(self, rows: torch.Tensor, weights: torch.Tensor) -> None:
        for block in slices(rows.shape[1], _BLOCK):
            weighted = rows[:, block] * weights[:, None]
            self._lower[block, : block.stop].addmm_(weighted.T, rows[:, : block.stop])

    def total(self) -> torch.Tensor:
        return _mirror(self._lower)


def _mirror(lower: torch.Tensor) -> torch.Tensor:
    below = torch.ones(lower.shape[-2:], dtype=torch.bool, device=lower.device).tril_()
    return torch.where(below, lower, lower.mT)


def times_lower(lower: torch.Tensor, columns: torch.Tensor) -> torch.Tensor:
    """Multiply a lower triangular matrix by `columns`."""
    result = columns.new_empty(columns.shape)
    for block in slices(len(lower), _BLOCK):
        torch.mm(lower[block, : block.stop], columns[: block.stop], out=result[block])
    return result


def inverse_of_lower(lower: torch.Tensor) -> torch.Tensor:
    """Invert a lower triangular matrix, recursively by halves."""
    if len(lower) <= _BLOCK:
        eye = torch.eye(len(lower), dtype=lower.dtype, device=lower.device)
        return cast(torch.Tensor, torch.linalg.solve_triangular(lower, eye, upper=False))
    result, half = lower.new_zeros(lower.shape), len(lower) // 2
    result[:half, :half] = first = inverse_of_lower(lower[:half, :half])
    result[half:, half:] = second = inverse_of_lower(lower[half:, half:])
    result[half:, :half] = times_lower(second, lower[half:, :half] @ first).neg_()
    return result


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


def _few_features(width: int, count: int) -> bool:
    """Return whether to form all feature pairs, which pays when many classes use each."""
    return count > width


def _feature_pairs(rows: torch.Tensor) -> torch.Tensor:
    """Return pairs × records: each xₐx_b with b ≤ a, in the order of `torch.tril_indices`."""
    columns, width = rows.T.contiguous(), rows.shape[1]
    pairs = rows.new_empty(width * (width + 1) // 2, len(rows))
    for a in range(width):
        start = a * (a + 1) // 2
        torch.mul(columns[: a + 1], columns[a], out=pairs[start : start + a + 1])
    return pairs


class Grams:
    """Accumulates Σᵢ wᵢₖ xᵢxᵢᵀ for many weightings k at once."""

    def __init__(self, width: int, count: int, device: torch.device) -> None:
        self._width, self._count = width, count
        self._blocks = list(slices(width, _PAIR_BLOCK))
        shapes = [((b.stop - b.start) * count, b.stop) for b in self._blocks]
        if _few_features(width, count):
            shapes = [(count, width * (width + 1) // 2)]
        self._sums = [torch.zeros(shape, dtype=torch.float64, device=device) for shape in shapes]

    def add(self, rows: torch.Tensor, weights: torch.Tensor) -> None:
        """Add the Gram matrices of `rows` (records × width) under `weights` (count × records)."""
        if _few_features(self._width, self._count):
            self._sums[0].addmm_(weights, _feature_pairs(rows).T)
            return
        columns, weights = rows.T.contiguous(), weights.contiguous()
        for block, sums in zip(self._blocks, self._sums, strict=True):
            weighted = (columns[block, None] * weights).flatten(0, 1)
            sums.addmm_(weighted, columns[: block.stop].T)

    def total(self) -> torch.Tensor:
        """Return the Gram matrices, as count × width × width."""
        width = self._width
        if _few_features(width, self._count):
            return self._sums[0][:, pair_numbers(width, self._sums[0].device)]
        lower = self._sums[0].new_zeros(self._count, width, width)
        for block, sums in zip(self._blocks, self._sums, strict=True):
            lower[:, block, : block.stop] = sums.unflatten(0, (-1, self._count)).transpose(0, 1)
        return _mirror(lower)


class QuadraticForms:
    """Evaluates xᵀMₖx for many matrices Mₖ, given as count × width × width."""

    def __init__(self, matrices: torch.Tensor) -> None:
        self._count, self._width = matrices.shape[:2]
        lower = (matrices + matrices.mT).tril_()
        lower.diagonal(dim1=1, dim2=2).div_(2)
        self._blocks = list(slices(self._width, _PAIR_BLOCK))
        if _few_features(self._width, self._count):
            a, b = torch.tril_indices(self._width, self._width, device=lower.device)
            self._parts = [lower[:, a, b]]
        else:
            self._parts = [
                lower[:, b, : b.stop].transpose(0, 1).flatten(0, 1) for b in self._blocks
            ]

    def __call__(self, rows: torch.Tensor) -> torch.Tensor:
        """Return each record's value under each quadratic form, as records × count."""
        if _few_features(self._width, self._count):
            return _feature_pairs(rows).T @ self._parts[0].T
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
