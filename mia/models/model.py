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


class NoLastLayer(TypeError, ValueError):
    """The model cannot be audited from its last layer. Both bases were once raised for that."""


@dataclass
class LastLayer:
    """The linear layer that a model ends in."""

    features: Any  # its input on each record. It may be sparse if `dual` is set.
    weight: np.ndarray | None = None  # outputs × features
    intercept: bool = True
    ridge: float | str = "auto"  # a number, if the model states its penalty
    sparse: bool = False  # whether an L1 term is part of that penalty
    learned_by: str = "the layers before it"  # what may have made `features` from these records
    dual: bool = False  # whether it is to be scored through records × records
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
    power: float = 0.0  # of a Tweedie regression, whose outputs are then log-means
    probabilistic: bool = True  # whether a classifier's outputs are logits, and not other scores
    predict: Callable[[], Any] | None = None  # its labels, if they need not be the likeliest
    ids: pd.Index | None = None
    record: Callable[[int], Any] | None = None  # a record's inputs, by its row
    notes: list[str] = field(default_factory=list)

    def part(self, rows: np.ndarray) -> "Reading":
        """The outputs, targets and last layer of some of the records."""
        layer = self.layer and replace(self.layer, features=self.layer.features[rows])
        targets = None if self.targets is None else as_array(self.targets)[rows]
        kept = {"outputs": self.outputs[rows], "targets": targets, "layer": layer}
        return replace(self, **kept, sample_weight=None, predict=None, ids=None)


class Model(Protocol):
    """A trained model."""

    def read(self, data: Data) -> Reading:
        """Run over `data`, and stay as it was."""


class Trainer(Protocol):
    """A way to train more models like a given one."""

    def __call__(self, rows: np.ndarray, seed: int) -> Any:
        """A model trained on the records at the positions `rows`, in a form that `audit` takes."""
