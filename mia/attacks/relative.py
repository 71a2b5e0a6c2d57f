"""RMIA, the relative attack of Zarifzadeh et al. (2024)."""

import warnings

import numpy as np
from numpy.typing import ArrayLike

from mia.attacks.signals import check_ensemble, record_blocks


def _sum_of_others(values: np.ndarray) -> np.ndarray:
    """Each row's sum over the other rows, by adding: subtracting a dominant term leaves noise."""
    others = np.zeros_like(values)
    others[1:] += values[:-1].cumsum(0)
    others[:-1] += values[:0:-1].cumsum(0)[::-1]
    return others


def rmia(
    losses: ArrayLike,
    members: ArrayLike,
    *,
    online: bool = True,
    gamma: float = 1.0,
    offline_a: float = 0.3,
) -> np.ndarray:
    """Attack every model by comparing each record with that model's non-members.

    With p = exp(−loss), a record's ratio is p under the attacked model over its mean under the
    other models.

    Parameters
    ----------
    losses : array of shape (models, records)
        Negative log-likelihoods. Divide squared errors by twice the noise variance first, or the
        result depends on the target's unit.
    members : boolean array of shape (models, records)
        Whether the model trained on the record.
    online : bool
        If False, the mean is (1 + a)/2 × the mean over non-member models + (1 − a)/2.
    gamma : float
        The factor by which a record's ratio must exceed a non-member's.
    offline_a : float
        The a above, from 0 to 1.

    Returns
    -------
    array of shape (models, records)
        The share of the attacked model's non-members that the record beats.
    """
    losses, members = check_ensemble("losses", losses, members)
    if not (gamma > 0 and 0 <= offline_a <= 1):
        raise ValueError(f"Need gamma > 0 and 0 ≤ offline_a ≤ 1, got {gamma} and {offline_a}.")
    if members.all(1).any():
        raise ValueError(f"Model {members.all(1).argmax()} has no non-member to compare with.")
    ratios, blind = np.empty(losses.shape), 0
    for block in record_blocks(losses.shape):
        values = losses[:, block].astype(float)
        used = np.ones_like(values) if online else (~members[:, block]).astype(float)
        least, count = values.min(0), used.sum(0) - used
        total = _sum_of_others(np.exp(np.maximum(least - values, -700)) * used)
        log_mean = np.log(np.where(count > 0, total, 1) / np.maximum(count, 1)) - least
        if not online:
            log_mean += np.log((1 + offline_a) / 2)
            if offline_a < 1:
                log_mean = np.logaddexp(log_mean, np.log((1 - offline_a) / 2))
        ratios[:, block] = np.where(count > 0, -values - log_mean, 0)
        blind += int((count == 0).any(0).sum())
    if blind:
        warnings.warn(
            f"{blind} records are members of every other model, so some of their ratios are 1, "
            "for no evidence. Train more shadow models.",
            stacklevel=2,
        )
    for ratio, member in zip(ratios, members, strict=True):
        order = ratio.argsort()
        reference = ratio[order][~member[order]]
        ratio[order] = np.searchsorted(reference, ratio[order] - np.log(gamma)) / len(reference)
    return ratios
