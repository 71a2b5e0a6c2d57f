"""`mia.audit`."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import nn

from mia._devices import resolve_device
from mia.auditing.labels import as_array
from mia.auditing.reading import Reader, Reading, column, per_record, unpack
from mia.auditing.result import Audit
from mia.auditing.scoring import Options, score_layer, settled, signal_law, signals
from mia.scores.exposure import learned_gain

_MOST_SHADOWS = 4


def audit(
    model: Any,
    data: Any,
    targets: Any = None,
    *,
    holdout: Any = None,
    shadows: Sequence[tuple[Any, Any]] = (),
    head: str | nn.Module | None = None,
    preprocess: Callable[..., Any] | None = None,
    task: str = "auto",
    classes: Sequence[Any] | None = None,
    ridge: float | str = "auto",
    label_smoothing: float = 0.0,
    class_weight: Any = None,
    sample_weight: Any = None,
    ids: Any = None,
    groups: Any = None,
    fpr: float = 0.01,
    method: str = "auto",
    batch_size: int = 64,
    device: str | torch.device = "auto",
) -> Audit:
    """Find the training records that a model exposes, without changing or retraining it.

    Parameters
    ----------
    model : torch.nn.Module or scikit-learn estimator
        A module that ends in a linear layer, perhaps with a softmax or sigmoid after it. Or a
        linear, ridge, lasso, logistic or MLP estimator, alone or at the end of a Pipeline.
    data : array, data frame, (inputs, targets), Dataset, DataLoader or Hugging Face data set
        All the records that the model was trained on, and no others.
    targets : array or str, optional
        The targets, or their column. Leave it out if the batches hold them: second in a pair, or
        under the key "labels", "label", "targets", "target" or "y".
    holdout : like `data`, or (inputs, targets), optional
        Records from the same source that the model never saw. They measure what the layers
        before the head leak, without which a fully trained network's numbers are too low.
    shadows : list of (model, members), optional
        In place of `holdout`: up to four models of the same recipe, each trained on the part of
        `data` that its boolean mask `members` marks.
    head : str or torch.nn.Linear, optional
        The last linear layer. By default it is found by running the model.
    preprocess : callable, optional
        A function from a batch's inputs to the model's, or a Hugging Face tokenizer or image
        processor. A pretrained Hugging Face model's own is loaded by default.
    task : "auto", "regression" or "classification"
    classes : list, optional
        The labels in the order of the outputs, where the model does not name them.
    ridge : float or "auto"
        As in `mia.score`. "auto" reads a scikit-learn estimator's penalty, and infers a module's.
    label_smoothing : float
        As in training.
    class_weight : "balanced", dict or sequence, optional
        As in training. It multiplies the whole loss of each record of the class.
    sample_weight, ids, groups : array or str, optional
        One value per record, or a column of `data`: the weights used in training; the ids for the
        table's index, which is by default the data frame's; and groups to report risk by.
    fpr : float
        The false-positive rate of ``true_positive_rate``.
    method : "auto", "exact" or "kronecker"
        "auto" is exact up to (features + 1) × (classes − 1) = 12,000, and approximate past that.
    batch_size : int
        For running a module. A DataLoader keeps its own.
    device : str or torch.device
        Where the scores are computed. The model always runs where it is.

    Returns
    -------
    Audit

    Examples
    --------
    >>> import mia
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.linear_model import LogisticRegression
    >>> X, y = load_iris(return_X_y=True)
    >>> result = mia.audit(LogisticRegression(max_iter=500).fit(X, y), X, y)
    >>> len(result.table), result.info["ridge"]
    (150, 1.0)
    """
    if type(batch_size) is not int or batch_size < 1:
        raise ValueError(f"batch_size must be a whole number above 0, got {batch_size!r}.")
    if len(shadows) > _MOST_SHADOWS or (shadows and holdout is not None):
        raise ValueError(f"Pass either holdout, or at most {_MOST_SHADOWS} shadows.")
    data, targets = unpack(data, targets)
    weights = column(data, "sample_weight", sample_weight)
    chosen = resolve_device(device)
    options = Options(
        task, ridge, label_smoothing, class_weight, weights, classes, fpr, method, chosen
    )
    index, grouping = column(data, "ids", ids), column(data, "groups", groups)
    not_inputs = [ids, sample_weight]
    if isinstance(groups, str) and isinstance(model, nn.Module):
        not_inputs += [groups] * (as_array(grouping).dtype.kind in "OUS")
    read = Reader(head, preprocess, batch_size, tuple(not_inputs))
    own = read(model, data, targets, None if weights is None else float(as_array(weights).sum()))
    count = len(own.layer.outputs)
    if index is not None:
        index = pd.Index(
            per_record("ids", index, count), name=ids if isinstance(ids, str) else "id"
        )
    elif (index := own.ids) is None:
        index = pd.RangeIndex(count, name="record")
    grouping = None if grouping is None else per_record("groups", grouping, count)

    if holdout is not None or shadows:
        options = settled(own.layer, own.targets, options)
    held_out = None
    if holdout is not None:
        inputs, labels = unpack(holdout, None)
        labels = targets if labels is None and isinstance(targets, str) else labels
        held_out = _held_out_signals(own, lambda: read(model, inputs, labels), options)
    read_shadow = replace(read, head=head if isinstance(head, str) else None)
    gains = [_shadow_gain(read_shadow, *pair, data, targets, count, options) for pair in shadows]
    table, info = score_layer(
        own.layer, own.targets, options, held_out=held_out, shadow_gains=gains
    )
    if grouping is not None:
        table["group"], info["groups"] = grouping, groups if isinstance(groups, str) else "group"
    return Audit(table.set_axis(index), info, own.record)


def _held_out_signals(own: Reading, read: Callable[[], Reading], options: Options) -> np.ndarray:
    try:
        other = read()
        values = signals(other.layer, other.targets, options)
    except ValueError as error:
        raise ValueError(
            f"In holdout, passed like data or as (inputs, targets): {error}"
        ) from error
    members = {row.tobytes() for row in own.layer.outputs}
    seen = sum(row.tobytes() in members for row in other.layer.outputs)
    if len(values) < 2 or (seen > len(values) / 2 and len(members) > len(own.targets) / 2):
        raise ValueError(
            f"holdout has {len(values)} records, and {seen} of them give a training record's very "
            "output. Pass at least two records, and only ones that the model never saw."
        )
    return values


def _shadow_gain(
    read: Reader, model: Any, members: Any, data: Any, targets: Any, count: int, options: Options
) -> float:
    members = per_record("A shadow's members", members, count)
    if members.dtype != bool or not 2 <= members.sum() <= count - 2:
        raise ValueError("A shadow's members must be a boolean mask that marks part of data.")
    weights = None if options.sample_weight is None else as_array(options.sample_weight)[members]
    layer, labels, _, _ = read(
        model, data, targets, float(members.sum() if weights is None else weights.sum())
    )
    law = signal_law(layer.part(members), labels[members], replace(options, sample_weight=weights))
    held_out = signals(layer.part(~members), labels[~members], options)
    return learned_gain(law["shift"], law["signal"], held_out)[0]
