"""Choosing the estimator for a model, from what the user gave beside it."""

import inspect
import os
import re
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import joblib
import numpy as np
from joblib.func_inspect import get_func_code
from torch import nn

from mia._arrays import is_count
from mia._files import check_writable
from mia.auditing.exposure.holdout_attack import HoldoutAttack
from mia.auditing.exposure.language import LanguageEstimator
from mia.auditing.exposure.last_layer import LastLayerEstimator
from mia.auditing.exposure.law import Estimator
from mia.auditing.exposure.learned import LearnedEstimator
from mia.auditing.exposure.refit_estimator import IfRefitsFail, RefitEstimator
from mia.auditing.exposure.refits import DEFAULT_REFITS, Refits, refit
from mia.auditing.exposure.refitter import RefitError, Refitter
from mia.auditing.holdout import naming
from mia.auditing.models.cloning import Cloning, hidden_from_clones, on_all_columns
from mia.auditing.models.data import Data, per_record, unpack
from mia.auditing.models.labels import label
from mia.auditing.models.model import LastLayer, NoLastLayer, Reading
from mia.auditing.models.npz import SavedLayer
from mia.auditing.models.reader import Reader
from mia.auditing.models.tasks import Labelled, Language, UserSignal
from mia.auditing.results.gate import ABOVE, check_above
from mia.auditing.results.provenance import fingerprint
from mia.training.protocols import Trainer

FIRST_TOTAL = 32  # from this many refits on, all but the first eight have the full size
_MOST_SHADOWS = 4


@dataclass(frozen=True)
class Evidence:
    """What an audit may use beside the model itself. `mia.audit` explains all but the last."""

    refits: int | str = "auto"
    train: Trainer | None = None
    holdout: Any = None
    shadows: Sequence[tuple[Any, Any]] = ()
    above: float = ABOVE
    seed: int = 0
    store: str | os.PathLike[str] | None = None
    fit_params: Mapping[str, Any] | None = None
    release: str = "model"
    epsilon: float | None = None
    holdout_name: str = "holdout, passed like data or as (inputs, targets)"  # for errors

    def __post_init__(self) -> None:
        refits, shadows = self.refits, self.shadows
        if len(shadows) > _MOST_SHADOWS or (shadows and self.holdout is not None):
            raise ValueError(f"Pass either holdout, or at most {_MOST_SHADOWS} shadows.")
        if refits != "auto" and not (is_count(refits) and refits != 1):
            raise ValueError(f'refits must be "auto", 0, or 2 or more, got {refits!r}.')
        if shadows and refits not in ("auto", 0):
            raise ValueError("Pass either shadows or refits.")
        if not (self.train is None or callable(self.train)):
            raise TypeError("train must be a function of (rows, seed).")
        if not isinstance(self.fit_params, Mapping | None):
            raise TypeError("fit_params must be a dict of the arguments that fit was given.")
        if self.fit_params and self.train:
            raise ValueError("fit_params is for clones. Leave it out, and pass them inside train.")
        if self.release not in ("model", "predictions"):
            raise ValueError(f'release must be "model" or "predictions", got {self.release!r}.')
        check_above(self.above)
        if not is_count(self.seed):
            raise ValueError(f"seed must be a whole number, 0 or more, got {self.seed!r}.")
        if self.store is not None:
            check_writable(Path(self.store))

    def refit_count(self, model: Any, layer: LastLayer | None) -> int:
        """Return how many refits the first estimate takes, for a model with this last `layer`."""
        if isinstance(count := self.refits, str):
            can_train = self.train or not isinstance(model, nn.Module)
            # The last layer shows nothing of the noise that a claimed ε rests on.
            is_partial = layer and (layer.learned_by or self.epsilon is not None)
            is_blind = not layer or (is_partial and can_train and not self.shadows)
            return DEFAULT_REFITS if is_blind else 0
        if 0 < count < DEFAULT_REFITS and not _is_network(model, layer):
            raise ValueError(
                f"refits={count} can only refine what a PyTorch network shows by itself. This "
                f"model needs {DEFAULT_REFITS} or more."
            )
        if count < FIRST_TOTAL:
            return int(count)
        is_exact = layer and layer.solved and not layer.learned_by and self.epsilon is None
        return 0 if is_exact else DEFAULT_REFITS


