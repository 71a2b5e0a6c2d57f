"""Models that are read from outside: by what they predict, or by a user's own function."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils import get_tags

from mia._arrays import as_array
from mia.models.data import Data
from mia.models.estimators import estimator_inputs, parts
from mia.models.model import Reading

_LEAST_PROBABILITY = np.finfo(float).tiny
_CERTAIN = 690  # log-odds that only a probability of 0 gives, among up to a million classes


def bounded(margins: np.ndarray, task: str) -> np.ndarray:
    """Several models' margins, with those of certainty one step past the largest other one.

    A forest often says 0 or 1, and its log-odds would be whatever number stands for infinity.
    """
    if task not in ("classification", "multilabel"):
        return margins
    certain = np.abs(margins) > _CERTAIN
    step = np.abs(margins).max(initial=0, where=~certain) + np.log(2)
    return np.where(certain, np.sign(margins) * step, margins)


def _log(probabilities: Any) -> np.ndarray:
    dense = probabilities.toarray() if sparse.issparse(probabilities) else probabilities
    return np.asarray(np.log(np.maximum(np.asarray(dense, float), _LEAST_PROBABILITY)))


def _scores(estimator: Any, inputs: Any, classes: Any, several: bool) -> np.ndarray:
    """The most that a classifier tells: logits for its classes, or one for each of its labels."""
    if hasattr(estimator, "predict_proba"):
        chances = estimator.predict_proba(inputs)
        if isinstance(chances, list):  # a label's own classes, which may be just one
            chances = np.stack([p @ c for p, c in zip(chances, classes, strict=True)], 1)
        logs = _log(chances).reshape(chances.shape[0], -1)
        return logs - _log(1 - np.exp(logs)) if several or logs.shape[1] == 1 else logs
    if hasattr(estimator, "decision_function"):
        scores = np.asarray(estimator.decision_function(inputs), float)
        return scores.reshape(len(scores), -1)
    predicted = as_array(estimator.predict(inputs))
    return _log(predicted) - _log(1 - predicted) if several else _log(predicted[:, None] == classes)


@dataclass(frozen=True)
class PredictingModel:
    """Any estimator in scikit-learn's style."""

    estimator: Any

    def read(self, data: Data) -> Reading:
        """Its scores for the classes, or its predictions, on every record."""
        estimator = self.estimator
        data, inputs, record = estimator_inputs(estimator, data)
        name = type(final := parts(estimator)[1]).__name__
        kind = get_tags(final).estimator_type if isinstance(final, BaseEstimator) else None
        if kind not in (None, "classifier", "regressor") or not hasattr(estimator, "predict"):
            raise TypeError(
                f"A {name} predicts no target. Pass signal=, a function from (model, rows) to what "
                "an attacker would watch, such as model.score_samples(X[rows])."
            )
        reading = Reading(name, np.empty(0), data.targets, ids=data.index, record=record)
        classes = getattr(estimator, "classes_", None)
        if classes is None and not hasattr(estimator, "predict_proba"):
            outputs = np.asarray(estimator.predict(inputs), float)
            return replace(reading, outputs=outputs.reshape(len(outputs), -1), task="regression")
        several = np.ndim(data.targets) == 2 and np.shape(data.targets)[1] > 1
        if several and not np.isin(as_array(data.targets), (0, 1)).all():
            raise ValueError(
                "targets has several columns of classes. Pass labels of 0 and 1, or signal=."
            )
        reading.outputs = _scores(estimator, inputs, classes, several)
        reading.task = "multilabel" if several else "classification"
        reading.probabilistic = hasattr(estimator, "predict_proba")
        if classes is not None and not several:
            reading.classes = as_array(classes).tolist()
            reading.predict = lambda: estimator.predict(inputs)
        return reading


@dataclass(frozen=True)
class SignalModel:
    """Any model, with a user's function from it and some rows to each one's signal."""

    model: Any
    signal: Callable[[Any, np.ndarray], Any]

    def read(self, data: Data) -> Reading:
        """The signals, in the place of outputs."""
        inputs = data.inputs
        count = inputs.shape[0] if hasattr(inputs, "shape") else len(inputs)
        signals = as_array(self.signal(self.model, np.arange(count)))
        if signals.shape != (count,) or signals.dtype.kind not in "biuf":
            raise ValueError(
                f"signal gave {signals.dtype} of shape {signals.shape} for {count} rows. "
                "Return one number for each row."
            )
        reading = Reading(type(self.model).__name__, signals[:, None].astype(float), None)
        record = getattr(inputs, "iloc", inputs).__getitem__
        return replace(reading, task="signal", probabilistic=False, ids=data.index, record=record)
