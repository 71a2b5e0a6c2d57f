"""Reading the last layer, and the penalty it was trained with, out of a scikit-learn estimator."""

import inspect
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse, special
from sklearn import linear_model as linear
from sklearn.exceptions import NotFittedError
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import Pipeline
from sklearn.utils import compute_class_weight
from sklearn.utils.validation import check_is_fitted

from mia._arrays import slices
from mia._progress import progress
from mia.models.data import Data, is_hugging_face_dataset
from mia.models.model import LastLayer, Reading
from mia.models.rows import Rows
from mia.models.steps import learned_steps
from mia.scores.records import check_size

_RECORDS_PER_BATCH = 4096
_ACTIVATIONS: dict[str, Any] = {
    "relu": lambda units: np.maximum(units, 0),
    "tanh": np.tanh,
    "logistic": special.expit,
    "identity": lambda units: units,
}
_RIDGES = (linear.Ridge, linear.RidgeCV, linear.RidgeClassifier, linear.RidgeClassifierCV)
_SPARSE_REGRESSORS = (linear.ElasticNet, linear.ElasticNetCV, linear.LassoCV)  # and Lasso
_MLPS = (MLPClassifier, MLPRegressor)


def _parts(model: Any) -> tuple[list[Any], Any]:
    """The transformers, and the final estimator."""
    model = getattr(model, "best_estimator_", model)
    if not isinstance(model, Pipeline):
        return [], model
    inner, final = _parts(model[-1])
    return [
        step for _, step in model.steps[:-1] if step not in (None, "passthrough")
    ] + inner, final


def _one_value(name: str, values: Any) -> float:
    if len(distinct := np.unique(values)) > 1:
        raise ValueError(f"The estimator has one {name} per output. Audit one output at a time.")
    return float(distinct[0])


def _penalty(final: Any, weights: np.ndarray) -> tuple[float, bool]:
    """λ on the summed loss, and whether an L1 term selects features."""
    if isinstance(final, linear.LinearRegression):
        return 0.0, bool(final.positive)
    if isinstance(final, _RIDGES):
        alpha = final.alpha_ if hasattr(final, "alpha_") else final.alpha
        return _one_value("alpha", alpha), getattr(final, "positive", False)
    if isinstance(final, _SPARSE_REGRESSORS):
        ratio = getattr(final, "l1_ratio_", getattr(final, "l1_ratio", 1.0))
        strength = weights.sum() * (getattr(final, "alpha_", None) or final.alpha)
        return strength * (1 - ratio), ratio > 0 or getattr(final, "positive", False)
    if isinstance(final, linear.LogisticRegression):
        strength = 1 / _one_value("C", final.C_ if hasattr(final, "C_") else final.C)
        kind = getattr(final, "penalty", "deprecated")
        ratio = np.ravel(getattr(final, "l1_ratio_", getattr(final, "l1_ratio", 0)))[0] or 0.0
        ratio = {"l2": 0.0, "l1": 1.0}.get(kind, ratio)
        return (0.0, False) if kind is None else (strength * (1 - ratio), ratio > 0)
    if isinstance(final, _MLPS) and getattr(final, "loss", "") != "poisson":
        # The penalty is added to each minibatch's summed loss.
        batch = 200 if final.batch_size == "auto" else final.batch_size
        batches = 1 if final.solver == "lbfgs" else max(1, len(weights) / batch)
        return final.alpha * batches, False
    squared = isinstance(final, linear.SGDRegressor) and final.loss == "squared_error"
    logistic = isinstance(final, linear.SGDClassifier) and final.loss == "log_loss"
    if squared or (logistic and len(final.classes_) == 2):
        ratio = {"l2": 0.0, "l1": 1.0}.get(final.penalty, final.l1_ratio)
        strength = len(weights) * final.alpha  # once in each step, whatever the record's weight
        return (0.0, False) if final.penalty is None else (strength * (1 - ratio), ratio > 0)
    raise TypeError(
        f"A {type(final).__name__} does not end in a linear layer trained with squared loss or "
        "cross-entropy, which the scores need. Linear, ridge, lasso, logistic and MLP estimators "
        "do, alone or at the end of a Pipeline."
    )


def _head(final: Any) -> tuple[np.ndarray, np.ndarray]:
    if isinstance(final, _MLPS):
        return final.coefs_[-1].T, final.intercepts_[-1]
    weight = final.coef_.toarray() if sparse.issparse(final.coef_) else final.coef_
    return np.atleast_2d(weight), np.atleast_1d(final.intercept_)


def _transformed(steps: list[Any], rows: Any) -> Any:
    for step in steps:
        if not hasattr(step, "transform"):
            raise TypeError(
                f"The {type(step).__name__} changed the records that the model was fitted on. "
                "Audit the steps after it, on the records that it gave them."
            )
        rows = step.transform(rows)
    return rows


