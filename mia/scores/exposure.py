"""From the law of an attack's signal, with and without a record, to the attack's success."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np
from scipy.special import ndtr, ndtri

from mia.scores.columns import SIGNAL
from mia.scores.inputs import slices

# Past these the attack is always right, and the formulas would only lose digits.
_LARGEST_DISTANCE = 1e3
_LEAST_RATIO = 1e-6
_SHARED = 0.75  # the part of the earlier layers' leak that is the same for every record


def accuracy(distance: np.ndarray, ratio: np.ndarray) -> np.ndarray:
    """Balanced accuracy of the best test between N(0, 1) and N(distance, ratio²), ratio ≤ 1.

    That is ½ + ½ × their total variation distance.
    """
    # The densities cross at two points; in the member's own units they solve a quadratic.
    log_ratio, narrowing = -2 * np.log(ratio), 1 - ratio**2
    root = np.sqrt(distance**2 + narrowing * log_ratio) + ratio * distance
    with np.errstate(divide="ignore", invalid="ignore"):
        low = np.where(root > 0, -(distance**2 + log_ratio) / root, 0)
        high = np.where(narrowing > 0, root / narrowing, np.inf)
    member = ndtr(high) - ndtr(low)
    other = ndtr(distance + ratio * high) - ndtr(distance + ratio * low)
    return np.asarray(np.clip(0.5 + (member - other) / 2, 0.5, 1))


def true_positive_rate(distance: np.ndarray, ratio: np.ndarray, fpr: float) -> np.ndarray:
    """Power of the same test at a false-positive rate.

    It accepts an interval centred on distance / (1 − ratio²), whose lower end is bisected.
    """
    centre = distance / np.maximum(1 - ratio**2, 1e-12)
    low, high = np.minimum(ndtri((1 - fpr) / 2), centre), np.minimum(-ndtri(fpr), centre)
    low = np.minimum(low, high) - 8
    for _ in range(45):
        middle = (low + high) / 2
        too_wide = ndtr(-middle) - ndtr(middle - 2 * centre) > fpr
        low, high = np.where(too_wide, middle, low), np.where(too_wide, high, middle)
    power = ndtr((distance - high) / ratio) - ndtr((distance + high - 2 * centre) / ratio)
    return np.asarray(np.clip(power, fpr, 1))


def separation(law: Mapping[str, np.ndarray], rows: slice) -> tuple[np.ndarray, np.ndarray]:
    """The two laws' distance and the ratio of their spreads, in the non-member's unit."""
    shift, inside, outside = (law[name][rows] for name in SIGNAL)
    outside = np.maximum(outside, shift / _LARGEST_DISTANCE)
    known = outside > 0
    outside = np.where(known, outside, 1)
    ratio = np.where(known, np.clip(inside / outside, _LEAST_RATIO, 1), 1)
    # At high leverage the shift carries this model's own noise, which the top records owe part of
    # their rank to. The factor takes that part out, and is 1 at low leverage.
    return shift / outside * (2 * ratio / (1 + ratio)), ratio


def learned_gain(
    shift: np.ndarray, inside: np.ndarray, held_out: np.ndarray
) -> tuple[float, float]:
    """How many times further than the last layer's `shift` membership really moves the signal.

    `inside` and `held_out` are the signals of members and of other records. Returns the gain,
    shrunk toward 1 where it could be chance, and the standard error that it had.
    """
    if not (predicted := shift.mean()) > 0:
        return 1.0, 0.0
    excess = (inside.mean() - held_out.mean()) / predicted - 1
    error = np.sqrt(inside.var() / len(inside) + held_out.var() / len(held_out)) / predicted
    return float(1 + (excess - error**2 / excess if excess > error else 0)), float(error)


def exposure_columns(
    law: Mapping[str, np.ndarray], names: Sequence[str], fpr: float, gain: float = 1.0
) -> dict[str, np.ndarray]:
    """Those of ``attack_accuracy`` and ``true_positive_rate`` that are among `names`."""
    formulas: dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
        "attack_accuracy": accuracy,
        "true_positive_rate": partial(true_positive_rate, fpr=fpr),
    }
    columns = {name: np.empty_like(law["shift"]) for name in formulas.keys() & set(names)}
    if not columns:
        return columns
    parts = list(slices(len(law["shift"]), 2**14))
    # A shift `gain` times as large comes with 2 × gain − 1 times the variance.
    extra = gain / np.sqrt(2 * gain - 1) - 1
    mean = sum(separation(law, rows)[0].sum() for rows in parts) / len(law["shift"])
    for rows in parts:
        distance, ratio = separation(law, rows)
        distance += extra * ((1 - _SHARED) * distance + _SHARED * mean)
        for name, column in columns.items():
            column[rows] = formulas[name](distance, ratio)
    return columns
