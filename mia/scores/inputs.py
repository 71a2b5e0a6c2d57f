"""Checking a caller's arrays, and reading them a few rows at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch

Array = np.ndarray | torch.Tensor
TASKS = ("auto", "regression", "classification")
LIMITS = {"records": 10**8, "features": 16_384, "outputs": 32_768, "head weights": 10**8}
_CELLS_PER_CHECK = 2**20
_FEW_VALUES = 10  # up to this many whole numbers may as well be class labels


def check_size(records: int, features: int, outputs: int) -> None:
    """Refuse a problem past `LIMITS`."""
    sizes = (records, features, outputs, features * outputs)
    for (name, limit), size in zip(LIMITS.items(), sizes, strict=True):
        if size > limit:
            remedy = "Audit the records in parts." if name == "records" else "Use a smaller head."
            raise ValueError(f"{size:,} {name} is past the limit of {limit:,}. {remedy}")


def as_matrix(name: str, values: Any) -> Array:
    """`values` as rows of numbers. Arrays and tensors are not copied, so a memory map stays one."""
    if isinstance(values, torch.Tensor):
        matrix: Array = values.detach()
    elif hasattr(values, "toarray"):
        raise TypeError(f"{name} is a sparse matrix. Pass {name}.toarray(), or use mia.audit.")
    else:
        try:
            matrix = np.asarray(values)
        except ValueError as error:
            raise ValueError(f"{name} has rows of different lengths. Make them equal.") from error
        if matrix.dtype.kind not in "biuf":
            matrix = _numbers(name, matrix)
    if matrix.ndim not in (1, 2):
        raise ValueError(f"{name} has shape {tuple(matrix.shape)}. Pass one flat row per record.")
    if 0 in matrix.shape:
        raise ValueError(f"{name} is empty, of shape {tuple(matrix.shape)}. Pass at least one row.")
    return matrix[:, None] if matrix.ndim == 1 else matrix


def _numbers(name: str, values: np.ndarray) -> np.ndarray:
    for row, cells in enumerate(np.atleast_1d(values)):
        for cell in np.atleast_1d(cells).tolist():
            if not isinstance(cell, int | float | np.number | np.bool_) and not pd.isna(cell):
                remedy = "Encode it as numbers (labels as 0, 1, ...), or use mia.audit."
                raise TypeError(f"{name} holds {cell!r} in row {row}. {remedy}")
    return np.where(pd.isna(values), np.nan, values).astype(np.float64)


def read(matrix: Array, rows: slice, device: torch.device | str = "cpu") -> torch.Tensor:
    """Some rows, as a float64 tensor of the caller's own."""
    part = matrix[rows]
    if isinstance(part, np.ndarray):
        return torch.from_numpy(np.array(part, dtype=np.float64, order="C")).to(device)
    return part.to(device, torch.float64, copy=True)


def slices(count: int, size: int) -> Iterator[slice]:
    """Consecutive ranges of at most `size` out of `count`."""
    return (slice(start, min(start + size, count)) for start in range(0, count, size))