def _source(function: Any) -> str:
    """Return the source code of a function, a partial one or a callable object."""
    if isinstance(function, partial):
        return _source(function.func)
    return str(get_func_code(function if inspect.isroutine(function) else function.__call__)[0])


def _is_network(model: Any, layer: LastLayer | None) -> bool:
    return isinstance(model, nn.Module) and bool(layer and layer.learned_by)


@dataclass(frozen=True)
class Job:
    """A user's model and its records, and the means to audit any model that is trained like it."""

    model: Any
    records: Data
    reader: Reader
    evidence: Evidence
    last_layer: LastLayerEstimator
    began: float = field(default_factory=time.monotonic)

    def estimator(
        self, model: Any, members: Labelled, held_out: Labelled | None, refitting: "Refitting"
    ) -> Estimator:
        """Choose the estimator for `model`. A new kind of estimator is chosen here."""
        layer, evidence = members.reading.layer, self.evidence
        if isinstance(members, UserSignal):
            return self._of_signal(model, members, held_out, refitting)
        sides = (self.sides(*pair, members) for pair in evidence.shadows)
        one_model = LearnedEstimator(self.last_layer, held_out, sides)
        if not (count := evidence.refit_count(model, layer)):
            return one_model
        chosen: Estimator = RefitEstimator(partial(refitting, count), self.last_layer)
        if _is_network(model, layer):
            chosen = replace(one_model, refit=partial(refitting, count))
        return IfRefitsFail(chosen, one_model) if layer and evidence.refits == "auto" else chosen

    def _of_signal(
        self, model: Any, members: Labelled, held_out: Labelled | None, refitting: "Refitting"
    ) -> Estimator:
        """Choose the estimator for a language model, or for one with a user's `signal`."""
        wanted, is_language = self.evidence.refits, isinstance(members, Language)
        if self.evidence.shadows:
            raise ValueError("shadows= is for a last layer. Use mia.Audit.from_signals.")
        if wanted == 0 or (wanted == "auto" and self.obstacle_to_refits()):
            if held_out:
                return HoldoutAttack(held_out)
            raise RefitError(
                "This model can only be audited by refits, or by an attack. Pass train= and allow "
                "refits, or pass holdout=, records of the same source that it never saw."
            )
        chosen: Estimator
        if is_language:
            count = 2 if isinstance(wanted, str) or wanted >= FIRST_TOTAL else int(wanted)
            chosen = LanguageEstimator(refitting.refitter, count, self.evidence.seed)
        else:
            count = self.evidence.refit_count(model, None)
            chosen = RefitEstimator(partial(refitting, count), self.last_layer)
        return HoldoutAttack(held_out, chosen) if held_out else chosen

    def _read(self, model: Any, records: Data) -> Reading:
        reader = self.reader if model is self.model else self.reader.for_others_like(self.model)
        opened = partial(reader.open, model, has_trainer=bool(self.evidence.train))
        try:
            return opened(last_layer=True).read(records)
        except NoLastLayer as error:
            if self.evidence.refits == 0 or self.evidence.shadows:
                remedy = "Refits can audit it: leave out refits=0 and shadows=."
                raise NoLastLayer(f"{error} {remedy}") from error
            return opened(last_layer=False).read(records)

    def members(self) -> Labelled:
        """Read the user's model on its training records."""
        reader, weights = self.reader, self.records.trained_weights
        reading = self._read(self.model, self.records)
        return label(reading, reader.task, reader.classes, reader.class_weight, weights)

    def sides(self, model: Any, mask: Any, like: Labelled) -> tuple[Labelled, Labelled]:
        """Read another model on the records that `mask` marks as its members, and on the others."""
        mask = per_record("A shadow's members", mask, count := len(like.targets))
        if mask.dtype != bool or not 2 <= mask.sum() <= count - 2:
            raise ValueError("A shadow's members must be a boolean mask that marks part of data.")
        weights = (np.ones(count) if like.sample_weight is None else like.sample_weight)[mask]
        reading = self._read(model, replace(self.records, trained_weights=weights))
        own = label(reading.part(mask), like.task, like.classes, self.reader.class_weight, weights)
        return own, label(reading.part(~mask), like.task, like.classes)

    def held_out(self, model: Any, members: Labelled) -> Labelled | None:
        """Read `model` on the holdout, if there is one."""
        if self.evidence.holdout is None:
            return None
        inputs, targets = unpack(self.evidence.holdout, None)
        if targets is None and isinstance(self.records.targets, str):
            targets = self.records.targets
        name, first = self.evidence.holdout_name, len(members.targets)
        if self.reader.signal:
            first = first if self.records.positions is None else len(self.records.inputs.dataset)
            name = f"holdout, which signal is asked for as the rows from {first} on"
        with naming(name):
            others = replace(
                self.records, inputs=inputs, targets=targets, positions=None, first_row=first
            )
            reading = self._read(model, others)
            # A holdout's file may name the classes that the training file left as numbers.
            named = reading.objective.classes if isinstance(model, SavedLayer) else None
            return label(reading, members.task, named or members.classes)

    def obstacle_to_refits(self) -> str:
        """Return why no further model can be trained, and the remedy. Empty if one can."""
        if isinstance(self.model, SavedLayer):
            return "For those, pass the model itself to mia.audit, in Python."
        if self.evidence.train:
            return ""
        if not (reason := hidden_from_clones(self.model, self.evidence.fit_params or {})):
            return ""
        return (
            f"{reason} The model's developer can pass train=, a function from (rows, seed) to a "
            "model that is trained afresh on those rows of data."
        )

    def trainer(self) -> Trainer:
        """Return the user's `train`, or else a trainer that clones the model."""
        if obstacle := self.obstacle_to_refits():
            raise RefitError(obstacle)
        train, positions = self.evidence.train or self._cloning(), self.records.positions

        def on_rows(rows: np.ndarray, seed: int) -> Any:
            return on_all_columns(train(rows if positions is None else positions[rows], seed), rows)

        return on_rows

    def _cloning(self) -> Cloning:
        return Cloning.of(self.model, self.records, self.evidence.fit_params or {})

    def watcher(self, like: Labelled) -> Callable[[Any], np.ndarray]:
        """Return a function from a model to all that an attack watches of every record."""
        # It is sent to other processes, so it must not hold the model or the holdout.
        reader = replace(self.reader.for_others_like(self.model), initial=None)
        task, classes, records = like.task, like.classes, self.records
        has_trainer = bool(self.evidence.train)

        def watch(model: Any) -> np.ndarray:
            reading = reader.open(model, last_layer=False, has_trainer=has_trainer).read(records)
            order = classes if isinstance(model, nn.Module) else reader.classes
            return label(reading, task, order).watched()

        return watch

    def refitter(self, like: Labelled) -> Refitter:
        """Return what trains and watches more models. A user's function may hold a GPU, so only
        clones go to other processes."""
        train, watch = self.trainer(), self.watcher(like)
        folder = None if (store := self.evidence.store) is None else Path(store) / self._key(like)
        return Refitter(
            lambda rows, seed: watch(train(rows, seed)), not self.evidence.train, folder
        )

    def _key(self, members: Labelled) -> str:
        """Return a digest that changes with the data, the model's outputs, or the recipe."""
        code = [_source(each) for each in (self.evidence.train, self.reader.signal) if each]
        arguments = None if self.evidence.train else self._cloning().blank.get_params()
        recipe = re.sub(r" at 0x\w+", "", repr((arguments, self.evidence.fit_params)))
        data = fingerprint(self.records.inputs, members), members.sample_weight
        return str(joblib.hash((data, members.watched(), code, recipe)))


@dataclass(frozen=True)
class Refitting:
    """Trains refits of `model`, whose records are the user's `rows`, or else all of them."""

    job: Job
    model: Any
    like: Labelled
    rows: np.ndarray | None = None

    def refitter(self) -> Refitter:
        """Return what trains and watches models on parts of those records."""
        whole = self.job.refitter(self.like)
        return whole if self.rows is None else whole.within(self.rows)

    def __call__(self, count: int, members: Labelled) -> Refits:
        refitter, own = self.refitter(), self.job.watcher(self.like)(self.model)
        own = own if self.rows is None else own[self.rows]
        return refit(refitter, members, own, count, self.job.evidence.seed)
