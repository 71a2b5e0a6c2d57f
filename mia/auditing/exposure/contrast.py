"""What the signals of members and of other records, as two samples, say of a model's leak."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.special import ndtri

_LEVELS = (np.arange(200) + 0.5) / 200  # at which quantiles are compared
_SMOOTHING = 8  # of those levels


@dataclass(frozen=True)
class Contrast:
    """Members against non-members of one model, or the mean over several."""

    gain: float  # the mean shift over the last layer's, shrunk toward 1 where it could be chance
    error: float  # its standard error
    clarity: float  # the mean shift in standard errors
    distance: float  # that which the best test with the same two thresholds for all achieves
    distance_error: float  # roughly
    narrowing: float  # the members' spread over the others', at most 1
    profile: np.ndarray  # the differences of their quantiles, in rising order, with a mean of 1


def _interval_distance(inside: np.ndarray, outside: np.ndarray) -> float:
    """Return the distance between Gaussians that two thresholds would separate as well.

    The advantage of the best two thresholds is Kuiper's statistic, less its value by chance.
    """
    both = np.r_[inside, outside]
    below = [
        np.searchsorted(np.sort(side), both, "right") / len(side) for side in (inside, outside)
    ]
    by_chance = np.pi / 2 * (1 / len(inside) + 1 / len(outside))
    advantage = np.sqrt(max(np.ptp(below[1] - below[0]) ** 2 - by_chance, 0))
    return float(2 * ndtri((1 + advantage) / 2))


def contrast(shift: np.ndarray, inside: np.ndarray, outside: np.ndarray, centred: bool) -> Contrast:
    """Compare the signals of members and of other records with the last layer's `shift`.

    A margin's spread is `centred` on its mean. A residual's is not.
    """
    inside, outside = (side.reshape(len(side), -1).mean(1) for side in (inside, outside))
    gap, predicted = inside.mean() - outside.mean(), shift.mean()
    noise = np.sqrt(inside.var() / len(inside) + outside.var() / len(outside))
    excess, error = (gap / predicted - 1, noise / predicted) if predicted > 0 else (0.0, 0.0)
    quantiles = np.quantile(inside, _LEVELS), np.quantile(outside, _LEVELS)  # so without outliers
    narrow, wide = (np.linalg.norm(each - centred * each.mean()) for each in quantiles)
    moves = gaussian_filter1d(np.subtract(*quantiles), _SMOOTHING, mode="nearest").clip(0)
    return Contrast(
        gain=float(1 + (excess - error**2 / excess if excess > error else 0)),
        error=float(error),
        clarity=float(gap / noise) if noise else 0.0,
        distance=_interval_distance(inside, outside),
        distance_error=1.25 * (1 / len(inside) + 1 / len(outside)) ** 0.5,
        narrowing=float(narrow / wide) if narrow < wide else 1.0,
        profile=np.sort(moves) / moves.mean() if moves.any() else np.ones_like(moves),
    )


def pooled(contrasts: Sequence[Contrast]) -> Contrast:
    """Return the mean of several models' contrasts."""
    values = zip(*(vars(each).values() for each in contrasts), strict=True)
    means: list[Any] = [sum(each) / len(contrasts) for each in values]
    return Contrast(*means)
