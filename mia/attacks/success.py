"""From an attack's scores to guesses, and from guesses to a success rate per record."""

import numpy as np
from numpy.typing import ArrayLike

from mia.attacks.signals import check_ensemble

_CANDIDATES = 512


def _fitted_thresholds(scores: np.ndarray, members: np.ndarray, own: bool) -> np.ndarray:
    """Return each model's most accurate threshold, fitted on the other models or on its `own`."""
    sample = scores.ravel()[:: max(1, scores.size // 200_000) | 1]
    candidates = np.unique(np.quantile(sample, np.linspace(0, 1, _CANDIDATES), method="lower"))
    right = np.empty((len(scores), len(candidates)))
    for model, (row, member) in enumerate(zip(scores, members, strict=True)):
        below = [
            np.searchsorted(np.sort(row.compress(side)), candidates, "right")
            for side in (~member, member)
        ]
        right[model] = below[0] + member.sum() - below[1]
    return candidates[(right if own else right.sum(0) - right).argmax(1)]


def success_rate(
    scores: ArrayLike, members: ArrayLike, *, threshold: float | str = 0.0
) -> np.ndarray:
    """Return each record's attack success rate: the share of models on which the guess is right.

    Parameters
    ----------
    scores : array of shape (models, records)
        An attack's scores. It guesses "member" above the threshold.
    members : boolean array of shape (models, records)
        Whether the model trained on the record.
    threshold : float, "others" or "own"
        A number suits log-ratios; a score equal to it counts as a coin toss. "others" fits each
        model's threshold on the other models. "own" fits it on the labels it is judged on,
        which overstates the attack.

    Returns
    -------
    array of shape (records,)
    """
    scores, members = check_ensemble("scores", scores, members)
    if threshold in ("others", "own"):
        cuts = _fitted_thresholds(scores, members, threshold == "own")
        return ((scores > cuts[:, None]) == members).mean(0)
    if isinstance(threshold, str) or not np.isfinite(threshold):
        raise ValueError(f'threshold must be a number, "others" or "own", got {threshold!r}.')
    tied = scores == threshold
    right = ((scores > threshold) == members) & ~tied
    return (right.sum(0) + tied.sum(0) / 2) / len(scores)
