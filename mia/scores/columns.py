"""The passes over the records that fill each column of the result."""

import tempfile
import warnings
from collections.abc import Iterator
from typing import IO

import numpy as np
import torch

from mia.scores.hessian import Hessian
from mia.scores.problem import Chunk, Problem

_UNDETERMINED = 1e9  # Newton over influence, where 1 − leverage is no more than rounding error
_SPOOL_BYTES = 2**24

# How far membership moves the attack's signal, and how much the signal varies either way.
SIGNAL = ("shift", "spread_in", "spread_out")


class Columns(dict[str, np.ndarray]):
    """The wanted columns. Values for any other are dropped."""

    def __init__(self, names: list[str], records: int) -> None:
        super().__init__({name: np.empty(records) for name in names})

    def put(self, chunk: Chunk, **values: torch.Tensor) -> None:
        for name in values.keys() & self.keys():
            self[name][chunk.rows] = values[name].cpu().numpy()


def fill_baselines(problem: Problem, columns: Columns) -> None:
    """The columns that need no Hessian."""
    for chunk in problem.chunks("Losses"):
        columns.put(chunk, loss=chunk.loss.value)
        if "entropy" in columns:
            columns.put(chunk, entropy=chunk.cross_entropy.entropy)
        if "signal" in columns:
            columns.put(chunk, signal=chunk.loss.signal)
        if "gradient_norm" in columns:
            columns.put(chunk, gradient_norm=chunk.gradient_norm())


def remaining_step(
    problem: Problem, hessian: Hessian, weights: torch.Tensor, ridge: float
) -> torch.Tensor:
    """H⁻¹∇L: the Newton step that training has left untaken."""
    gradient = torch.nn.functional.pad(ridge * weights, (0, 0, int(problem.intercept), 0))
    for chunk in problem.chunks("Gradient"):
        gradient.addmm_(chunk.design.T, chunk.weight[:, None] * chunk.loss.gradient)
    return hessian.solve(hessian.coordinates(gradient))


def _leave_one_out(
    problem: Problem,
    hessian: Hessian,
    columns: Columns,
    step: torch.Tensor | None,
    spool: IO[bytes] | None,
) -> Iterator[tuple[Chunk, torch.Tensor]]:
    """Fill the paper's columns, and yield each record's pull on the fit as the half changes."""
    undetermined, first = 0, 0
    for chunk in problem.chunks("Scores", hessian.chunk_size):
        loss, weight = chunk.loss, chunk.weight
        vectors = [loss.gradient] if spool is None else [loss.gradient, loss.signal_gradient]
        given = hessian.coordinates(torch.stack(vectors, 2))
        leverage, corrected, applied, moved = hessian.blocks(chunk, given)
        influence = (loss.scale * weight * (given * applied)[..., 0].sum(1)).clamp_min(0)
        newton = loss.scale * weight * (given * moved)[..., 0].sum(1)
        unsure = (newton < influence / 2 - 1e-12) | (newton > _UNDETERMINED * influence + 1e-12)
        unsure |= (leverage > 1 - 1 / _UNDETERMINED) & (problem.classes <= 2)
        if unsure.any():
            first = first if undetermined else chunk.rows.start + int(unsure.nonzero()[0])
            undetermined += int(unsure.sum())
        newton = torch.maximum(newton.abs(), influence)
        # Redrawing half of the pool: the ½ of a finite population, less the jackknife's excess.
        slack = torch.where(newton > 0, influence / newton, 1)
        share = (slack / (1 + slack)).sqrt()[:, None]
        if step is not None:
            newton -= loss.scale * (corrected[..., 0] * (chunk.design @ step)).sum(1)
        columns.put(chunk, leverage=leverage, influence=influence, newton=newton)
        if "exact_gap" in columns:
            growth = leverage * (2 - leverage) / (1 - leverage).square()
            columns.put(chunk, exact_gap=loss.value * growth)
        if spool is not None:
            # How little the other records say about this one's signal, whatever its error.
            novelty = (given * moved)[..., 1].sum(1) / loss.signal_gradient.square().sum(1)
            columns.put(chunk, novelty=novelty)
            signal = torch.stack([given[..., 1], corrected[..., 1]], 2)
            own = weight[:, None] * (signal * moved[..., :1]).sum(1)
            columns.put(chunk, shift=own[:, 0].abs())
            np.save(spool, torch.cat([(share * own)[:, None], signal], 1).cpu().numpy())
        yield chunk, share * weight[:, None] * corrected[..., 0]
    if undetermined:
        warnings.warn(
            f"{undetermined} records (the first is row {first}) have a leverage of 1 to rounding "
            "error: no other record says anything about them, and their Newton score and gap are "
            "not determined. Treat them as fully exposed, or pass a larger ridge.",
            stacklevel=5,
        )


def fill_from_hessian(
    problem: Problem, hessian: Hessian, columns: Columns, step: torch.Tensor | None
) -> None:
    """Every column that needs the Hessian, `SIGNAL` included."""
    if not columns.keys() & set(SIGNAL):
        for _ in _leave_one_out(problem, hessian, columns, step, None):
            pass
        return
    # What the second pass needs of each record waits on disk, not in memory.
    with tempfile.SpooledTemporaryFile(_SPOOL_BYTES) as spool:
        spread = hessian.sandwich(_leave_one_out(problem, hessian, columns, step, spool))
        spool.seek(0)
        for chunk in problem.chunks("Attack accuracy", hessian.chunk_size):
            kept = torch.from_numpy(np.load(spool)).to(problem.device)
            own, signal = kept[:, 0], kept[:, 1:]
            inside, outside = spread(chunk, signal, own).clamp_min(0).sqrt().T
            columns.put(chunk, spread_in=inside, spread_out=outside)
