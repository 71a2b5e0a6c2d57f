"""The signal's law of any model, from a few more models of its recipe.

Seven refits in eight train on half of the records, and give each record's law at that size. The
eighth lacks only an eighth of them. Beside the user's own model it shows how much of the shift is
left near the full size: all of it for a forest, and about half for a linear model.
"""

from dataclasses import dataclass
from itertools import product

import numpy as np

from mia.exposure.ensemble import Ensemble, RefitError
from mia.exposure.law import Estimate, SignalLaw
from mia.exposure.shrinkage import Shrunk, shrunk
from mia.exposure.splits import all_but, alone, halves, strata
from mia.models.labels import Labelled
from mia.models.model import Caveat
from mia.models.predictions import bounded

DEFAULT_REFITS = LEAST_REFITS = 8
LEAST_RECORDS = 20
_PARTS = 8
_TRENDS = (0.3, 1.2)  # what is believed of the shift at full size, over that at half
_NOT_MEMBERS = (
    "The model treats these records as its refits treat those that they never saw. Either they are "
    "not its training records, or it was trained in another way, such as with early stopping or "
    "weights. The numbers describe the refits: to mend that, pass train=."
)
_NO_SHIFT = (
    "The refits treat their own records like all others. Either the model leaks too little for "
    "them to measure, or they were not trained only on the rows that they were given."
)


def _trend(laws: Shrunk, own: np.ndarray, large: np.ndarray, members: np.ndarray) -> float:
    """The shift at full size over that at half, taken one standard error high, to be safe."""
    weights = np.clip(laws.shift / laws.error, -3, 3) / laws.error
    at_half, at_full = (
        (weights * shift).sum(-1)[~members]
        for shift in (np.broadcast_to(laws.measured, large.shape), own - large)
    )
    if not (total := at_half.sum()) > 0:
        return 1.0
    ratio = at_full.sum() / total
    # A few records can agree by chance, so the error is no less than it would be at a ratio of 1.
    ratio += max(np.linalg.norm(at_full - each * at_half) for each in (ratio, 1)) / total
    return float(np.clip(max(ratio, 0) ** (1 / np.log2(2 - 2 / _PARTS)), *_TRENDS))


def _ties(signals: np.ndarray, members: np.ndarray) -> np.ndarray:
    """How often a model with the record and one without it give the same signals."""
    tied = sum(
        members[i] & ~members[j] & np.isclose(signals[i], signals[j], 1e-12, 0).all(1)
        for i, j in product(range(min(len(members), 16)), repeat=2)
    )
    return np.asarray(tied / np.maximum(members[:16].sum(0) * (~members[:16]).sum(0), 1))


def _doubts(laws: Shrunk, own: np.ndarray) -> list[str]:
    """Whether the refits tell their own records from others, and the user's model agrees."""
    z, unit = laws.measured / laws.error, np.sqrt(laws.variance_in + laws.variance_out)
    distance = np.clip(laws.shift / unit, -3, 3)
    side = np.clip((own - laws.middle) / unit, -3, 3) * distance
    if np.mean(distance**2) > 0.25 and side.mean() < -0.25 * np.mean(distance**2):
        return [Caveat(_NOT_MEMBERS)]
    # By chance alone, a mean of z has a standard error of about 1 / √records.
    drift = max(np.abs((z * sign).mean(0)).max() for sign in (1, np.sign(laws.middle)))
    return [Caveat(_NO_SHIFT)] * bool(drift * np.sqrt(len(z)) < 3 and np.abs(z).max() < 5)


@dataclass(frozen=True)
class RefitEstimator:
    """The law from `count` models of an `ensemble`, and the user's `own` records × signals."""

    ensemble: Ensemble
    own: np.ndarray
    count: int

    def __call__(self, members: Labelled) -> Estimate:
        labels, generator = strata(members), np.random.default_rng(0)
        if (tried := ~alone(labels)).sum() < LEAST_RECORDS:
            raise RefitError(
                f"Refits need {LEAST_RECORDS} records that share their class with another, and "
                f"there are {tried.sum()}. Take every record of so small a model as exposed."
            )
        large = all_but(labels, _PARTS, generator)[: self.count // _PARTS]
        masks = np.r_[halves(labels, self.count - len(large), generator), large]
        signals, done, notes = self.ensemble.train(masks, generator, "refits")
        half = (np.arange(self.count) < self.count - len(large))[done]
        signals = bounded(np.r_[signals, self.own[None]], members.task)[:, tried]
        signals, own, masks = signals[:-1], signals[-1], masks[done][:, tried]
        if (signals == signals[0]).all():
            raise RefitError(
                "All refits gave the very same signals, so they measure nothing. Each must be "
                "trained afresh, on its own rows only: pass such a function as train=."
            )
        each = [shrunk(s.T, masks[half], members.task == "regression") for s in signals[half].T]
        laws = Shrunk(
            *(np.stack(v, 1) for v in zip(*(vars(e).values() for e in each), strict=True))
        )
        trend = _trend(laws, own, signals[~half], masks[~half])
        law = _at_full_size(laws, trend, _ties(signals[half], masks[half]), tried)
        if not tried.all():
            notes.append(
                f"{(~tried).sum()} records are alone in their class. No refit could lack them, and "
                "a model that knows the class gives them away, so they count as certain."
            )
        facts = {"estimator": "refits", "refits": int(done.sum()), "trend": trend}
        return Estimate(law, {"separation": law.separation()[0]}, facts, notes + _doubts(laws, own))


def _at_full_size(laws: Shrunk, trend: float, ties: np.ndarray, tried: np.ndarray) -> SignalLaw:
    """The variance falls as the shift does, and the two spreads draw together."""

    def filled(values: np.ndarray, otherwise: float) -> np.ndarray:
        whole = np.full((len(tried), *values.shape[1:]), otherwise)
        whole[tried] = values
        return whole

    # An attack gains as much from a wider member's law as from a narrower one.
    narrow, wide = np.sort([laws.variance_in, laws.variance_out], 0) * trend
    ratio = np.sqrt(narrow / wide) ** min(trend, 1) ** 2
    shift, spread = filled(np.abs(laws.shift) * trend, 1.0), filled(np.sqrt(wide), 0.0)
    return SignalLaw(
        shift, spread * filled(ratio, 1.0), spread, from_one_model=False, ties=filled(ties, 0.0)
    )
