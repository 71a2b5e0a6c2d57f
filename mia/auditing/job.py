"""A user's model with its records, and reading it on them."""

import time
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from mia.auditing.exposure.last_layer import LastLayerEstimator
from mia.auditing.exposure.law import Rates
from mia.auditing.holdout import naming
from mia.auditing.models.data import Data, unpack
from mia.auditing.models.labels import label
from mia.auditing.models.model import NoLastLayer, Reading
from mia.auditing.models.npz import SavedLayer
from mia.auditing.models.reader import Reader
from mia.auditing.models.tasks import Labelled
from mia.auditing.options import Options


@dataclass(frozen=True)
class Job:
    """A model to audit, and all that the user said about it."""

    model: Any
    records: Data
    reader: Reader
    options: Options
    last_layer: LastLayerEstimator
    rates: Rates
    began: float = field(default_factory=time.monotonic)

    def _read(self, records: Data) -> Reading:
        opened = partial(self.reader.open, self.model, has_trainer=bool(self.options.train))
        try:
            return opened(last_layer=True).read(records)
        except NoLastLayer as error:
            if self.options.refits == 0:
                raise NoLastLayer(f"{error} Refits can audit it: leave out refits=0.") from error
            return opened(last_layer=False).read(records)

    def members(self) -> Labelled:
        """Read the model on its training records."""
        reader = self.reader
        weights = self.records.trained_weights
        reading = self._read(self.records)
        return label(reading, reader.task, reader.classes, reader.class_weight, weights)

    def held_out(self, members: Labelled) -> Labelled | None:
        """Read the model on the holdout, if there is one."""
        if self.options.holdout is None:
            return None
        inputs, targets = unpack(self.options.holdout, None)
        if targets is None and isinstance(self.records.targets, str):
            targets = self.records.targets
        name = self.options.holdout_name
        first = len(
            members.targets if self.records.positions is None else self.records.inputs.dataset
        )
        if self.reader.signal:
            name = f"holdout, which signal is asked for as the rows from {first} on"
        with naming(name):
            others = replace(
                self.records, inputs=inputs, targets=targets, positions=None, first_row=first
            )
            reading = self._read(others)
            # A holdout's file may name the classes that the training file left as numbers.
            named = reading.objective.classes if isinstance(self.model, SavedLayer) else None
            return label(reading, members.task, named or members.classes)
