"""Matching a user's labels to a classifier's outputs, and weighing the records."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import torch


def as_array(values: Any) -> np.ndarray:
    """A tensor, series or list as an array. A single column becomes a vector."""
    if isinstance(values, torch.Tensor):
        values = values.detach().cpu()
        values = (values.double() if values.is_floating_point() else values).numpy()
    array = np.array(values)
    if array.dtype == object and array.ndim == 1:
        array = pd.Series(array).infer_objects().to_numpy()
    return array[:, 0] if array.ndim == 2 and array.shape[1] == 1 else array


def class_numbers(
    labels: np.ndarray, classes: list[Any] | None, count: int, notes: list[str]
) -> tuple[np.ndarray, list[Any] | None]:
    """Each label's position among the outputs, and the classes in that order."""
    if classes is not None and len(classes) != count:
        raise ValueError(f"classes has {len(classes)} names for a model with {count} classes.")
    if labels.ndim > 1:
        return labels, classes  # one-hot, which the scores check
    if (missing := pd.isna(labels)).any():
        raise ValueError(f"targets is missing in row {missing.argmax()}. Label it or remove it.")
    is_text = labels.dtype.kind in "OUS"
    if classes is None and is_text:
        classes = sorted(set(labels.tolist()), key=str)
        if len(classes) != count:
            raise ValueError(
                f"targets has {len(classes)} different labels for a model with {count} classes. "
                "Pass classes=, every class's label in the order of the outputs."
            )
        notes.append(f"The outputs were taken to be in sorted order of the labels: {classes[:10]}.")
    if classes is None or (not is_text and all(isinstance(name, str) for name in classes)):
        return labels, classes
    positions = {name: i for i, name in enumerate(classes)}
    folded = {str(name).strip().casefold(): i for i, name in enumerate(classes)}
    codes, distinct = pd.factorize(labels)
    found = [positions.get(v, folded.get(str(v).strip().casefold(), -1)) for v in distinct.tolist()]
    numbers = np.array(found)[codes]
    if (numbers < 0).any():
        row = int(numbers.argmin())
        raise ValueError(
            f"targets holds {labels.tolist()[row]!r} in row {row}, which is not among the model's "
            f"classes, {classes[:10]}. Rename it, or pass classes= in the order of the outputs."
        )
    return numbers, classes


def class_weights(
    class_weight: Any, numbers: np.ndarray, classes: list[Any], sample_weight: np.ndarray | None
) -> np.ndarray:
    """One weight per class, from "balanced", a mapping or a sequence."""
    if isinstance(class_weight, str) and class_weight == "balanced":
        mass = np.bincount(numbers, sample_weight, len(classes))
        return np.asarray(mass.sum() / np.count_nonzero(mass) / np.where(mass > 0, mass, 1))
    if isinstance(class_weight, Mapping):
        if unknown := [name for name in class_weight if name not in classes]:
            raise ValueError(
                f"class_weight names {unknown[0]!r}, which is not among {classes[:10]}."
            )
        class_weight = [class_weight.get(name, 1.0) for name in classes]
    weights = as_array(class_weight)
    if (
        weights.shape != (len(classes),)
        or weights.dtype.kind not in "iuf"
        or not (weights >= 0).all()
    ):
        raise ValueError(
            f'class_weight must be "balanced", a dict, or {len(classes)} numbers of 0 or more.'
        )
    return weights.astype(float)
