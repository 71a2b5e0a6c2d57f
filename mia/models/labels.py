"""Matching a user's targets to a model's outputs, and weighing the records."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment

from mia._arrays import as_array, check_finite, slices
from mia._wording import counted
from mia.attacks.signals import residual, signal
from mia.models.data import per_record
from mia.models.model import Caveat, Reading
from mia.models.tweedie import Linearised, linearised
from mia.scores.records import check_targets, check_weights
from mia.scores.task import choose_task, has_several_labels

_MOST_CLASSES_MATCHED = 1000


@dataclass(frozen=True)
class Labelled:
    """A reading, with the targets and weights that its training loss had."""

    reading: Reading
    task: str
    targets: np.ndarray
    sample_weight: np.ndarray | None
    notes: list[str]
    labels: np.ndarray | None = None  # a classifier's class numbers
    classes: list[Any] | None = None  # and their names
    class_weight: np.ndarray | None = None
    linearised: Linearised | None = None  # of a Tweedie regression, whose response is `targets`
    people: np.ndarray | None = None  # each record's person, numbered from 0

    def of_people(self, person: Any) -> "Labelled":
        """The same, knowing whose each record is."""
        if person is None:
            return self
        people, names = pd.factorize(per_record("person", person, len(self.targets)))
        if (missing := (people < 0) | np.isin(people, np.flatnonzero(names == ""))).any():
            raise ValueError(
                f"person is missing for {counted(missing.sum(), 'record')}, first in row "
                f"{missing.argmax()}. Give each its person, or an id of its own if that is unknown."
            )
        if len(names) < 2:
            raise ValueError("person is the same for all records. Pass whose record each one is.")
        return replace(self, people=people)

    @property
    def units(self) -> np.ndarray:
        """For each record, the number of what is in or out as a whole: its person, or itself."""
        return np.arange(len(self.targets)) if self.people is None else self.people

    @property
    def loss_task(self) -> str:
        """The task whose loss was trained on: least squares can also fit a classifier."""
        return "regression" if self.reading.signed_labels else self.task

    def weights(self, smoothing: float = 0.0) -> np.ndarray | None:
        """Each record's weight. The part of a label that is smoothed has the mean class's."""
        if self.linearised:
            own = 1 if self.sample_weight is None else self.sample_weight
            return np.asarray(own * self.linearised.curvature)
        if (by_class := self.class_weight) is None:
            return self.sample_weight
        own = (1 - smoothing) * by_class[self.labels] + smoothing * by_class.mean()
        return np.asarray(own if self.sample_weight is None else own * self.sample_weight)

    def signals(self, units: np.ndarray | None = None) -> np.ndarray:
        """What training on a record raises. `units` rescales a regression's outputs."""
        outputs, targets = self.reading.outputs, self.targets
        if self.task == "multilabel":
            return np.asarray((2.0 * targets - 1) * outputs)
        if units is not None:
            outputs, targets = outputs @ units, targets @ units
        parts = slices(len(targets), 4096)
        return np.concatenate([signal(outputs[p], targets[p], self.loss_task) for p in parts])

    def watched(self) -> np.ndarray:
        """Records × signals: all that LiRA watches. A residual keeps its sign."""
        if self.task == "regression":
            return residual(self.reading.outputs, self.targets)
        signals = self.reading.outputs if self.task == "signal" else self.signals()
        return signals.reshape(len(signals), -1)


def predicted_classes(outputs: np.ndarray) -> np.ndarray:
    """The class number that each row of logits favours."""
    parts = (outputs[rows] for rows in slices(len(outputs), 4096))
    return np.concatenate([p.argmax(1) if p.shape[1] > 1 else 1 * (p[:, 0] > 0) for p in parts])


