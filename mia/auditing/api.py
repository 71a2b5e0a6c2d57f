"""`mia.audit` and `mia.verify`."""

import inspect
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import nn

from mia._arrays import as_array, check_one_order
from mia._devices import resolve_device
from mia.auditing.assembly import assemble
from mia.auditing.job import Job, check_other_people
from mia.auditing.provenance import fingerprint
from mia.auditing.result import Audit
from mia.auditing.verification import DEFAULT_SHADOWS, LEAST_SHADOWS, verified
from mia.exposure.last_layer import LastLayerEstimator
from mia.exposure.law import Privacy, check_fpr
from mia.models.data import Data, column, column_names, per_record, unpack


def audit(
    model: Any,
    data: Any,
    targets: Any = None,
    *,
    refits: int | str = "auto",
    train: Callable[[np.ndarray, int], Any] | None = None,
    signal: Callable[[Any, np.ndarray], Any] | None = None,
    holdout: Any = None,
    shadows: Sequence[tuple[Any, Any]] = (),
    initial: Any = None,
    head: str | nn.Module | None = None,
    preprocess: Callable[..., Any] | None = None,
    task: str = "auto",
    classes: Sequence[Any] | None = None,
    ridge: float | str = "auto",
    label_smoothing: float = 0.0,
    class_weight: Any = None,
    sample_weight: Any = None,
    ids: Any = None,
    groups: Any = None,
    person: Any = None,
    epsilon: float | None = None,
    delta: float | None = None,
    fpr: float = 0.01,
    method: str = "auto",
    batch_size: int = 64,
    device: str | torch.device = "auto",
) -> Audit:
    """Find the training records that a model exposes. The model is left as it was.

    Parameters
    ----------
    model : torch.nn.Module or an estimator in scikit-learn's style
        A module must end in a linear layer, perhaps with a softmax or sigmoid after it. With
        `signal` and `train`, the model can be anything.
    data : array, data frame, (inputs, targets), Dataset, DataLoader or Hugging Face data set
        All the records that the model was trained on, and no others.
    targets : array or str, optional
        The targets, or their column. Leave it out if the batches hold them: second in a pair, or
        under the key "labels", "label", "targets", "target" or "y".
    refits : "auto" or int
        How many more models to train, on parts of `data`. "auto" trains none where the last layer
        is all that was fitted, and otherwise 8 if it can: an estimator is cloned, and any other
        model needs `train`. 0 forbids training. Other numbers start at 8, or for a PyTorch
        network at 2.
    train : callable, optional
        ``train(rows, seed)`` returns a model of the same recipe, trained afresh on the records at
        the positions `rows` of `data`.
    signal : callable, optional
        ``signal(model, rows)`` returns a number for each of those records that an attacker can
        compute, such as its loss. It takes the place of our own reading of the model.
    holdout : like `data`, or (inputs, targets), optional
        Records from the same source that the model never saw. They measure what the layers
        before the head leak. Without these or refits, a trained network's numbers are too low.
        For any model they give its quality, which `mia.compare` uses.
    shadows : list of (model, members), optional
        In place of `holdout`: up to four models of the same recipe, each trained on the part of
        `data` that its boolean mask `members` marks.
    initial : torch.nn.Module or its state_dict, optional
        A copy of the network from before training. It shows which embeddings were not trained.
        Without it all are taken as trained, except those that PEFT keeps frozen.
    head : str or torch.nn.Linear, optional
        The last linear layer. By default it is found by running the model.
    preprocess : callable, optional
        A function from a batch's inputs to the model's, or a Hugging Face tokenizer or image
        processor. A pretrained Hugging Face model's own is loaded by default.
    task : "auto", "regression" or "classification"
    classes : list, optional
        The labels in the order of the outputs, where the model does not name them.
    ridge : float or "auto"
        As in `mia.score`. "auto" reads a scikit-learn estimator's penalty, and infers a module's.
    label_smoothing : float
        As in training.
    class_weight : "balanced", dict or sequence, optional
        As in training. With `label_smoothing` it acts as in `torch.nn.CrossEntropyLoss`.
    sample_weight, ids, groups : array or str, optional
        One value per record, or a column of `data`: the weights used in training; the ids for the
        table's index, which is by default the data frame's; and groups to report risk by.
        A Series must have the index of `data`, in its order.
    person : array or str, optional
        Whose each record is, in the same way. The result then has ``people``, and its report and
        its check count those. Refits keep each person whole, and a holdout must be of other people.
    epsilon, delta : float, optional
        If the model was trained with differential privacy. They cap both rates, and are taken to
        hold for one record.
    fpr : float
        The false-positive rate of ``true_positive_rate``.
    method : "auto", "exact" or "kronecker"
        "auto" is exact up to (features + 1) × (classes − 1) = 12,000, and approximate past that.
    batch_size : int
        For running a module. A DataLoader keeps its own.
    device : str or torch.device
        Where the scores are computed. The model always runs where it is.

    Returns
    -------
    Audit

    Examples
    --------
    >>> import mia
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.linear_model import LogisticRegression
    >>> X, y = load_iris(return_X_y=True)
    >>> result = mia.audit(LogisticRegression(max_iter=500).fit(X, y), X, y)
    >>> len(result.table), result.info["ridge"]
    (150, 1.0)
    """
    return _audit(attack_with=0, **locals())


