"""Running any kind of model over any kind of data."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from torch import nn

from mia.auditing import sklearn_models, torch_models
from mia.auditing.batches import TARGET_KEYS, Batches, column_names, is_hugging_face_dataset
from mia.auditing.labels import as_array
from mia.auditing.layer import LastLayer


def column(data: Any, argument: str, values: Any) -> Any:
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


def per_record(argument: str, values: Any, count: int) -> np.ndarray:
    array = as_array(values)
    if array.shape != (count,):
        raise ValueError(
            f"{argument} has shape {array.shape}. Pass one value for each of {count} records."
        )
    return array


def unpack(data: Any, targets: Any) -> tuple[Any, Any]:
    """The inputs and the targets, which may have come as a pair."""
    is_pair = isinstance(data, tuple) and len(data) == 2 and not isinstance(data[1], str)
    return data if is_pair and targets is None else (data, targets)


class Reading(NamedTuple):
    """One model on one data set."""

    layer: LastLayer
    targets: np.ndarray
    ids: pd.Index | None
    record: Callable[[int], Any]  # a record's inputs, by its row


@dataclass(frozen=True)
class Reader:
    """How to run a model. `not_inputs` names columns that it must not be given."""

    head: str | nn.Module | None
    preprocess: Callable[..., Any] | None
    batch_size: int
    not_inputs: tuple[Any, ...] = ()

    def __call__(self, model: Any, data: Any, targets: Any, mass: float | None = None) -> Reading:
        """Run `model` over `data`. `mass` is the total weight of its training records."""
        is_module, not_inputs = isinstance(model, nn.Module), list(self.not_inputs)
        if not is_module and is_hugging_face_dataset(data):
            data = data.to_pandas()
        if isinstance(data, pd.DataFrame):
            if targets is None:
                targets = next((key for key in TARGET_KEYS if key in data), None)
            not_inputs.append(targets)
            targets = column(data, "targets", targets)
        ids = data.index if isinstance(data, pd.DataFrame | pd.Series) else None
        if ids is not None and isinstance(targets, pd.Series | pd.DataFrame):
            same_records = len(ids) == len(targets) and ids.isin(targets.index).all()
            if same_records and not targets.index.equals(ids):
                raise ValueError(
                    "targets has data's index in another order. Pass targets.loc[data.index]."
                )
        if is_module:
            key = targets if isinstance(targets, str) else None
            batches = Batches(_without(data, not_inputs), key, self.batch_size)
            layer, found = torch_models.extract(model, batches, self.head, self.preprocess)
            targets = found if targets is None or key else targets
            layer.classes = layer.classes or batches.class_names()
            record = batches.record
            ids = pd.Index(batches.positions, name="record") if batches.positions else ids
        elif hasattr(model, "get_params"):
            if self.head is not None or self.preprocess is not None:
                raise ValueError("head and preprocess are for PyTorch models. Use a Pipeline.")
            inputs = data if hasattr(model, "feature_names_in_") else _without(data, not_inputs)
            layer = sklearn_models.extract(model, inputs, mass)
            record = getattr(inputs, "iloc", inputs).__getitem__
        else:
            raise TypeError(
                f"model is a {type(model).__name__}, not a PyTorch module or a scikit-learn "
                "estimator. Pass its last layer's features and outputs to mia.score instead."
            )
        if targets is None:
            raise ValueError(
                "data holds no targets. Pass targets=, as an array or a column's name."
            )
        return Reading(layer, as_array(targets), ids, record)
