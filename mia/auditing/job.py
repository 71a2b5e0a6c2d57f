"""What a user said of a model's training, and so how any model trained that way is audited."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from torch import nn

from mia._arrays import as_array
from mia._wording import counted
from mia.auditing.provenance import with_quality
from mia.exposure.ensemble import Ensemble, RefitError
from mia.exposure.last_layer import LastLayerEstimator
from mia.exposure.law import Estimate, Law, SignalLaw, stronger
from mia.exposure.learned import LearnedEstimator
from mia.exposure.refits import DEFAULT_REFITS, refit
from mia.models.data import Data, per_record, unpack
from mia.models.estimators import Cloning, hidden_from_clones
from mia.models.labels import Labelled, label
from mia.models.model import Caveat, LastLayer, Model, NoLastLayer, Reading, Trainer
from mia.models.predictions import PredictingModel, SignalModel
from mia.models.pytorch import TorchModel
from mia.models.scikit_learn import ScikitModel

_MOST_SHADOWS = 4


@dataclass(frozen=True)
class Job:
    """`mia.audit` explains each field."""

    model: Any
    records: Data
    last_layer: LastLayerEstimator
    refits: int | str = "auto"
    train: Trainer | None = None
    signal: Callable[[Any, np.ndarray], Any] | None = None
    holdout: Any = None
    shadows: Sequence[tuple[Any, Any]] = ()
    initial: Any = None
    head: Any = None
    preprocess: Any = None
    batch_size: int = 64
    task: str = "auto"
    classes: Any = None
    class_weight: Any = None

    def __post_init__(self) -> None:
        refits, shadows = self.refits, self.shadows
        if type(self.batch_size) is not int or self.batch_size < 1:
            raise ValueError(f"batch_size must be a whole number above 0, got {self.batch_size!r}.")
        if len(shadows) > _MOST_SHADOWS or (shadows and self.holdout is not None):
            raise ValueError(f"Pass either holdout, or at most {_MOST_SHADOWS} shadows.")
        if refits != "auto" and (type(refits) is not int or (refits and refits < 2)):
            raise ValueError(f'refits must be "auto", 0, or 2 or more, got {refits!r}.')
        if shadows and refits not in ("auto", 0):
            raise ValueError("Pass either shadows or refits.")
        if not all(each is None or callable(each) for each in (self.train, self.signal)):
            raise TypeError(
                "train must be a function of (rows, seed), and signal of (model, rows)."
            )
        if self.signal and self.holdout is not None:
            raise ValueError("signal reads rows of data, and so cannot read holdout. Leave it out.")

    def _head_name(self) -> Any:
        """What finds the same head in another model."""
        if not isinstance(self.head, nn.Module):
            return self.head
        return next((name for name, part in self.model.named_modules() if part is self.head), None)

    def _open(self, model: Any, last_layer: bool) -> Model:
        """The kind that can read a model."""
        if self.signal:
            return SignalModel(model, self.signal)
        if isinstance(model, nn.Module):
            head = self.head if model is self.model else self._head_name()
            return TorchModel(model, head, self.preprocess, self.batch_size, self.initial)
        if not (hasattr(model, "get_params") or (self.train and hasattr(model, "predict"))):
            raise TypeError(
                f"model is a {type(model).__name__}, not a PyTorch module or a scikit-learn "
                "estimator. Pass signal= and train=, or its last layer's arrays to mia.score."
            )
        if any(each is not None for each in (self.head, self.preprocess, self.initial)):
            raise ValueError("head, preprocess and initial are for PyTorch models. Use a Pipeline.")
        return ScikitModel(model) if last_layer else PredictingModel(model)

    def _read(self, model: Any, records: Data) -> Reading:
        try:
            return self._open(model, last_layer=True).read(records)
        except NoLastLayer as error:
            if self.refits == 0 or self.shadows:
                remedy = "Refits can audit it: leave out refits=0 and shadows=."
                raise NoLastLayer(f"{error} {remedy}") from error
            return self._open(model, last_layer=False).read(records)

    def members(self) -> Labelled:
        """The user's model on its training records."""
        reading, weights = self._read(self.model, self.records), self.records.trained_weights
        return label(reading, self.task, self.classes, self.class_weight, weights)

    def sides(self, model: Any, mask: Any, like: Labelled) -> tuple[Labelled, Labelled]:
        """Another model on the records that `mask` marks as its members, and on the others."""
        mask = per_record("A shadow's members", mask, count := len(like.targets))
        if mask.dtype != bool or not 2 <= mask.sum() <= count - 2:
            raise ValueError("A shadow's members must be a boolean mask that marks part of data.")
        weights = (np.ones(count) if like.sample_weight is None else like.sample_weight)[mask]
        reading = self._read(model, replace(self.records, trained_weights=weights))
        own = label(reading.part(mask), like.task, like.classes, self.class_weight, weights)
        return own, label(reading.part(~mask), like.task, like.classes)

    def trainer(self) -> Trainer:
        """The user's, or one that clones the model."""
        if self.train:
            return self.train
        if reason := hidden_from_clones(self.model):
            raise RefitError(
                f"{reason} Pass train=, a function from (rows, seed) to a model that is trained "
                "afresh on those rows of data."
            )
        return Cloning.of(self.model, self.records)

    def watcher(self, like: Labelled) -> Callable[[Any], np.ndarray]:
        """A function from a model to all that an attack watches of every record."""
        task, classes = like.task, like.classes
        # Without what is heavy, since it is sent to other processes.
        job = replace(self, model=None, head=self._head_name(), holdout=None, initial=None)

        def watch(model: Any) -> np.ndarray:
            reading = job._open(model, last_layer=False).read(job.records)
            return label(
                reading, task, classes if isinstance(model, nn.Module) else job.classes
            ).watched()

        return watch

    def ensemble(self, like: Labelled) -> Ensemble:
        """More models like the user's. A user's function may hold a GPU, so it runs here."""
        train, watch = self.trainer(), self.watcher(like)
        return Ensemble(lambda rows, seed: watch(train(rows, seed)), parallel=self.train is None)

    def _held_out(self, model: Any, members: Labelled) -> Labelled:
        """The model on `holdout`."""
        inputs, targets = unpack(self.holdout, None)
        if targets is None and isinstance(self.records.targets, str):
            targets = self.records.targets
        try:
            reading = self._read(model, replace(self.records, inputs=inputs, targets=targets))
            held_out = label(reading, members.task, members.classes)
        except ValueError as error:
            message = f"In holdout, passed like data or as (inputs, targets): {error}"
            raise ValueError(message) from error
        return check_unseen(held_out, members)

    def _refit_count(self, model: Any, layer: LastLayer | None) -> int:
        if isinstance(count := self.refits, str):
            can_train = self.train or not isinstance(model, nn.Module)
            is_blind = not layer or (layer.learned_by and can_train and not self.shadows)
            return DEFAULT_REFITS if is_blind else 0
        if not count and not layer:
            raise NoLastLayer("Only refits can audit a signal. Leave out refits=0 and shadows=.")
        if 0 < count < DEFAULT_REFITS and not _is_network(model, layer):
            raise ValueError(
                f"refits={count} can only refine what a PyTorch network shows by itself. This "
                f"model needs {DEFAULT_REFITS} or more."
            )
        return count

    def estimate(
        self, model: Any, like: Labelled, members: Labelled, rows: np.ndarray | None = None
    ) -> Estimate[Law]:
        """The law of a model's `members`, which are the `rows` of the user's, `like`."""
        layer, refits, notes = members.reading.layer, None, list[str]()
        held_out = None if self.holdout is None else self._held_out(model, members)
        if count := self._refit_count(model, layer):
            try:
                ensemble, own = self.ensemble(like), self.watcher(like)(model)
                if rows is not None:
                    ensemble, own = ensemble.within(rows), own[rows]
                refits = refit(ensemble, members, own, count)
            except RefitError as error:
                if not layer or self.refits != "auto":
                    raise
                notes.append(Caveat(f"No refits were used. {error}"))
        estimate: Estimate[Law]
        if refits and not _is_network(model, layer):
            estimate = self._by_refits(refits.estimate(), members)
        else:
            sides = (self.sides(*pair, members) for pair in self.shadows)
            estimate = LearnedEstimator(self.last_layer, held_out, sides, refits)(members)
        return with_quality(replace(estimate, notes=notes + estimate.notes), held_out)

    def _by_refits(self, refitted: Estimate[SignalLaw], members: Labelled) -> Estimate[SignalLaw]:
        if not (layer := members.reading.layer):
            return refitted
        scores, law = self.last_layer(members), refitted.law  # the paper's columns keep a meaning
        people = refitted.people
        if layer.solved and layer.learned_by:  # refits can lose in their noise what this sees
            law = stronger(law, scores.law)
            people = people and scores.people and stronger(people, scores.people)
        columns = scores.columns | {"separation": law.separation()[0]}
        notes = refitted.notes + [f"Of the last layer's own scores: {n}" for n in scores.notes]
        return Estimate(law, columns, scores.facts | refitted.facts, notes, people=people)


