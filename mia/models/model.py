"""All that the audit needs of a model, whatever framework it came from."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import numpy as np
import pandas as pd

from mia._arrays import as_array
from mia.models.data import Data


class Caveat(str):
    """A note on something that the audit could not see. Its result and its report lead with it."""


@dataclass
class LastLayer:
    """The linear layer that a model ends in."""

    features: np.ndarray  # its input on each record
    weight: np.ndarray | None = None  # outputs × features
    intercept: bool = True
    ridge: float | str = "auto"  # a number, if the model states its penalty
    sparse: bool = False  # whether an L1 term is part of that penalty
    learned_by: str = "the layers before it"  # what may have made `features` from these records
    solved: bool = False  # whether it was fitted alone, by a solver that seeks the minimum


@dataclass
class Reading:
    """A model's outputs on some records, and what the model says about its training."""

    description: str
    outputs: np.ndarray
    targets: Any  # as the data gave them
    layer: LastLayer | None = None
    task: str = "auto"
    classes: list[Any] | None = None  # in the order of the outputs
    class_weight: Any = None
    balances_by_count: bool = False  # whether "balanced" ignores the records' own weights
    sample_weight: np.ndarray | None = None  # how often a sampler drew each record
    private: bool = False  # whether it shows signs of training with differential privacy
    signed_labels: bool = False  # a classifier fitted by least squares on ±1
    ids: pd.Index | None = None
    record: Callable[[int], Any] | None = None  # a record's inputs, by its row
    notes: list[str] = field(default_factory=list)

    def part(self, rows: np.ndarray) -> "Reading":
        """The outputs, targets and last layer of some of the records."""
        layer = self.layer and replace(self.layer, features=self.layer.features[rows])
        outputs, targets = self.outputs[rows], as_array(self.targets)[rows]
        return replace(self, outputs=outputs, targets=targets, layer=layer, sample_weight=None)


class Model(Protocol):
    """A trained model."""

    def read(self, data: Data) -> Reading:
        """Run over `data`, and stay as it was."""


class Trainer(Protocol):
    """A way to train more models like a given one."""

    def __call__(self, rows: np.ndarray, seed: int) -> Any:
        """A model trained on the records at the positions `rows`, in a form that `audit` takes."""
