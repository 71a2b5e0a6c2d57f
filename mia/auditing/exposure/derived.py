"""Derived evidence: accuracies from one model, whose last layer is all that was fitted."""

import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.special import expit, ndtr

from mia._arrays import check_finite
from mia.auditing.exposure.estimate import DERIVED, RISKS, Estimate, Widening, distance_of
from mia.auditing.exposure.last_layer import LastLayerEstimator, LayerScores
from mia.auditing.exposure.law import SignalLaw
from mia.auditing.models.tasks import Labelled
from mia.auditing.notes import Note

_WIDENING = Widening(0.7, 0.1, 1.1, 0.22)
_FAR = 2  # the standard deviation of a margin, past which one Newton step is no guide
_UNLUCKY = 3  # times that deviation, which is about two standard errors of a fresh sample
_THRESHOLDS = np.linspace(-5, 25, 61)  # on a margin
_NO_PENALTY = Note(
    "Nothing confirms the penalty, so the upper ends also allow for training without one.",
    "To narrow them, pass train=. Or train to the minimum, and pass its penalty as ridge=.",
)


def _far_records(law: SignalLaw, margins: np.ndarray, lowered: float) -> np.ndarray:
    """Return the accuracy of a threshold on each far-out record, and ½ for all other records.

    Without the record its margin is N(μ, s²). With it, a margin t − 2s² σ(−t) is pulled up to t.
    So a record that this model gets right by luck, and that has no pull on it, is exposed by the
    draws that would get it wrong. μ is this model's value, `lowered` by so many times s.
    """
    is_far = law.spread_out > _FAR
    spread = law.spread_out[is_far, None]
    mean = (margins - law.shift)[is_far, None] - lowered * spread
    pulled = _THRESHOLDS - 2 * spread**2 * expit(-_THRESHOLDS)
    advantage = np.zeros(is_far.shape)
    advantage[is_far] = (ndtr((_THRESHOLDS - mean) / spread) - ndtr((pulled - mean) / spread)).max(
        1
    )
    return 0.5 + advantage.reshape(len(margins), -1).max(1) / 2


def _risks(law: SignalLaw, worst: SignalLaw, far: np.ndarray, fpr: float) -> pd.DataFrame:
    """Return the risks of a law. The upper ends also hold for the `worst` one.

    `far` has each unit's accuracy and upper end from `_far_records`.
    """
    accuracy, rate = law.success(fpr).values()
    check_finite("The estimate of attack_accuracy", accuracy[:, None])
    highest = np.maximum(accuracy, worst.accuracy())
    interval = _WIDENING.interval(distance_of(accuracy), distance_of(highest))
    accuracy = np.maximum(accuracy, far[0])
    risks = pd.DataFrame(interval).assign(
        attack_accuracy=accuracy, true_positive_rate=rate, separation=law.separation()[0]
    )[RISKS]
    risks["least_high"] = np.maximum(accuracy, far[1])  # below which refits cannot lower it
    risks["accuracy_high"] = risks[["accuracy_high", "least_high"]].max(axis=1)
    return risks


def derived(
    last_layer: LastLayerEstimator, scores: LayerScores, members: Labelled, fpr: float
) -> Estimate:
    """Turn the `scores` that `last_layer` gave into risks with their intervals."""
    worst, notes = scores, scores.notes
    if not scores.facts["ridge_known"]:
        with warnings.catch_warnings():  # a leverage of 1 shows as an upper end of 1
            warnings.filterwarnings("ignore", ".*have a leverage of 1")
            worst = replace(last_layer, ridge=0.0)(members)
        notes = [*notes, _NO_PENALTY]
    far = np.full((2, len(members.targets)), 0.5)
    if members.has_margins:
        far[0] = _far_records(scores.law, members.signals(), 0)
        far[1] = _far_records(worst.law, members.signals(), _UNLUCKY)
    people = None
    if scores.people and worst.people:
        of_people = pd.DataFrame(far.T).groupby(members.units).max().to_numpy().T
        people = _risks(scores.people, worst.people, of_people, fpr)
    # The approximate Hessian was not validated for single records.
    facts = scores.facts | {
        "estimator": "last layer",
        "can_pass": scores.facts["method"] == "exact",
    }
    records = _risks(scores.law, worst.law, far, fpr)
    return Estimate(DERIVED, records, people, facts, notes, scores.columns)