def check_unseen(held_out: Labelled, members: Labelled) -> Labelled:
    """Refuse a holdout that is the training records over again."""
    known = Counter(row.tobytes() for row in members.reading.outputs)
    outputs = held_out.reading.outputs
    count, seen = len(outputs), sum(row.tobytes() in known for row in outputs)
    # Good-Turing: an unseen record gives a new output as often as a member's output is unique.
    expected_new = count * list(known.values()).count(1) / known.total()
    if count < 2 or (count - seen < expected_new / 2 and len(known) > known.total() / 2):
        raise ValueError(
            f"holdout has {count} records, and {seen} of them give a training record's very "
            "output. Pass at least two records, and only ones that the model never saw."
        )
    return held_out


def check_other_people(person: Any, held_out: Any) -> None:
    """Refuse a holdout that was split off by rows. It would understate what people leak."""
    if person is None or held_out is None:
        return
    if shared := len(set(as_array(person).tolist()) & set(as_array(held_out).tolist())):
        raise ValueError(
            f"holdout has records of {counted(shared, 'person')} whom the model was trained on. "
            "Take those records out of it, or split by person."
        )


def _is_network(model: Any, layer: LastLayer | None) -> bool:
    return isinstance(model, nn.Module) and bool(layer and layer.learned_by)
