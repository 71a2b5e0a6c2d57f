"""`mia.score`."""

from collections.abc import Sequence
from typing import Any

import pandas as pd
import torch

from mia._devices import resolve_device
from mia.scores.columns import SIGNAL
from mia.scores.engine import compute, is_number
from mia.scores.exposure import exposure_columns
from mia.scores.inputs import Records, check_logits, check_records
from mia.scores.problem import Problem

EXPOSURE = ("attack_accuracy", "true_positive_rate")
COLUMNS = (
    "loss", "gradient_norm", "entropy", "leverage", "influence", "newton", "exact_gap", *EXPOSURE,
)  # fmt: skip
_ONLY_FOR = {"entropy": "classification", "exact_gap": "regression"}


def wanted_columns(scores: str | Sequence[str] | None, task: str) -> list[str]:
    """Check the `scores` option against the task."""
    available = [name for name in COLUMNS if _ONLY_FOR.get(name, task) == task]
    if scores is None:
        return available
    names = [scores] if isinstance(scores, str) else list(dict.fromkeys(scores))
    if not names or set(names) - set(available):
        raise ValueError(f"scores={names} is not a choice for {task} from: {', '.join(available)}.")
    return names


def check_fpr(fpr: Any) -> None:
    """Refuse anything but a fraction strictly between 0 and 1."""
    if not (is_number(fpr) and 0 < fpr < 1):
        raise ValueError(f"fpr must be a fraction between 0 and 1, such as 0.01, got {fpr!r}.")


def make_problem(
    records: Records, intercept: bool, label_smoothing: float, device: str | torch.device
) -> Problem:
    """Check the options that describe the training loss."""
    if not (is_number(label_smoothing) and 0 <= label_smoothing < 1):
        raise ValueError(f"label_smoothing must be from 0 to below 1, got {label_smoothing!r}.")
    if label_smoothing and records.task == "regression":
        raise ValueError("label_smoothing is for classifiers. Leave it at 0 for regression.")
    return Problem(records, bool(intercept), float(label_smoothing), resolve_device(device))


def to_compute(names: list[str]) -> list[str]:
    """The engine's columns that are needed for the result's columns `names`."""
    direct = [name for name in names if name not in EXPOSURE]
    return direct if direct == names else [*direct, *SIGNAL]


def score(
    features: Any,
    outputs: Any,
    targets: Any,
    *,
    task: str = "auto",
    ridge: float | str = "auto",
    intercept: bool = True,
    head_weight: Any = None,
    sample_weight: Any = None,
    label_smoothing: float = 0.0,
    converged: bool = True,
    fpr: float = 0.01,
    scores: str | Sequence[str] | None = None,
    device: str | torch.device = "auto",
) -> pd.DataFrame:
    """Score how exposed each training record is, from a model's last linear layer.

    Pass all the training records and no others: each score depends on the rest.

    Parameters
    ----------
    features : array, data frame or tensor of shape (records, features)
        The last linear layer's input. A memory map is read a few rows at a time.
    outputs : of shape (records,) or (records, outputs)
        The layer's logits or predictions. Log-probabilities will do; probabilities will not.
    targets : of shape (records,) or (records, outputs)
        Class numbers from 0, one-hot rows, or the regression's targets.
    task : "auto", "regression" or "classification"
        "auto" raises an error where it cannot tell.
    ridge : float or "auto"
        λ in XᵀX + λI, or in Σ xxᵀ ⊗ W + λI: scikit-learn's ``alpha``, or ``1 / C``. One logit
        at λ equals two logits at 2λ. "auto" infers it from the fit.
    intercept : bool
        Whether the layer has a bias, which is never penalised.
    head_weight : of shape (outputs, features), optional
        The layer's weights, for ``ridge="auto"`` and ``converged=False``. Without them they are
        recovered from `outputs`, with a warning if that is unreliable.
    sample_weight : of shape (records,), optional
        Each record's weight in the training loss. The scores are still about its own,
        unweighted loss.
    label_smoothing : float
        As in `torch.nn.CrossEntropyLoss`. Every column is then that of the smoothed loss.
    converged : bool
        If False, ``newton`` includes the gradient that training left on the other records, and
        can be negative.
    fpr : float
        The false-positive rate of ``true_positive_rate``.
    scores : list of str, optional
        Compute only these columns.
    device : str or torch.device
        "auto" takes CUDA when there is one. The arithmetic is float64 everywhere.

    Returns
    -------
    pandas.DataFrame
        One row per record, in the order given and with the index of `features` if it has one.
        The columns are ``loss``, ``gradient_norm``, ``entropy`` (classifiers), ``leverage``,
        ``influence``, ``newton``, ``exact_gap`` (regression), ``attack_accuracy`` and
        ``true_positive_rate``. ``attrs`` holds the ``task``, the ``ridge`` that was used, and the
        ``method``: "exact", or "kronecker" for a head too large for that.

    Examples
    --------
    >>> import mia
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.linear_model import Ridge
    >>> X, y = load_diabetes(return_X_y=True)
    >>> table = mia.score(X, Ridge(alpha=0.1).fit(X, y).predict(X), y, ridge=0.1)
    >>> bool((table["influence"] <= table["newton"]).all())
    True
    """
    check_fpr(fpr)
    records = check_records(features, outputs, targets, sample_weight, task)
    if records.task == "classification":
        check_logits(records.outputs)
    names = wanted_columns(scores, records.task)
    columns, facts = compute(
        make_problem(records, intercept, label_smoothing, device),
        to_compute(names),
        ridge=ridge,
        head_weight=head_weight,
        converged=converged,
    )
    columns.update(exposure_columns(columns, names, fpr))
    index = features.index if isinstance(features, pd.DataFrame | pd.Series) else None
    table = pd.DataFrame({name: columns[name] for name in names}, index=index, copy=False)
    table.attrs = {"task": records.task, **facts}
    return table
