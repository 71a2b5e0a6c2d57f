"""`mia.audit`."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import nn

from mia._devices import resolve_device
from mia.auditing import sklearn_models, torch_models
from mia.auditing.batches import TARGET_KEYS, Batches, column_names, is_hugging_face_dataset
from mia.auditing.labels import as_array
from mia.auditing.result import Audit
from mia.auditing.scoring import Options, score_layer


def _column(data: Any, argument: str, values: Any) -> Any:
    """`values`, or the column of `data` that it names."""
    if not isinstance(values, str):
        return values
    if values not in (names := column_names(data)):
        raise ValueError(f"{argument}={values!r} is not a column of data, which has {names}.")
    return data[values] if isinstance(data, pd.DataFrame | Mapping) else list(data[values])


def _without(data: Any, names: list[Any]) -> Any:
    names = [name for name in names if isinstance(name, str) and name in column_names(data)]
    if isinstance(data, pd.DataFrame):
        return data.drop(columns=names)
    if isinstance(data, Mapping):
        return {key: value for key, value in data.items() if key not in names}
    return data.remove_columns(names) if names else data


def _per_record(argument: str, values: Any, count: int) -> np.ndarray:
    array = as_array(values)
    if array.shape != (count,):
        raise ValueError(
            f"{argument} has shape {array.shape}. Pass one value for each of {count} records."
        )
    return array


def audit(
    model: Any,
    data: Any,
    targets: Any = None,
    *,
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
    if isinstance(data, tuple) and len(data) == 2 and targets is None:
        data, targets = data
    is_module = isinstance(model, nn.Module)
    if not is_module and is_hugging_face_dataset(data):
        data = data.to_pandas()
    if targets is None and isinstance(data, pd.DataFrame):
        targets = next((key for key in TARGET_KEYS if key in data), None)
    weights = _column(data, "sample_weight", sample_weight)
    options = Options(
        task,
        ridge,
        label_smoothing,
        class_weight,
        weights,
        classes,
        fpr,
        method,
        resolve_device(device),
    )
    index, grouping = _column(data, "ids", ids), _column(data, "groups", groups)
    not_inputs = [ids, sample_weight]
    if isinstance(groups, str) and as_array(grouping).dtype.kind in "OUS" and is_module:
        not_inputs.append(groups)
    if isinstance(targets, str) and isinstance(data, pd.DataFrame):
        not_inputs.append(targets)
        targets = _column(data, "targets", targets)
    frame_index = data.index if isinstance(data, pd.DataFrame | pd.Series) else None
    labelled = isinstance(targets, pd.Series | pd.DataFrame)
    if frame_index is not None and labelled and not targets.index.equals(frame_index):
        if len(frame_index) == len(targets) and frame_index.isin(targets.index).all():
            raise ValueError(
                "targets has data's index in another order. Pass targets.loc[data.index]."
            )

    if is_module:
        key = targets if isinstance(targets, str) else None
        batches = Batches(_without(data, not_inputs), key, batch_size)
        layer, found = torch_models.extract(model, batches, head, preprocess)
        targets = found if targets is None or key else targets
        layer.classes = layer.classes or batches.class_names()
        record = batches.record
        if batches.positions:
            frame_index = pd.Index(batches.positions, name="record")
    elif hasattr(model, "get_params"):
        if head is not None or preprocess is not None:
            raise ValueError("head and preprocess are for PyTorch models. Use a Pipeline instead.")
        inputs = data if hasattr(model, "feature_names_in_") else _without(data, not_inputs)
        mass = None if weights is None else float(as_array(weights).sum())
        layer = sklearn_models.extract(model, inputs, mass)
        record = getattr(inputs, "iloc", inputs).__getitem__
    else:
        raise TypeError(
            f"model is a {type(model).__name__}, not a PyTorch module or a scikit-learn estimator. "
            "Pass its last layer's features and outputs to mia.score instead."
        )
    if targets is None:
        raise ValueError("data holds no targets. Pass targets=, as an array or a column's name.")
    count = len(layer.outputs)
    if index is not None:
        frame_index = pd.Index(
            _per_record("ids", index, count), name=ids if isinstance(ids, str) else "id"
        )
    grouping = None if grouping is None else _per_record("groups", grouping, count)
    table, info = score_layer(layer, targets, options)
    if grouping is not None:
        table["group"], info["groups"] = grouping, groups if isinstance(groups, str) else "group"
    table.index = pd.RangeIndex(count, name="record") if frame_index is None else frame_index
    return Audit(table, info, record)
