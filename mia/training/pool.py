"""A pool of records, and one made of a user's arrays."""

import hashlib
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch

from mia._arrays import check_one_order
from mia.scores.head import as_inputs
from mia.scores.records import LIMITS
from mia.scores.task import check_task


@dataclass(frozen=True, eq=False)
class Dataset:
    """A pool of records: rows of floats, uint8 images (height, width, 3), or sentences."""

    name: str
    inputs: np.ndarray
    targets: np.ndarray  # class numbers, or floats
    class_names: tuple[str, ...] = ()  # empty for regression
    departure: str = ""  # how this copy differs from the published data
    as_given: bool = False  # the inputs are a user's own arrays, of any shape
    positions: np.ndarray | None = None  # of these records in the whole, if they are a part

    def __len__(self) -> int:
        return len(self.targets)

    @cached_property
    def _record_digests(self) -> list[bytes]:
        return [
            hashlib.sha256(row.encode() if isinstance(row, str) else row.tobytes()).digest()
            for row in self.inputs
        ]

    @cached_property
    def fingerprint(self) -> str:
        """A digest of the decoded inputs and labels, in order."""
        labels = self.targets.astype("<f8").tobytes()
        return hashlib.sha256(b"".join(self._record_digests) + labels).hexdigest()

    def first_by_digest(self, size: int) -> "Dataset":
        """Return the `size` records that sort first by (SHA-256 of the input, label)."""
        order = sorted(range(len(self)), key=lambda i: (self._record_digests[i], self.targets[i]))
        return self.part(np.array(order[:size]))

    def part(self, rows: np.ndarray) -> "Dataset":
        """Return the records in `rows`."""
        positions = rows if self.positions is None else self.positions[rows]
        inputs = self.inputs[rows]
        return replace(self, inputs=inputs, targets=self.targets[rows], positions=positions)

    def tiny(self, size: int) -> "Dataset":
        """Return equally many records of three classes, or records from the targets' whole range.

        A random sample could be all of one class or value, and fail where the pool would not.
        """
        values, firsts = np.unique(self.targets, return_index=True)
        if not self.class_names:
            return self.part(firsts[np.linspace(0, len(firsts) - 1, size).astype(int)])
        classes = [np.flatnonzero(self.targets == label) for label in values[:3]]
        part = self.part(np.concatenate([np.resize(own, size // len(classes)) for own in classes]))
        labels = np.searchsorted(values, part.targets)
        return replace(part, targets=labels, class_names=self.class_names[:3])

    @property
    def kind(self) -> str:
        """What a recipe takes the records for: "text", "table", "images" or else "arrays"."""
        if self.inputs.dtype == object:
            return "text"
        if self.inputs.ndim == 2:
            return "table"
        is_pixels = self.inputs.dtype == np.uint8 and self.inputs.shape[3:] in ((1,), (3,))
        return "images" if is_pixels else "arrays"


def as_numpy(values: Any) -> np.ndarray:
    """Return a tensor or any other array in NumPy, which has no bfloat16."""
    if torch.is_tensor(values):
        values = values.detach().cpu()
        values = values.float() if values.dtype == torch.bfloat16 else values
    return np.asarray(values)


def own_inputs(inputs: Any) -> np.ndarray:
    """Return a user's array, tensor or texts as an array of records."""
    array = as_numpy(as_inputs(inputs))
    if len(array) < 8:
        raise ValueError(f"There are {len(array)} records. Shadow models need 8 or more.")
    return array


def own_dataset(name: str, inputs: Any, targets: Any, task: str = "auto") -> Dataset:
    """Return a user's arrays as a data set. Floats are regressed on, unless all are 0 or 1."""
    check_task(task)
    check_one_order(inputs=inputs, targets=targets)
    inputs = own_inputs(inputs)
    targets = as_numpy(targets)
    if targets.shape not in ((len(inputs),), (len(inputs), 1)):
        raise ValueError(
            f"targets has shape {targets.shape} for {len(inputs)} records. Pass one label or one "
            "value for each."
        )
    targets = targets.ravel()
    if (missing := pd.isna(targets) | np.isin(targets, (np.inf, -np.inf))).any():
        raise ValueError(f"targets has no value in row {missing.argmax()}. Remove that record.")
    is_quantity = targets.dtype.kind == "f" and not np.isin(targets, (0, 1)).all()
    if task == "regression" or (task == "auto" and is_quantity):
        return Dataset(name, inputs, targets.astype(float), as_given=True)
    names, numbers = np.unique(targets, return_inverse=True)
    if targets.dtype.kind in "iu" and names[0] >= 0:  # they are the module's own class numbers
        names, numbers = np.arange(int(names[-1]) + 1), targets.astype(np.int64)
    if not 2 <= len(names) <= LIMITS["outputs"] or np.ptp(numbers) == 0:
        raise ValueError(
            f"targets must hold two classes or more, numbered below {LIMITS['outputs']:,}. For a "
            "regression, pass them as floats."
        )
    return Dataset(name, inputs, numbers, tuple(map(str, names)), as_given=True)
