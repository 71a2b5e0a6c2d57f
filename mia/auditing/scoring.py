"""From a last layer and its targets to an audit's table and facts."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import torch

from mia.auditing.labels import as_array, class_numbers, class_weights
from mia.auditing.layer import LastLayer
from mia.scores.api import EXPOSURE, check_fpr, make_problem, to_compute, wanted_columns
from mia.scores.columns import SIGNAL, Columns
from mia.scores.engine import check_ridge, compute
from mia.scores.exposure import exposure_columns, learned_gain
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


def _compute(
    layer: LastLayer, records: Records, options: Options, names: list[str]
) -> tuple[Columns, dict[str, Any]]:
    ridge, source = options.ridge, "given"
    if ridge == "auto":
        ridge, source = (
            ("auto", "inferred") if layer.ridge is None else (layer.ridge, "the model's")
        )
    columns, facts = compute(
        make_problem(records, layer.intercept, options.label_smoothing, options.device),
        names,
        ridge=ridge,
        head_weight=layer.weight,
        method=options.method,
    )
    return columns, {**facts, "ridge_source": source}


def settled(layer: LastLayer, targets: Any, options: Options) -> Options:
    """`options` with the task and the classes that these records imply, to hold for others too."""
    _, numbers, classes = _records(layer, targets, options, layer.notes)
    if numbers is None:
        return replace(options, task="regression")
    return replace(options, task="classification", classes=classes)


def signal_law(layer: LastLayer, targets: Any, options: Options) -> Columns:
    """Each member's ``signal``, and how the last layer makes it shift and spread."""
    records, _, _ = _records(layer, targets, options, [])
    return _compute(layer, records, options, ["signal", *SIGNAL])[0]


def signals(layer: LastLayer, targets: Any, options: Options) -> np.ndarray:
    """What the attack watches, on records that need not be members."""
    unweighted = replace(options, sample_weight=None, class_weight=None)
    records, _, _ = _records(replace(layer, class_weight=None), targets, unweighted, [])
    return _compute(layer, records, unweighted, ["signal"])[0]["signal"]


def _gain(
    columns: Columns, held_out: np.ndarray | None, shadow_gains: Sequence[float], notes: list[str]
) -> dict[str, Any]:
    if shadow_gains:
        return {"gain": float(np.mean(shadow_gains)), "gain_source": "shadow models"}
    if held_out is None:
        return {"gain": 1.0, "gain_source": None}
    gain, error = learned_gain(columns["shift"], columns["signal"], held_out)
    if error > gain / 2:
        notes.append(
            f"The {len(held_out):,} held-out records measure the earlier layers' leak only roughly "
            f"(a gain of {gain:.1f} ± {error:.1f}), so the numbers may still be too low."
        )
    return {"gain": gain, "gain_source": "held-out records"}


def score_layer(
    layer: LastLayer,
    targets: Any,
    options: Options,
    scores: list[str] | None = None,
    *,
    held_out: np.ndarray | None = None,
    shadow_gains: Sequence[float] = (),
) -> tuple[pd.DataFrame, dict[str, Any]]:
    """One row per record, and the facts that a report states about them.

    The `signals` of `held_out` records, or `shadow_gains`, add what the earlier layers leak.
    """
    notes = list(layer.notes)
    records, numbers, classes = _records(layer, targets, options, notes)
    names = wanted_columns(scores, records.task)
    extra = ["novelty"] * (scores is None) + ["signal"] * (held_out is not None)
    columns, facts = _compute(layer, records, options, to_compute(names) + extra)
    facts |= _gain(columns, held_out, shadow_gains, notes)
    columns.update(exposure_columns(columns, names, options.fpr, facts["gain"]))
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
        "fpr": float(options.fpr),
        "learned_features": layer.learned_features,
        "notes": notes,
    }
