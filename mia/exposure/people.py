"""The law of all of a person's signals, from one model's last layer: a Newton step for a block.

In whitened coordinates the Hessian is I. A person's rows Z, with gradients g and curvatures W, owe
it M = ZᵀWZ, so leaving the person out moves the fit by s = (I − M)⁻¹ Zᵀg, and their signals, whose
gradients are the rows B = aᵀZ, by δ = Bs. The other people come and go independently, which gives
the fit the covariance C = Σ ω ssᵀ, with ω as in `mia.exposure.last_layer`. So the signals have

    Σ_in = B C Bᵀ,    Σ_out = B̃ C B̃ᵀ,    where B̃ = B (I − M)⁻¹.

In a basis in which both are diagonal, the signals are independent, and `SignalLaw` joins them.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from mia._arrays import read, slices
from mia.attacks.signals import signal_gradient
from mia.exposure.law import Law, SignalLaw, as_law
from mia.scores.hessian import LEAST_SLACK, Hessian
from mia.scores.problem import Chunk, Problem

_CELLS = 2**21
_UNDETERMINED = 1e5  # B̃ over B, where no one else says anything about a direction of the fit
_CERTAIN = [[1e3], [1e-6]]  # a distance and a ratio
_JITTER = 1e-10  # of a covariance's trace, so that signals which repeat each other count once


def signal_direction(chunk: Chunk) -> torch.Tensor:
    """a: the gradient of each record's signal in its outputs."""
    records = chunk.problem.records
    outputs, targets = (read(a, chunk.rows).numpy() for a in (records.outputs, records.targets))
    gradient = signal_gradient(outputs, targets, records.task)
    return torch.from_numpy(gradient).to(chunk.problem.device)


@dataclass(frozen=True)
class _Block:
    """People with the same number of rows. The second dimension runs over rows and outputs."""

    people: np.ndarray
    rows: torch.Tensor  # Z
    curved: torch.Tensor  # WZ
    pulls: torch.Tensor  # Zᵀg, with a column for each of a regression's outputs
    watched: torch.Tensor  # B

    def without(self, vectors: torch.Tensor) -> torch.Tensor:
        """(I − M)⁻¹ times columns, by the Woodbury identity where the rows are few."""
        few = self.rows.shape[1] < self.rows.shape[2]
        slack = -(self.curved @ self.rows.mT if few else self.rows.mT @ self.curved)
        slack.diagonal(dim1=1, dim2=2).add_(1 + 1e3 * LEAST_SLACK)
        solved: torch.Tensor = torch.linalg.solve(slack, self.curved @ vectors if few else vectors)
        return vectors + self.rows.mT @ solved if few else solved

    def shares(self, steps: torch.Tensor) -> torch.Tensor:
        """√ω, where 1 − h is the ratio of influence to Newton."""
        influence, newton = (self.pulls**2).sum((1, 2)), (self.pulls * steps).sum((1, 2))
        complement = torch.where(newton > influence, influence / newton, 1)
        return (complement / (1 + complement)).sqrt()[:, None, None]


def _blocks(problem: Problem, hessian: Hessian, people: np.ndarray) -> Iterator[_Block]:
    order, sizes = np.argsort(people, kind="stable"), np.bincount(people)
    starts = np.cumsum(sizes) - sizes
    cells = hessian.whitened(Chunk(problem, np.arange(1))).numel()
    for size in np.unique(sizes):
        alike = np.flatnonzero(sizes == size)
        for part in slices(len(alike), max(1, _CELLS // (size * cells))):
            chunk = Chunk(problem, order[starts[alike[part], None] + np.arange(size)].ravel())
            rows = hessian.whitened(chunk)  # records × outputs × parameters
            gradient = hessian.coordinates(chunk.weight[:, None] * chunk.loss.gradient)
            if problem.classes > 2:
                chances = hessian.coordinates(chunk.cross_entropy.probabilities)[..., None]
                curved = chances * (rows - chances.mT @ rows)
            else:
                curved = chunk.loss.mean_curvature[:, None, None] * rows
            watched = rows
            if problem.classes:
                watched = hessian.coordinates(signal_direction(chunk))[:, None] @ rows
                gradient = gradient[..., None]
            rows, curved, watched = (
                each.reshape(-1, size * each.shape[1], each.shape[2])
                for each in (rows, chunk.weight[:, None, None] * curved, watched)
            )
            pulls = rows.mT @ gradient.reshape(len(rows), rows.shape[1], -1)
            if size > rows.shape[2]:  # there are no more independent signals than parameters
                watched = torch.linalg.qr(watched, mode="r").R
            yield _Block(alike[part], rows, curved, pulls, watched)


def _independent(shift: torch.Tensor, inside: torch.Tensor, outside: torch.Tensor) -> SignalLaw:
    """The law in a basis that makes both covariances diagonal."""
    sizes = outside.diagonal(dim1=1, dim2=2).abs().sum(1) + shift.square().sum((1, 2))
    for covariance in (inside, outside):
        covariance.diagonal(dim1=1, dim2=2).add_(_JITTER * sizes[:, None] + 1e-300)
    values, vectors = torch.linalg.eigh(outside)
    whitening = vectors / values.clamp_min(_JITTER * sizes[:, None] + 1e-300).sqrt()[:, None]
    ratios, turn = torch.linalg.eigh(whitening.mT @ inside @ whitening)
    distances = ((whitening @ turn).mT @ shift).abs()
    narrow = ratios.clamp(0, 1).sqrt()[..., None].expand_as(distances)
    return SignalLaw(*(e.flatten(1).cpu().numpy() for e in (distances, narrow, 1 + 0 * narrow)))


def people_law(problem: Problem, hessian: Hessian, people: np.ndarray) -> SignalLaw:
    """For each person, where `people` numbers each record's from 0."""
    total = torch.zeros((), dtype=torch.float64, device=problem.device)
    for block in _blocks(problem, hessian, people):
        steps = block.without(block.pulls)
        moves = (block.shares(steps) * steps).mT.flatten(0, 1)
        total = total + moves.T @ moves / steps.shape[2]  # outputs share one variance
    separation = np.empty((2, people.max() + 1))
    for block in _blocks(problem, hessian, people):
        count = block.pulls.shape[2]
        solved = block.without(torch.cat([block.pulls, block.watched.mT], 2))
        steps, covariances = solved[..., :count], []
        for rows in (block.watched, solved[..., count:].mT):
            own = rows @ (block.shares(steps) * steps)
            covariances.append(rows @ total @ rows.mT - own @ own.mT / count)
        separation[:, block.people] = _independent(block.watched @ steps, *covariances).separation()
        with_, without = (each.norm(dim=(1, 2)) for each in (block.watched, solved[..., count:]))
        separation[:, block.people[(without > _UNDETERMINED * with_).cpu().numpy()]] = _CERTAIN
    return as_law(*separation)


def together(laws: Sequence[Law]) -> SignalLaw:
    """Independent signals of the same people."""
    distance, ratio = np.stack([law.separation() for law in laws], 2)
    return as_law(*as_law(distance, ratio).separation())
