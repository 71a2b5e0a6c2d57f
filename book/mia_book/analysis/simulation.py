"""Brute force: draw whole data sets, and fit them with and without one record."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg import toeplitz

from mia.theory.quantities import checked

_CELLS_PER_BATCH = 2**21
_LEAST_DRAWS = 1000


class Draws(NamedTuple):
    """One entry per data set. With several outputs, residuals have a column for each."""

    leverage: np.ndarray  # the record's entry on the hat matrix's diagonal
    inside: np.ndarray  # its residual when it is trained on
    outside: np.ndarray  # and when it is not
    other_leverage: np.ndarray  # the population leverage of one of the other records
    other_error: np.ndarray  # and its first output's noise


@dataclass(frozen=True)
class Regression:
    """One fixed record among n − 1 random ones, whose features i and j have the covariance
    `correlation`^|i − j| times a scale of their own."""

    n: int
    p: int
    noise: float
    correlation: float
    leverage: float
    error: float

    def __post_init__(self) -> None:
        if self.p < 1 or self.n <= self.p + 2:
            raise ValueError(
                f"n = {self.n} and p = {self.p} are impossible: with n ≤ p + 2 a non-member's mean "
                "loss is infinite. Choose p ≥ 1 and n > p + 2."
            )
        if not -1 < self.correlation < 1:
            raise ValueError(f"correlation must be between -1 and 1, got {self.correlation}.")
        if not self.leverage > 0:
            raise ValueError(f"leverage must be above 0, got {self.leverage}.")
        checked(**self.quantities)

    @property
    def quantities(self) -> dict[str, float]:
        """The arguments of the closed forms."""
        names = ("leverage", "error", "noise")
        return {**{name: getattr(self, name) for name in names}, "dof": self.n - self.p}

    def simulate(
        self,
        draws: int,
        seed: int,
        *,
        tails: float | None = None,
        unequal_noise: bool = False,
        mixing: np.ndarray | None = None,
    ) -> Draws:
        """Fit `draws` data sets twice each.

        `tails` makes the features Student's t with that many degrees of freedom, and
        `unequal_noise` ties the noise to the record's own direction; both keep the variances.
        With a q × q `mixing` M there are q outputs, with noise covariance σ²MᵀM and error ε·1/√q.
        """
        if draws < _LEAST_DRAWS:
            raise ValueError(f"draws must be {_LEAST_DRAWS} or more for the checks, got {draws}.")
        generator, p = np.random.default_rng(seed), self.p
        root = np.linalg.cholesky(toeplitz(self.correlation ** np.arange(p))).T
        root = root * np.geomspace(0.5, 2, p)
        direction = generator.normal(size=p)
        direction /= np.linalg.norm(direction)
        matrix = np.eye(1) if mixing is None else mixing
        theta = generator.normal(size=(p, len(matrix)))
        x = np.sqrt(self.leverage) * direction @ root
        y = x @ theta + self.error / np.sqrt(len(matrix))
        parts, size = [], max(1, _CELLS_PER_BATCH // (self.n * p))
        for start in range(0, draws, size):
            shape = (min(size, draws - start), self.n - 1)
            white = generator.standard_normal((*shape, p))
            if tails:
                white *= np.sqrt((tails - 2) / generator.chisquare(tails, (*shape, 1)))
            noise = self.noise * generator.standard_normal((*shape, len(matrix))) @ matrix
            if unequal_noise:
                noise *= np.abs(white @ direction)[..., None]
            others = white @ root
            gram, cross = others.mT @ others, others.mT @ (others @ theta + noise)
            without = np.linalg.solve(gram, cross)
            column = np.broadcast_to(x[:, None], (len(gram), p, 1))
            right = np.concatenate([column, cross + np.outer(x, y)], axis=2)
            fitted = x @ np.linalg.solve(gram + np.outer(x, x), right)
            another = np.square(white[:, 0]).sum(1), noise[:, 0, 0].copy()
            parts.append((fitted[:, 0], y - fitted[:, 1:], y - x @ without, *another))
        leverage, inside, outside, *other = (
            np.concatenate(part) for part in zip(*parts, strict=True)
        )
        if mixing is None:
            inside, outside = inside[:, 0], outside[:, 0]
        return Draws(leverage, inside, outside, *other)
