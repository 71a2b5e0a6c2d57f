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


class TooHigh(Caveat):
    """A caveat by which the numbers can only be too high, and so no bar to a release."""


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


@dataclass(frozen=True)
class Lookups:
    """An entry for each row of an embedding table that a record's signal depends on."""

    table: str
    records: np.ndarray
    tokens: np.ndarray  # the rows
    squares: np.ndarray  # the squared length of the signal's gradient in that row
    word: Callable[[int], str] | None = None

    def name(self, token: int) -> str:
        """What a reader would call a row."""
        return self.word(token) if self.word else f"row {token} of {self.table}"

    def part(self, rows: np.ndarray) -> "Lookups":
        """Numbered among the records that the mask `rows` marks, which must own every entry."""
        return replace(self, records=np.cumsum(rows)[self.records] - 1)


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
    # From the signal's gradient in each record's outputs to the tables that may have been trained.
    look_up: Callable[[np.ndarray], list[Lookups]] | None = None
    assumed: list[str] = field(default_factory=list)  # of those tables, once `look_up` has run

    def part(self, rows: np.ndarray) -> "Reading":
        """The same for the records that the mask `rows` marks."""
        layer = self.layer and replace(self.layer, features=self.layer.features[rows])
        targets = None if self.targets is None else as_array(self.targets)[rows]
        kept: dict[str, Any] = {"outputs": self.outputs[rows], "targets": targets, "layer": layer}
        if look_up := self.look_up:

            def among(directions: np.ndarray) -> list[Lookups]:
                (whole := np.zeros(self.outputs.shape))[rows] = directions
                return [table.part(rows) for table in look_up(whole)]

            kept["look_up"] = among
        return replace(self, **kept, sample_weight=None, predict=None, ids=None)


class Model(Protocol):
    """A trained model."""

    def read(self, data: Data) -> Reading:
        """Run over `data`, and stay as it was."""


class Trainer(Protocol):
    """A way to train more models like a given one."""

    def __call__(self, rows: np.ndarray, seed: int) -> Any:
        """A model trained on the records at the positions `rows`, in a form that `audit` takes."""
