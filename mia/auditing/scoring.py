"""From a last layer and its targets to an audit's table and facts."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import torch

from mia.auditing.labels import as_array, class_numbers, class_weights
from mia.auditing.layer import LastLayer
from mia.scores.api import EXPOSURE, check_fpr, make_problem, to_compute, wanted_columns
from mia.scores.engine import check_ridge, compute
from mia.scores.exposure import exposure_columns
from mia.scores.inputs import Records, check_records, read, slices

STANDING_OUT = 0.8  # a record is "unusual" or "badly fitted" above this quantile


@dataclass(frozen=True)
class Options:
    """The options of `mia.audit` that do not concern how the model is run."""

    task: str = "auto"
    ridge: float | str = "auto"
    label_smoothing: float = 0.0
    class_weight: Any = None
    sample_weight: Any = None
    classes: Any = None
    fpr: float = 0.01
    method: str = "auto"
    device: str | torch.device = "auto"

    def __post_init__(self) -> None:
        check_fpr(self.fpr)
        check_ridge(self.ridge)


def _records(
    layer: LastLayer, targets: Any, options: Options, notes: list[str]
) -> tuple[Records, np.ndarray | None, list[Any]]:
    """The checked arrays and, for a classifier, its class numbers and names."""
    targets, task = as_array(targets), layer.task if options.task == "auto" else options.task
    classes = layer.classes if options.classes is None else as_array(options.classes).tolist()
    count = max(2, layer.outputs.shape[1])
    if task == "auto" and (classes is not None or targets.dtype.kind in "OUSb"):
        task = "classification"
    if task == "classification":
        targets, classes = class_numbers(targets, classes, count, notes)
    records = check_records(layer.features, layer.outputs, targets, options.sample_weight, task)
    class_weight = layer.class_weight if options.class_weight is None else options.class_weight
    if records.task == "regression":
        if class_weight is not None:
            raise ValueError("class_weight is for classifiers. Use sample_weight for regression.")
        return records, None, []
    numbers = targets.argmax(1) if targets.ndim > 1 else targets.astype(int)
    classes = list(range(count)) if classes is None else classes
    if class_weight is not None:
        own = None if records.weights is None else read(records.weights, slice(None))[:, 0].numpy()
        weights = class_weights(class_weight, numbers, classes, own)[numbers]
        records = replace(records, weights=(weights if own is None else weights * own)[:, None])
    if layer.signed_labels:
        signs = 2.0 * (numbers[:, None] == np.arange(count)) - 1
        records = replace(records, targets=signs[:, -layer.outputs.shape[1] :], task="regression")
    return records, numbers, classes


def _predicted(outputs: np.ndarray) -> np.ndarray:
    parts = (outputs[rows] for rows in slices(len(outputs), 4096))
    return np.concatenate([p.argmax(1) if p.shape[1] > 1 else 1 * (p[:, 0] > 0) for p in parts])


def _reasons(novelty: np.ndarray, loss: np.ndarray) -> np.ndarray:
    unusual, misfit = (values > np.quantile(values, STANDING_OUT) for values in (novelty, loss))
    return np.asarray(
        np.array(["neither", "unusual", "badly fitted", "both"])[unusual + 2 * misfit]
    )


def score_layer(
    layer: LastLayer, targets: Any, options: Options, scores: list[str] | None = None
) -> tuple[pd.DataFrame, dict[str, Any]]:
    """One row per record, and the facts that a report states about them."""
    notes = list(layer.notes)
    records, numbers, classes = _records(layer, targets, options, notes)
    names = wanted_columns(scores, records.task)
    ridge, source = options.ridge, "given"
    if ridge == "auto":
        ridge, source = (
            ("auto", "inferred") if layer.ridge is None else (layer.ridge, "the model's")
        )
    columns, facts = compute(
        make_problem(records, layer.intercept, options.label_smoothing, options.device),
        to_compute(names) + (["novelty"] if scores is None else []),
        ridge=ridge,
        head_weight=layer.weight,
        method=options.method,
    )
    columns.update(exposure_columns(columns, names, options.fpr))
    table = pd.DataFrame(
        {name: columns[name] for name in sorted(names, key=lambda n: n not in EXPOSURE)}
    )
    if scores is None:
        table.insert(len(EXPOSURE), "reason", _reasons(columns["novelty"], columns["loss"]))
    if numbers is not None and scores is None:
        predicted, labels = _predicted(layer.outputs), pd.Index(classes)
        table.insert(len(EXPOSURE) + 1, "label", labels[numbers])
        table.insert(len(EXPOSURE) + 2, "prediction", labels[predicted])
        if (right := np.mean(predicted == numbers)) <= 1 / len(classes):
            notes.append(
                f"The model predicts {right:.1%} of these labels, no better than chance. Check the "
                "order of the classes, and that these are its training records."
            )
    if facts["method"] == "kronecker":
        notes.append("The scores use a Kronecker-factored approximation of the head's Hessian.")
    return table, {
        "model": layer.description,
        "task": "regression" if numbers is None else "classification",
        **facts,
        "ridge_source": source,
        "fpr": float(options.fpr),
        "learned_features": layer.learned_features,
        "notes": notes,
    }