def _check_outputs(final: Any, rows: Any, outputs: np.ndarray) -> None:
    """Refuse an estimator whose predictions are not those that its weights and our loss imply."""
    if hasattr(final, "predict_proba"):
        own = final.predict_proba(rows)
        outputs = special.softmax(np.pad(outputs, ((0, 0), (int(outputs.shape[1] == 1), 0))), 1)
    else:
        own = getattr(final, "decision_function", final.predict)(rows).reshape(outputs.shape)
    if np.abs(own - outputs).max() > 1e-3 * np.abs(outputs).max():
        raise ValueError(
            f"The {type(final).__name__} does not predict by one linear layer and its softmax. If "
            "it fits each class against the rest, or several labels, audit one of those at a time."
        )


def _features(final: Any, rows: Any) -> np.ndarray:
    units = np.asarray(rows.toarray() if sparse.issparse(rows) else rows, dtype=float)
    if isinstance(final, _MLPS):
        for weight, bias in zip(final.coefs_[:-1], final.intercepts_[:-1], strict=True):
            units = _ACTIVATIONS[final.activation](units @ weight + bias)
    return units


@dataclass(frozen=True)
class ScikitModel:
    """A linear, logistic or MLP estimator, alone or at the end of a Pipeline."""

    estimator: Any

    def read(self, data: Data) -> Reading:
        """The outputs and the last layer on every record."""
        if is_hugging_face_dataset(data.inputs):
            data = replace(data, inputs=data.inputs.to_pandas())
        data, (steps, final) = data.with_targets_apart(), _parts(self.estimator)
        try:
            check_is_fitted(final)
        except NotFittedError as error:
            message = f"The {type(final).__name__} is not fitted. Call its fit first."
            raise ValueError(message) from error
        names = getattr(self.estimator, "feature_names_in_", None)
        inputs = shown = data.model_inputs() if names is None else data.inputs
        if isinstance(inputs, pd.DataFrame) and names is not None:
            if absent := [name for name in names if name not in inputs]:
                raise ValueError(f"data lacks the columns {absent}, which the model was fitted on.")
            inputs = inputs[list(names)]
        inputs = inputs.tocsr() if sparse.issparse(inputs) else inputs
        reading = _run(steps, final, inputs, data.trained_weights)
        record = getattr(shown, "iloc", shown).__getitem__
        return replace(reading, targets=data.targets, ids=data.index, record=record)


def _run(steps: list[Any], final: Any, data: Any, weights: np.ndarray | None) -> Reading:
    count = data.shape[0] if hasattr(data, "shape") else len(data)
    if not count:
        raise ValueError("data is empty. Pass the records that the model was trained on.")
    weights = np.ones(count) if weights is None else weights
    ridge, selects = _penalty(final, weights)
    weight, bias = _head(final)
    # A record's removal leaves an L1 penalty's zeros at zero, to first order.
    kept = (weight != 0).any(0) if selects else np.ones(weight.shape[1], bool)
    check_size(count, int(kept.sum()), len(weight))
    description = f"{type(final).__name__} ({kept.sum()} features, {len(weight)} outputs)"
    learned = [f"the {name} step" for name in learned_steps(steps, len(weights))]
    learned += ["the hidden layers"] * isinstance(final, _MLPS)
    if not (weight != 0).all() and selects:
        learned.append(f"the choice of {kept.sum()} of the {len(kept)} features")
    weight, intercept = weight[:, kept], getattr(final, "fit_intercept", True)
    constant = None  # one more feature
    if intercept and getattr(final, "solver", "") == "liblinear":  # its intercept is penalised
        constant, intercept = final.intercept_scaling, False
        weight, bias = np.c_[weight, bias / constant], np.zeros(1)
    elif not kept.any():
        constant, weight = 0.0, np.zeros((len(weight), 1))

    features, outputs = Rows(), Rows()
    with progress("Running the model", count, "record") as bar:
        for rows in slices(count, _RECORDS_PER_BATCH):
            inputs = _transformed(steps, getattr(data, "iloc", data)[rows])
            units = _features(final, inputs)[:, kept]
            if constant is not None:
                units = np.c_[units, np.full(len(units), constant)]
            features.add(units)
            outputs.add(logits := units @ weight.T + bias)
            if not rows.start:
                _check_outputs(final, inputs, logits)
            bar.update(len(units))
    layer = LastLayer(features.array(), weight, intercept, ridge, selects, " and ".join(learned))
    layer.solved = not isinstance(final, _MLPS)
    reading = Reading(description, outputs.array(), None, layer, "regression")
    reading.private = any(type(s).__module__.startswith("diffprivlib") for s in (*steps, final))
    if getattr(final, "early_stopping", False):
        reading.notes.append(
            "Early stopping held some records out, and they are scored as members."
        )
    if hasattr(final, "classes_"):
        reading.classes, reading.task = final.classes_.tolist(), "classification"
        reading.class_weight = getattr(final, "class_weight", None)
        # Only logistic regression counts a class by its records' weights, and only since 1.7.
        counts_weights = "sample_weight" in inspect.signature(compute_class_weight).parameters
        reading.balances_by_count = not (
            counts_weights and isinstance(final, linear.LogisticRegression)
        )
        reading.signed_labels = isinstance(final, _RIDGES)
    return reading
