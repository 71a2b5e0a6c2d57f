"""`mia.audit` and `mia.verify`."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import nn

from mia_audit._arrays import is_count
from mia_audit.arguments import job_of
from mia_audit.facts import ABOVE
from mia_audit.pipeline import run
from mia_audit.refits.verification import DEFAULT_SHADOWS, LEAST_SHADOWS
from mia_audit.results.result import Audit


def audit(
    model: Any,
    data: Any,
    targets: Any = None,
    *,
    refits: int | str = "auto",
    above: float = ABOVE,
    release: str = "model",
    seed: int = 0,
    store: str | os.PathLike[str] | None = None,
    train: Callable[[np.ndarray, int], Any] | None = None,
    fit_params: Mapping[str, Any] | None = None,
    signal: Callable[[Any, np.ndarray], Any] | None = None,
    holdout: Any = None,
    initial: Any = None,
    checkpoints: Any = None,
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

    The audit rests on one kind of evidence. The risks are *derived* if the last layer is all that
    was fitted, and *measured* if refits are trained. Otherwise the records are only *ranked*.

    Parameters
    ----------
    model : torch.nn.Module or an estimator in scikit-learn's style
        A module must end in a linear layer, perhaps with a softmax or sigmoid after it, or be a
        causal language model of Hugging Face. With `signal`, the model can be anything.
    data : array, data frame, (inputs, targets), Dataset, DataLoader or Hugging Face data set
        All the records that the model was trained on, and no others.
    targets : array or str, optional
        The targets, or their column. Leave it out if the batches hold them: second in a pair, or
        under the key "labels", "label", "targets", "target" or "y".
    refits : "auto" or int
        How many more models to train on resamples of `data`, to measure the risks. An estimator is
        cloned, and any other model needs `train`. "auto" trains none if the derived risks decide
        the gate at `above`. Otherwise it trains in rounds until they do, until more cannot, or for
        ten minutes. After a fail, it goes on for up to a minute, until the highest risks are
        stable. A number is that many: 0, or 2 and up. Fewer than 48 cannot pass the gate.
        Up to six more fits check that the refits are trained as the model was. From 2 to 7 they are
        trained on halves of `data`, so that two cost one training, and only improve the order.
        "auto" trains two such halves if eight refits would take over ten minutes.
    above : float
        The attack accuracy past which a record counts as exposed, and the default of `check`.
    release : "model" or "predictions"
        What an attacker gets: the fitted object, or only its outputs. With "model", the gate does
        not pass a model with many fitted numbers that no estimate covers, such as a forest or a
        network. With "predictions", what the object stores counts only if it shows in the outputs,
        as a linear model's weights do.
    seed : int
        Of the refits' rows and of their training.
    store : str or path, optional
        A folder that keeps the refits' signals, so that an interrupted audit resumes. They are
        used again only for the same data, model, seed and source code of `train` and `signal`.
    train : callable, optional
        ``train(rows, seed)`` returns a model of the same recipe, trained afresh on the records at
        the positions `rows` of `data`. A position that repeats is to be trained on twice.
        A loader's positions are those in its data set.
    fit_params : dict, optional
        Further arguments for the ``fit`` of each clone, such as an evaluation set. Those with one
        value for each record are cut to the clone's rows.
    signal : callable, optional
        ``signal(model, rows)`` returns a number for each of those records that an attacker can
        compute, such as its loss. It takes the place of our own reading of the model. The rows
        of `holdout` are numbered on from the end of `data`.
    holdout : like `data`, or (inputs, targets), optional
        Records from the same source that the model never saw. They give the model's quality, which
        `mia.compare` uses. The model is also attacked with their help, which bounds the mean
        risk from below.
    initial : torch.nn.Module or its state_dict, optional
        A copy of the network, or of its backbone, from before training. If it shows that only the
        head changed, the risks are derived. It also shows which layers were not trained.
        Without it all are taken as trained, except those that PEFT keeps frozen. A language model
        is compared with it, or else with itself without its adapter.
    checkpoints : iterable or path, optional
        The network's weights from along its training, such as after each epoch, which improve the
        order of its records. Each is a module, a state_dict, a dictionary that wraps one as
        Lightning's and timm's do, a safetensors file, or a folder of ``save_pretrained``. A path is
        the output folder of Hugging Face's Trainer, or a folder of safetensors files. The model
        runs with one at a time, and gets its own weights back.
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
        A Series must have the index of `data`, in its order. Where equal rows may or may not be
        copies of one record, `ids` says which are.
    person : array or str, optional
        Whose each record is, in the same way. The result then has ``people``, and its report and
        its check count those. Refits keep each person whole, and a holdout must be of other people.
    epsilon, delta : float, optional
        If the model was trained with differential privacy. They are taken to hold for one record,
        and cap both rates, unless the audit measures more than they allow.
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
    >>> result = mia.audit(LogisticRegression(max_iter=500).fit(X, y), X, y, refits=0)
    >>> len(result.table), result.info["ridge"]
    (150, 1.0)
    """
    job = job_of(
        model,
        data,
        targets,
        refits=refits,
        above=above,
        release=release,
        seed=seed,
        store=store,
        train=train,
        fit_params=fit_params,
        signal=signal,
        holdout=holdout,
        initial=initial,
        checkpoints=checkpoints,
        head=head,
        preprocess=preprocess,
        task=task,
        classes=classes,
        ridge=ridge,
        label_smoothing=label_smoothing,
        class_weight=class_weight,
        sample_weight=sample_weight,
        ids=ids,
        groups=groups,
        person=person,
        epsilon=epsilon,
        delta=delta,
        fpr=fpr,
        method=method,
        batch_size=batch_size,
        device=device,
    )
    return run(job)


def verify(
    model: Any, data: Any, targets: Any = None, *, shadows: int = DEFAULT_SHADOWS, **options: Any
) -> Audit:
    """Audit a model, and check its first estimate against further refits of its own size.

    The first estimate is the derived one, or else that of the first 8 refits, or of ``refits``.

    Parameters
    ----------
    model, data, targets, **options
        As in `mia.audit`. An estimator is cloned, and any other model needs ``train``.
    shadows : int
        How many further refits to train: 16 or more.

    Returns
    -------
    Audit
        It rests on all the refits. Its table, or its ``people``, also has ``predicted``, the first
        estimate, and from the further refits alone ``measured`` and ``measured_error``, a standard
        error. ``info["verification"]`` has the same by ``bands`` of predicted risk, the number of
        records that were ``missed``, since their measured interval lies above the predicted one,
        and ``confirmed``: whether none was missed and every band is within 0.05.

    Examples
    --------
    >>> import mia
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.linear_model import Ridge
    >>> X, y = load_diabetes(return_X_y=True)
    >>> mia.verify(Ridge(0.01).fit(X, y), X, y).info["verification"]["shadows"]
    64
    """
    if not is_count(shadows) or shadows < LEAST_SHADOWS:
        raise ValueError(
            f"shadows must be a whole number, {LEAST_SHADOWS} or more, got {shadows!r}."
        )
    defaults = audit.__kwdefaults__ or {}
    unknown = sorted(options.keys() - defaults.keys())
    if unknown:
        raise TypeError(f"verify has no argument {unknown[0]!r}. It takes those of mia.audit.")
    job = job_of(model, data, targets, **(defaults | options))
    return run(job, shadows=int(shadows))
