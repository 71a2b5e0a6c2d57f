"""Gram matrices and quadratic forms for every pair of classes at once.

A symmetric matrix is *packed* as its lower triangle, row by row. Both kernels use each pair of
features once. With more pairs of classes than features, they form all products of two features and
take one large matrix product. Otherwise those would cost too much, and they go block by block.
"""

import torch

from mia._arrays import empty, slices

_BLOCK = 16  # features at a time


def pair_numbers(size: int, device: torch.device) -> torch.Tensor:
    """Return the position of each entry (a, b) of a symmetric matrix among its packed entries."""
    index = torch.arange(size, device=device)
    high = torch.maximum(index[:, None], index)
    low = torch.minimum(index[:, None], index)
    return high * (high + 1) // 2 + low


def packed_products(left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
    """Return pairs × records: each left[a] × right[b] with b ≤ a, from two of size × records."""
    left = left.contiguous()
    right = right.contiguous()
    products = empty((len(left) * (len(left) + 1) // 2, left.shape[1]), left.device)
    for a, rows in enumerate(products.split(list(range(1, len(left) + 1)))):
        torch.mul(right[: a + 1], left[a], out=rows)
    return products


def _blocks(width: int, count: int) -> list[slice]:
    """Return the blocks of features to go by, or none if all their products are formed at once."""
    if count > width:
        return []
    return list(slices(width, _BLOCK))


class Grams:
    """Accumulates Σᵢ wᵢₖ xᵢxᵢᵀ for many weightings k at once."""

    def __init__(self, width: int, count: int, device: torch.device) -> None:
        self._width = width
        self._count = count
        self._blocks = _blocks(width, count)
        shapes = [(block.stop, (block.stop - block.start) * count) for block in self._blocks]
        self._sums = [
            torch.zeros(shape, dtype=torch.float64, device=device)
            for shape in shapes or [(count, width * (width + 1) // 2)]
        ]

    def add(self, rows: torch.Tensor, weights: torch.Tensor) -> None:
        """Add the Gram matrices of `rows` (records × width) under `weights` (count × records)."""
        columns = rows.T.contiguous()
        if not self._blocks:
            self._sums[0].addmm_(weights, packed_products(columns, columns).T)
            return
        room = empty((_BLOCK, weights.numel()), rows.device).unflatten(1, weights.shape)
        for block, sums in zip(self._blocks, self._sums, strict=True):
            weighted = torch.mul(
                columns[block, None], weights, out=room[: block.stop - block.start]
            )
            sums.addmm_(columns[: block.stop], weighted.flatten(0, 1).T)

    def total(self) -> torch.Tensor:
        """Return the Gram matrices, as count × width × width."""
        first = self._sums[0]
        if not self._blocks:
            return first[:, pair_numbers(self._width, first.device)]
        grams = first.new_empty(self._count, self._width, self._width)
        for block, sums in zip(self._blocks, self._sums, strict=True):
            part = sums.view(block.stop, -1, self._count).permute(2, 0, 1)
            grams[:, : block.stop, block] = part
            grams[:, block, : block.stop] = part.mT
        return grams


class QuadraticForms:
    """Evaluates xᵀMₖx for many matrices Mₖ, given as count × width × width."""

    def __init__(self, matrices: torch.Tensor) -> None:
        self._count, width, _ = matrices.shape
        self._blocks = _blocks(width, self._count)
        # The coefficient of each product of two features
        lower = (matrices + matrices.mT).tril_()
        lower.diagonal(dim1=1, dim2=2).div_(2)
        self._parts = [lower[:, b, : b.stop].transpose(0, 1).flatten(0, 1) for b in self._blocks]
        if not self._blocks:
            a, b = torch.tril_indices(width, width, device=lower.device)
            self._parts = [lower[:, a, b]]

    def __call__(self, rows: torch.Tensor) -> torch.Tensor:
        """Return each record's value under each quadratic form, as records × count."""
        if not self._blocks:
            forms = empty((len(rows), self._count), rows.device)
            return torch.mm(packed_products(rows.T, rows.T).T, self._parts[0].T, out=forms)
        rows = rows.contiguous()
        forms = rows.new_zeros(len(rows), 1, self._count)
        room = empty((_BLOCK * self._count, len(rows)), rows.device)
        for block, part in zip(self._blocks, self._parts, strict=True):
            halves = room[: len(part)].view(len(rows), -1)  # this block's entries of each Mₖx
            torch.mm(rows[:, : block.stop], part.T, out=halves)
            forms.baddbmm_(rows[:, None, block], halves.view(len(rows), -1, self._count))
        return forms[:, 0]