def verify(
    model: Any, data: Any, targets: Any = None, *, shadows: int = DEFAULT_SHADOWS, **options: Any
) -> Audit:
    """Audit a model, and check that kind of audit against a real attack.

    Shadow models are trained on halves of `data`, and LiRA attacks each with the help of the
    others. Four of them are also audited, as `model` was. So prediction and measurement are both
    about models of half the size, which usually leak more than yours.

    Parameters
    ----------
    model, data, targets, **options
        As in `mia.audit`. An estimator is cloned, and any other model needs ``train``.
    shadows : int
        How many to train: 16 or more. An audit that uses refits adds 32 smaller fits.

    Returns
    -------
    Audit
        That of `model`. Its table, or its ``people``, also has ``predicted``, ``measured`` and
        ``measured_error``, a standard error. ``info["verification"]`` has the same by ``bands`` of
        predicted risk, and ``confirmed``: whether every band is within 0.05.

    Examples
    --------
    >>> import mia
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.linear_model import Ridge
    >>> X, y = load_diabetes(return_X_y=True)
    >>> mia.verify(Ridge(0.01).fit(X, y), X, y).info["verification"]["shadows"]
    64
    """
    if type(shadows) is not int or shadows < LEAST_SHADOWS:
        raise ValueError(
            f"shadows must be a whole number, {LEAST_SHADOWS} or more, got {shadows!r}."
        )
    arguments = inspect.signature(audit).bind(model, data, targets, **options)
    arguments.apply_defaults()
    return _audit(attack_with=shadows, **arguments.arguments)


def _audit(model: Any, data: Any, targets: Any, attack_with: int, **options: Any) -> Audit:
    """`options` are all of `audit`'s. Those that this does not take out are the job's."""
    take = options.pop
    check_fpr(fpr := take("fpr"))
    privacy, device = Privacy(take("epsilon"), take("delta")), resolve_device(take("device"))
    estimator = LastLayerEstimator(device, take("ridge"), take("label_smoothing"), take("method"))
    data, targets = unpack(data, targets)
    given = {name: take(name) for name in ("sample_weight", "ids", "groups", "person")}
    columns = {name: column(data, name, value) for name, value in given.items()}
    weights, ids, groups, person = columns.values()
    person = np.array(person, object) if isinstance(person, list) else person  # keeps a NaN one
    others = unpack(options["holdout"], None)[0]
    if isinstance(given["person"], str) and given["person"] in column_names(others):
        check_other_people(person, column(others, "person", given["person"]))
    not_inputs = [given["ids"], given["sample_weight"], given["person"]]
    if isinstance(given["groups"], str) and isinstance(model, nn.Module):
        not_inputs += [given["groups"]] * (as_array(groups).dtype.kind in "OUS")
    masks = {f"shadows[{i}][1]": mask for i, (_, mask) in enumerate(options["shadows"])}
    check_one_order(data=data, targets=targets, **columns, **masks)
    records = Data(data, targets, tuple(not_inputs), None if weights is None else as_array(weights))

    job = Job(model, records, estimator, **options)
    if attack_with:
        job.trainer()  # refused now, and not after the audit
    members = job.members().of_people(person)

    def named(argument: str, otherwise: str) -> str:
        name = getattr(given[argument], "name", given[argument])
        return name if isinstance(name, str) else otherwise

    if ids is not None:
        name = given["ids"] if isinstance(given["ids"], str) else "id"
        values = pd.Index(per_record("ids", ids, len(members.targets)), name=name)
        members.reading.ids = ids if isinstance(ids, pd.MultiIndex) else values
    names = {"groups": named("groups", "group"), "person": named("person", "person")}
    facts = fingerprint(data, members) | {k: v for k, v in names.items() if given[k] is not None}
    estimate = partial(job.estimate, model, members)
    result = assemble(members, estimate, fpr, privacy, facts, groups, person)
    return verified(result, job, members, attack_with, privacy) if attack_with else result