def label(
    reading: Reading,
    task: str = "auto",
    classes: Any = None,
    class_weight: Any = None,
    sample_weight: Any = None,
) -> Labelled:
    """Check a reading's targets. What the caller says goes before what the model does."""
    check_finite("signal" if reading.task == "signal" else "outputs", reading.outputs)
    if reading.task == "signal":
        return Labelled(reading, "signal", np.zeros(len(reading.outputs)), None, reading.notes)
    if reading.targets is None:
        raise ValueError("data holds no targets. Pass targets=, as an array or a column's name.")
    outputs, targets, notes = reading.outputs, as_array(reading.targets), list(reading.notes)
    classes = reading.classes if classes is None else as_array(classes).tolist()
    class_weight = reading.class_weight if class_weight is None else class_weight
    task = reading.task if task == "auto" else task
    weights = check_weights(
        reading.sample_weight if sample_weight is None else sample_weight, len(outputs)
    )
    weights = None if weights is None else as_array(weights).astype(float)
    if task in ("auto", "classification") and has_several_labels(targets):
        notes.append("Each label was taken to have its own sigmoid and binary cross-entropy.")
        task = "multilabel"
    if "multilabel" in (task, reading.task) and task != "regression":
        _check_several_labels(outputs, targets, class_weight)
        return Labelled(reading, "multilabel", targets.astype(float), weights, notes)
    categories = getattr(getattr(reading.targets, "dtype", None), "categories", None)
    if task == "auto" and (classes is not None or categories is not None):
        task = "classification"
    task = choose_task(task, targets, outputs.shape[1])
    if task == "regression":
        if class_weight is not None:
            raise ValueError("class_weight is for classifiers. Use sample_weight for regression.")
        targets = np.asarray(check_targets(outputs, targets, task))
        if reading.power:
            fit = linearised(outputs, targets, reading.power)
            return Labelled(reading, task, fit.response, weights, notes, linearised=fit)
        return Labelled(reading, task, targets, weights, notes)
    count, predicted = max(2, outputs.shape[1]), predicted_classes(outputs)
    if classes is None and categories is not None and len(categories) == count:
        classes = _order_of(categories.tolist(), targets, predicted, notes)
    targets, classes = _class_numbers(targets, classes, count, notes)
    check_targets(outputs, targets, task)
    targets = labels = targets.argmax(1) if targets.ndim > 1 else targets.astype(int)
    classes = list(range(count)) if classes is None else classes
    notes += _disagreement(labels, predicted, classes)
    if class_weight is not None:
        balanced_by = None if reading.balances_by_count else weights
        class_weight = _class_weights(class_weight, labels, classes, balanced_by)
    if reading.signed_labels:
        targets = (2.0 * (labels[:, None] == np.arange(count)) - 1)[:, -outputs.shape[1] :]
    return Labelled(reading, task, targets, weights, notes, labels, classes, class_weight)


def _check_several_labels(outputs: np.ndarray, targets: np.ndarray, class_weight: Any) -> None:
    if targets.shape != outputs.shape or not np.isin(targets, (0, 1)).all():
        raise ValueError(
            f"The model has {outputs.shape[1]} separate labels, and targets has shape "
            f"{targets.shape}. Pass a column of 0s and 1s for each label."
        )
    if class_weight is not None:
        raise ValueError("class_weight is for one label. With several, pass train= to refit.")


def _order_of(
    categories: list[Any], labels: np.ndarray, predicted: np.ndarray, notes: list[str]
) -> list[Any]:
    """A Categorical's order or the sorted one, as either may have numbered the classes."""
    orders = [categories, sorted(categories)]
    order = max(orders, key=lambda names: np.sum(np.array(names, object)[predicted] == labels))
    notes.append(f"The outputs were taken to be in this order of the labels: {order[:10]}.")
    return order


def _disagreement(labels: np.ndarray, predicted: np.ndarray, classes: list[Any]) -> list[str]:
    """A caveat if the model does not predict these labels, or would in another order."""
    right, count = np.mean(predicted == labels), len(classes)
    if count <= _MOST_CLASSES_MATCHED:
        table = np.bincount(predicted * count + labels, minlength=count**2).reshape(count, count)
        rows, order = linear_sum_assignment(table, maximize=True)
        # Each record that changes sides is a coin toss if the order makes no difference.
        gained = table[rows, order].sum() - table.trace()
        moved = order != rows
        noise = np.sqrt(table[rows, order][moved].sum() + table.diagonal()[moved].sum())
        if gained > max(3 * noise, (1 - right) * len(labels) / 2):  # and most errors would go
            better, names = right + gained / len(labels), [classes[i] for i in order[:10]]
            reordered = (
                f"The model predicts {right:.1%} of these labels, and {better:.1%} if its outputs "
                f"are in the order {names}. If they are, these numbers are wrong: give that order "
                "as its classes."
            )
            return [Caveat(reordered)]
    chance = (
        f"The model predicts {right:.1%} of these labels, no better than chance. Check the order "
        "of the classes, and that these are its training records."
    )
    return [Caveat(chance)] * bool(right <= 1 / count)


def _class_numbers(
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
                "Give its classes: every label, in the order of the outputs."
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
            f"classes, {classes[:10]}. Rename it, or give its classes in the order of the outputs."
        )
    return numbers, classes


def _class_weights(
    class_weight: Any, numbers: np.ndarray, classes: list[Any], sample_weight: np.ndarray | None
) -> np.ndarray:
    """One weight per class, from "balanced", a mapping or a sequence."""
    if isinstance(class_weight, str) and class_weight == "balanced":
        totals = np.bincount(numbers, sample_weight, len(classes))
        return np.asarray(totals.sum() / np.count_nonzero(totals) / np.where(totals > 0, totals, 1))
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
