"""`mia.audit`."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import nn

from mia._arrays import as_array, check_one_order
from mia._devices import resolve_device
from mia.auditing.assembly import assemble
from mia.auditing.result import Audit
from mia.exposure.gain import HoldoutEstimator, ShadowEstimator
from mia.exposure.last_layer import LastLayerEstimator
from mia.exposure.law import Estimator, Privacy, check_fpr
from mia.models.data import Data, column, per_record, unpack
from mia.models.labels import Labelled, label
from mia.models.model import Model
from mia.models.pytorch import TorchModel
from mia.models.scikit_learn import ScikitModel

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
    epsilon: float | None = None,
    delta: float | None = None,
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
        As in training. With `label_smoothing` it acts as in `torch.nn.CrossEntropyLoss`.
    sample_weight, ids, groups : array or str, optional
        One value per record, or a column of `data`: the weights used in training; the ids for the
        table's index, which is by default the data frame's; and groups to report risk by.
        A Series must have the index of `data`, in its order.
    epsilon, delta : float, optional
        If the model was trained with differential privacy. They cap both rates.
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
    check_fpr(fpr)
    privacy = Privacy(epsilon, delta)
    estimator: Estimator = LastLayerEstimator(
        resolve_device(device), ridge, label_smoothing, method
    )
    data, targets = unpack(data, targets)
    weights = column(data, "sample_weight", sample_weight)
    index, grouping = column(data, "ids", ids), column(data, "groups", groups)
    not_inputs = [ids, sample_weight]
    if isinstance(groups, str) and isinstance(model, nn.Module):
        not_inputs += [groups] * (as_array(grouping).dtype.kind in "OUS")
    masks = {f"shadows[{i}][1]": mask for i, (_, mask) in enumerate(shadows)}
    check_one_order(
        data=data, targets=targets, sample_weight=weights, ids=index, groups=grouping, **masks
    )
    records = Data(data, targets, tuple(not_inputs), None if weights is None else as_array(weights))

    open_model = partial(_as_model, preprocess=preprocess, batch_size=batch_size)
    reading = open_model(model, head).read(records)
    if index is not None:
        values = per_record("ids", index, len(reading.outputs))
        name = ids if isinstance(ids, str) else "id"
        reading.ids = index if isinstance(index, pd.MultiIndex) else pd.Index(values, name=name)
    members = label(reading, task, classes, class_weight, weights)
    if holdout is not None:
        held_out = _held_out(open_model(model, head), holdout, records, members)
        estimator = HoldoutEstimator(estimator, held_out)
    elif shadows:
        models = ((open_model(m, head if isinstance(head, str) else None), i) for m, i in shadows)
        sides = (_both_sides(*pair, records, members, class_weight) for pair in models)
        estimator = ShadowEstimator(estimator, sides)
    by = groups if isinstance(groups, str) else "group"
    return assemble(members, estimator, fpr, privacy, grouping, by)


def _as_model(model: Any, head: Any, preprocess: Any, batch_size: int) -> Model:
    """The kind that can read a user's model."""
    if isinstance(model, nn.Module):
        return TorchModel(model, head, preprocess, batch_size)
    if not hasattr(model, "get_params"):
        raise TypeError(
            f"model is a {type(model).__name__}, not a PyTorch module or a scikit-learn "
            "estimator. Pass its last layer's features and outputs to mia.score instead."
        )
    if head is not None or preprocess is not None:
        raise ValueError("head and preprocess are for PyTorch models. Use a Pipeline.")
    return ScikitModel(model)


def _held_out(model: Model, holdout: Any, records: Data, members: Labelled) -> Labelled:
    """The model on `holdout`, which must not be its training records over again."""
    inputs, targets = unpack(holdout, None)
    targets = records.targets if targets is None and isinstance(records.targets, str) else targets
    try:
        reading = model.read(replace(records, inputs=inputs, targets=targets))
        held_out = label(reading, members.task, members.classes)
    except ValueError as error:
        message = f"In holdout, passed like data or as (inputs, targets): {error}"
        raise ValueError(message) from error
    known = {row.tobytes() for row in members.reading.outputs}
    count, seen = len(reading.outputs), sum(row.tobytes() in known for row in reading.outputs)
    if count < 2 or (seen > count / 2 and len(known) > len(members.targets) / 2):
        raise ValueError(
            f"holdout has {count} records, and {seen} of them give a training record's very "
            "output. Pass at least two records, and only ones that the model never saw."
        )
    return held_out


def _both_sides(
    shadow: Model, mask: Any, records: Data, like: Labelled, class_weight: Any
) -> tuple[Labelled, Labelled]:
    """A shadow on the records that `mask` marks as its members, and on the others."""
    mask = per_record("A shadow's members", mask, count := len(like.targets))
    if mask.dtype != bool or not 2 <= mask.sum() <= count - 2:
        raise ValueError("A shadow's members must be a boolean mask that marks part of data.")
    weights = (np.ones(count) if like.sample_weight is None else like.sample_weight)[mask]
    reading = shadow.read(replace(records, trained_weights=weights))
    own = label(reading.part(mask), like.task, like.classes, class_weight, weights)
    return own, label(reading.part(~mask), like.task, like.classes)
