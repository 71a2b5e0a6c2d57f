"""The signal's law from a few refits, where each record borrows from those at a like level.

Three or four values on a side are too few for a variance, and the largest raw shifts are mostly
noise. The constants were chosen on the development cases of the chapter on refits.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

_SPREAD_WINDOW, _SHIFT_WINDOW = 2, 5  # times the root of the number of records
_SCALE_FREEDOM = 6  # the prior's degrees of freedom, for the size of a record's two variances
_RATIO_FREEDOM = 12  # and for their ratio
_LEAST_PRIOR_VARIANCE = 0.1  # of a shift, over that of its noise
_MOST_SHRINKAGE = 3  # standard errors, so that one exposed record among safe ones stays exposed


@dataclass(frozen=True)
class Shrunk:
    """One signal of each record, at the size of the refits."""

    middle: np.ndarray  # between the two means
    measured: np.ndarray  # the mean in, less the mean out
    error: np.ndarray  # its standard error
    shift: np.ndarray  # the same difference, shrunk
    variance_in: np.ndarray
    variance_out: np.ndarray


@dataclass(frozen=True)
class _Neighbours:
    """The records on either side of each one, in some order."""

    order: np.ndarray
    width: float

    def mean(self, values: np.ndarray, robust: bool = False) -> np.ndarray:
        window = {
            "window": round(self.width * len(values) ** 0.5),
            "center": True,
            "min_periods": 1,
        }
        ordered, result = pd.Series(values[self.order]), np.empty(len(values))
        if robust:  # one wild variance would hide all its neighbours
            ordered = ordered.clip(upper=10 * ordered.rolling(**window).quantile(0.9, "lower"))
        result[self.order] = ordered.rolling(**window).mean()
        return result


def _side(signals: np.ndarray, side: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the count, the mean and the sum of squared deviations."""
    mean = signals.mean(0, where=side)
    return side.sum(0), mean, np.square(signals - mean).sum(0, where=side)


def shrunk(signals: np.ndarray, members: np.ndarray, signed: bool) -> Shrunk:
    """Estimate one signal's law from models × records, by empirical Bayes.

    `signed` says that a signal and its negative are alike, as for a residual.
    """
    counts, means, squares = map(
        np.array, zip(_side(signals, members), _side(signals, ~members), strict=True)
    )
    middle, measured, freedom = means.mean(0), means[0] - means[1], counts - 1
    sign = np.where(signed & (middle > 0), -1, 1)
    order = np.argsort(sign * middle, kind="stable")

    varied = np.ptp(signals, axis=0)
    least = np.square(1e-5 * np.median(varied[varied > 0]) if varied.any() else 1.0)
    near = _Neighbours(order, _SPREAD_WINDOW)
    priors = np.maximum([near.mean(each, robust=True) for each in squares / freedom], least)
    scale = ((squares / priors).sum(0) + _SCALE_FREEDOM) / (freedom.sum(0) + _SCALE_FREEDOM)
    variances = (squares + _RATIO_FREEDOM * scale * priors) / (freedom + _RATIO_FREEDOM)
    error = np.sqrt((variances / counts).sum(0))

    # The prior's mean is linear in the log of the spread, since unstable records also move more.
    near, z = _Neighbours(order, _SHIFT_WINDOW), sign * measured / error
    spread = np.log(error) - near.mean(np.log(error))
    expected = near.mean(z) + spread * near.mean(spread * (z - near.mean(z))) / (
        near.mean(spread**2) + 0.05
    )
    total = np.maximum(near.mean(np.square(z - expected)), 1 + _LEAST_PRIOR_VARIANCE)
    z -= np.clip((z - expected) / total, -_MOST_SHRINKAGE, _MOST_SHRINKAGE)
    return Shrunk(middle, measured, error, sign * z * error, *variances)
