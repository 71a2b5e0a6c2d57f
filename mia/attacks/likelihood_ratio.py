"""LiRA, the likelihood-ratio attack of Carlini et al. (2022)."""

import warnings

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import log_ndtr

from mia.attacks.signals import check_ensemble, record_blocks


def _moments(
    values: np.ndarray, side: np.ndarray, leave_out: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Count, mean and sum of squared deviations over the models on one side, less each model."""
    count = side.sum(0, keepdims=True)
    mean = (values * side).sum(0, keepdims=True) / np.maximum(count, 1)
    deviations = (values - mean) * side
    squares = np.square(deviations).sum(0, keepdims=True)
    if not leave_out:
        return count, mean, squares
    rest = count - side
    change = deviations / np.maximum(rest, 1)
    return rest, mean - change, np.maximum(squares - count * deviations * change, 0)


def _pooled_variance(signals: np.ndarray, side: np.ndarray, leave_out: bool) -> np.ndarray:
    squares = freedom = np.zeros((1, 1))
    for block in record_blocks(signals.shape):
        count, _, own = _moments(signals[:, block].astype(float), side[:, block], leave_out)
        squares = squares + own.sum(1, keepdims=True)
        freedom = freedom + np.maximum(count - 1, 0).sum(1, keepdims=True)
    return np.asarray(squares / np.maximum(freedom, 1))


def fitted_gaussians(signals: np.ndarray, members: np.ndarray) -> dict[str, np.ndarray]:
    """Each record's ``mean_in``, ``mean_out``, ``spread_in`` and ``spread_out``, as LiRA fits them.

    A record that lacks one side gets equal Gaussians, which give no evidence.
    """
    fitted, values = {}, signals.astype(float)
    known = members.any(0) & ~members.all(0)
    for name, side in (("in", members), ("out", ~members)):
        count, mean, squares = (part[0] for part in _moments(values, side, leave_out=False))
        pooled = squares.sum() / max(np.maximum(count - 1, 0).sum(), 1)
        variance = np.where(count > 1, squares / np.maximum(count - 1, 1), pooled)
        variance = np.maximum(variance, np.maximum(1e-12 * values.var(0), 1e-60))
        fitted[f"mean_{name}"] = np.where(known, mean, 0)
        fitted[f"spread_{name}"] = np.where(known, np.sqrt(variance), 1)
    return fitted


def lira(
    signals: ArrayLike,
    members: ArrayLike,
    *,
    online: bool = True,
    pooled_variance: bool = False,
    leave_out: bool = True,
) -> np.ndarray:
    """Attack every model with Gaussians fitted, record by record, on the other models.

    Parameters
    ----------
    signals : array of shape (models, records)
        The logit margin or the residual. Offline, a larger signal must suggest a member.
    members : boolean array of shape (models, records)
        Whether the model trained on the record.
    online : bool
        If False, use only the models that did not train on a record.
    pooled_variance : bool
        Share one variance among all records, which is steadier with few models. A record with a
        single model on one side always uses it.
    leave_out : bool
        If False, the attacked model is part of its own fit, which overstates the attack.

    Returns
    -------
    array of shape (models, records)
        Online, log p(signal | member) − log p(signal | non-member). Offline, the log-odds of the
        signal's quantile among non-members. It is 0, for no evidence, where the other models
        never or always trained on the record; a warning counts those records.

    Examples
    --------
    >>> import numpy as np
    >>> from mia.attacks import lira
    >>> rng = np.random.default_rng(0)
    >>> members = rng.random((100, 50)) < 0.5
    >>> ratios = lira(rng.normal(size=members.shape) + 10 * members, members)
    >>> bool(((ratios > 0) == members).all())
    True
    """
    signals, members = check_ensemble("signals", signals, members)
    sides = (~members, members) if online else (~members,)
    fallbacks = [
        _pooled_variance(signals, side, leave_out)
        if pooled_variance or side.sum(0).min() <= 2
        else 0.0
        for side in sides
    ]
    result, blind = np.empty(signals.shape), 0
    for block in record_blocks(signals.shape):
        values = signals[:, block].astype(float)
        values -= values[0].copy()  # so that a constant record is exactly 0
        # Without a floor, a side whose signals are all equal would have no density.
        floor = np.maximum(1e-12 * values.var(0), 1e-300)
        terms, known = [], np.ones(values.shape, bool)
        for side, fallback in zip(sides, fallbacks, strict=True):
            count, mean, squares = _moments(values, side[:, block], leave_out)
            variance = fallback
            if not pooled_variance:
                variance = np.where(count > 1, squares / np.maximum(count - 1, 1), fallback)
            variance = np.maximum(variance, floor)
            known &= count > 0
            if online:
                terms.append(np.square(values - mean) / variance + np.log(variance))
            else:
                z = (values - mean) / np.sqrt(variance)
                terms = [2 * log_ndtr(z), 2 * log_ndtr(-z)]
        result[:, block] = np.where(known, (terms[0] - terms[1]) / 2, 0)
        blind += int((~known).any(0).sum())
    if blind:
        warnings.warn(
            f"{blind} records lack a member or a non-member among the other models, so some of "
            "their log-ratios are 0, for no evidence. Train more shadow models.",
            stacklevel=2,
        )
    return result