def _parts(matrix: Array) -> Iterator[tuple[int, torch.Tensor]]:
    for rows in slices(len(matrix), max(1, _CELLS_PER_CHECK // matrix.shape[1])):
        yield rows.start, read(matrix, rows)


def _first_row(matrix: Array, is_bad: Any) -> int | None:
    for start, part in _parts(matrix):
        if (bad := is_bad(part).reshape(len(part), -1).any(1)).any():
            return start + int(bad.nonzero()[0])
    return None


def check_finite(name: str, matrix: Array) -> None:
    """Name the first row that holds a NaN or an infinity."""
    for rows in slices(len(matrix), max(1, _CELLS_PER_CHECK // matrix.shape[1])):
        part = matrix[rows]
        finite = (
            np.isfinite(part) if isinstance(part, np.ndarray) else part.isfinite().cpu().numpy()
        )
        if not finite.all():
            row, column = np.argwhere(~finite)[0]
            raise ValueError(
                f"{name} holds {float(part[row, column])} in row {rows.start + row} "
                f"(column {column}). Replace the value or remove the record."
            )


def _not_one_hot(part: torch.Tensor) -> torch.Tensor:
    return ((part != 0) & (part != 1)).any(1) | (part.sum(1) != 1)


def _not_probabilities(part: torch.Tensor) -> torch.Tensor:
    outside = ((part < 0) | (part > 1)).any(1)
    return outside if part.shape[1] == 1 else outside | ((part.sum(1) - 1).abs() > 0.02)


def _infer_task(outputs: Array, targets: Array) -> str:
    remedy = 'Pass task="regression" or task="classification".'
    if targets.shape[1] > 1:
        if _first_row(targets, _not_one_hot) is None:
            return "classification"
        if _first_row(targets, _not_probabilities) is None:
            raise ValueError(f"Cannot tell the task: targets may be soft labels. {remedy}")
        if _first_row(targets, lambda part: (part != 0) & (part != 1)) is None:
            raise ValueError(
                "targets has several labels per record. Score each output's column in turn, or "
                'pass task="regression" if the model was trained with squared loss.'
            )
        return "regression"
    if outputs.shape[1] > 1:
        return "classification"
    values: set[float] = set()
    for _, part in _parts(targets):
        values.update(part.unique()[: _FEW_VALUES + 1].tolist())
        if len(values) > _FEW_VALUES or (part != part.round()).any():
            return "regression"
    if values <= {0, 1}:
        return "classification"
    row = _first_row(targets, lambda part: (part != 0) & (part != 1))
    raise ValueError(
        f"Cannot tell the task: targets holds only the whole numbers {sorted(map(int, values))}, "
        f"but one logit needs labels 0 and 1 (see row {row}). {remedy}"
    )


def _check_labels(outputs: Array, targets: Array) -> None:
    classes = max(2, outputs.shape[1])
    if targets.shape[1] > 1:
        if targets.shape[1] != classes:
            raise ValueError(
                f"targets has {targets.shape[1]} columns for {classes} classes. "
                "Pass one class number per record."
            )
        if (row := _first_row(targets, _not_one_hot)) is not None:
            raise ValueError(
                f"targets is not one-hot in row {row}. Pass hard labels, with label_smoothing= "
                "if training smoothed them."
            )
        return
    row = _first_row(targets, lambda part: (part != part.round()) | (part < 0) | (part >= classes))
    if row is not None:
        raise ValueError(
            f"targets holds {float(targets[row, 0]):g} in row {row}, but outputs has {classes} "
            f"classes. Number them from 0 to {classes - 1}, in the order of the outputs."
        )


def check_logits(outputs: Array) -> None:
    """Refuse probabilities, which would be scored as if they were logits."""
    if _first_row(outputs, _not_probabilities) is not None:
        return
    first = read(outputs, slice(0, 1))
    if outputs.shape[1] > 1:
        remedy = "Pass logits, or np.log(probabilities)."
    elif _first_row(outputs, lambda part: part != first) is None:
        return
    else:
        remedy = (
            "Pass logits, log(p / (1 - p)). If these are logits, pass the two columns "
            "[-z / 2, z / 2] and twice the ridge."
        )
    raise ValueError(f"outputs looks like probabilities, in row 0 and in every other row. {remedy}")


@dataclass(frozen=True)
class Records:
    """Checked arrays, one row per record."""

    features: Array
    outputs: Array
    targets: Array
    weights: Array | None
    task: str

    def __len__(self) -> int:
        return len(self.features)


def check_records(
    features: Any, outputs: Any, targets: Any, sample_weight: Any, task: str
) -> Records:
    """Check everything about the arrays that does not depend on an option."""
    if task not in TASKS:
        raise ValueError(f"task must be one of {', '.join(TASKS)}, got {task!r}.")
    given = {"features": features, "outputs": outputs, "targets": targets}
    if sample_weight is not None:
        given["sample_weight"] = sample_weight
    arrays = {name: as_matrix(name, values) for name, values in given.items()}
    features, outputs, targets = arrays["features"], arrays["outputs"], arrays["targets"]
    check_size(len(features), features.shape[1], outputs.shape[1])
    for name, matrix in arrays.items():
        if len(matrix) != len(features):
            raise ValueError(
                f"{name} has {len(matrix)} rows and features has {len(features)}, so row "
                f"{min(len(matrix), len(features))} has no partner. Pass one row per record."
            )
    for name, matrix in arrays.items():
        check_finite(name, matrix)
    if (weights := arrays.get("sample_weight")) is not None:
        if weights.shape[1] != 1:
            raise ValueError(f"sample_weight has {weights.shape[1]} columns. Pass one.")
        if (row := _first_row(weights, lambda part: part < 0)) is not None:
            raise ValueError(f"sample_weight is negative in row {row}. Use weights of 0 or more.")
        if _first_row(weights, lambda part: part > 0) is None:
            raise ValueError("sample_weight is 0 in every row. Give some record a weight.")
    task = _infer_task(outputs, targets) if task == "auto" else task
    if task == "classification":
        _check_labels(outputs, targets)
    elif outputs.shape[1] != targets.shape[1]:
        raise ValueError(
            f"outputs has {outputs.shape[1]} columns and targets has {targets.shape[1]}. "
            "Regression needs one target per output."
        )
    return Records(features, outputs, targets, weights, task)
