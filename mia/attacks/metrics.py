"""How well one ranking of records recovers another, and how well an attack separates members."""

import warnings
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
from sklearn.metrics import roc_curve

BANDS = {"top 1%": 0.01, "1-5%": 0.05, "5-20%": 0.2, "20-50%": 0.5, "the rest": 1.0}


def _pair(**arrays: ArrayLike) -> list[np.ndarray]:
    checked = [np.asarray(values, dtype=float) for values in arrays.values()]
    if checked[0].shape != checked[1].shape or not checked[0].size:
        shapes = " and ".join(str(values.shape) for values in checked)
        raise ValueError(f"{' and '.join(arrays)} need one shape, not empty, and have {shapes}.")
    for name, values in zip(arrays, checked, strict=True):
        if np.isnan(values).any():
            raise ValueError(f"{name} is NaN at position {np.isnan(values).argmax()}. Replace it.")
    return [values.ravel() for values in checked]


def top_count(share: float, records: int) -> int:
    """Return how many records a top share holds."""
    if not 0 < share <= 1:
        raise ValueError(f"A top share is a fraction above 0 and at most 1, got {share}.")
    return max(1, round(share * records))


def chance_in_top(values: np.ndarray, share: float) -> np.ndarray:
    """Return each record's probability of being in the top share when ties are broken at random."""
    count = top_count(share, len(values))
    cut = np.partition(values, -count)[-count]
    above, tied = values > cut, values == cut
    return np.asarray(above + tied * ((count - above.sum()) / tied.sum()))


def band_weights(values: np.ndarray) -> dict[str, np.ndarray]:
    """Return the weights that average over each of `BANDS`, for records ranked by `values`."""
    tops = np.diff([chance_in_top(values, share) for share in BANDS.values()], axis=0, prepend=0)
    return {band: top / top.sum() for band, top in zip(BANDS, tops, strict=True) if top.any()}


class Ranking:
    """Records in order of `values`. It keeps its tops and ranks, for many comparisons."""

    def __init__(self, values: np.ndarray) -> None:
        self._values, self._tops = values, dict[float, np.ndarray]()

    def _top(self, share: float) -> np.ndarray:
        if share not in self._tops:
            self._tops[share] = chance_in_top(self._values, share)
        return self._tops[share]

    @cached_property
    def _centred_ranks(self) -> np.ndarray:
        # Tied values share their mean rank, so this can skip the slow stable sort of `rankdata`.
        _, groups, counts = np.unique(self._values, return_inverse=True, return_counts=True)
        return np.asarray((counts.cumsum() - counts / 2 - len(groups) / 2)[groups])

    def recall(self, scores: "Ranking", share: float, within: float) -> float:
        """Return `top_k_recall`, with this ranking as the truth."""
        return float(self._top(share) @ scores._top(within) / top_count(share, len(self._values)))

    def correlation(self, scores: "Ranking") -> float:
        """Return `spearman`, with this ranking as the truth."""
        one, other = self._centred_ranks, scores._centred_ranks
        if not (scale := np.sqrt((one @ one) * (other @ other))):
            warnings.warn("A ranking is constant, so its correlation is taken as 0.", stacklevel=3)
            return 0.0
        return float(one @ other / scale)


def top_k_recall(
    truth: ArrayLike, scores: ArrayLike, truth_share: float = 0.01, score_share: float = 0.05
) -> float:
    """Return the share of `truth`'s top records that are among `scores`' top records.

    A top share holds max(1, round(share × records)) records. The result is the expectation over
    independent random tie-breaks, so the records' order cannot matter.

    >>> from mia.attacks import top_k_recall
    >>> top_k_recall([4, 3, 2, 1], [1, 1, 1, 1], 0.25, 0.5)
    0.5
    """
    wanted, ranking = map(Ranking, _pair(truth=truth, scores=scores))
    return wanted.recall(ranking, truth_share, score_share)


def spearman(truth: ArrayLike, scores: ArrayLike) -> float:
    """Return Spearman's rank correlation. A constant ranking gives 0, with a warning."""
    wanted, ranking = map(Ranking, _pair(truth=truth, scores=scores))
    return wanted.correlation(ranking)


def _labelled(scores: ArrayLike, members: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    scores, members = _pair(scores=scores, members=members)
    inside = members == 1
    if not (0 < inside.sum() == np.count_nonzero(members) < len(members)):
        raise ValueError("members must hold both True and False, and nothing else.")
    return scores, inside


def roc(scores: ArrayLike, members: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """Return false- and true-positive rates at every threshold, over all models and records."""
    scores, members = _labelled(scores, members)
    false, true, _ = roc_curve(members, scores, drop_intermediate=False)
    return false, true


def tpr_at_fpr(scores: ArrayLike, members: ArrayLike, fpr: ArrayLike) -> np.ndarray:
    """Return the true-positive rate at each rate in `fpr`, with ties broken at random."""
    rates = np.asarray(fpr, dtype=float)
    if not ((rates >= 0) & (rates <= 1)).all():
        raise ValueError(f"fpr must be a fraction from 0 to 1, got {fpr!r}.")
    scores, members = _labelled(scores, members)
    sides = [np.sort(-scores.compress(side)) for side in (~members, members)]
    # Only the corners of the ROC curve that lie next to these rates are computed.
    near = (rates.reshape(-1, 1) * len(sides[0])).astype(int) + [-1, 0, 1]
    cuts = np.unique(sides[0].take(near, mode="clip"))
    false, true = (
        np.append(np.c_[s.searchsorted(cuts), s.searchsorted(cuts, "right")] / len(s), 1)
        for s in sides
    )
    return np.asarray(np.interp(rates, false, true))
