"""From a checked problem to its columns: choose the Hessian and the ridge, then run the passes."""

import math
import numbers
from typing import Any

import psutil
import torch

from mia.scores.columns import Columns, fill_baselines, fill_from_hessian, remaining_step
from mia.scores.hessian import Hessian, ScalarHessian, feature_gram
from mia.scores.kronecker import KroneckerHessian
from mia.scores.problem import Problem
from mia.scores.ridge import infer_ridges
from mia.scores.softmax import SoftmaxHessian
from mia.scores.weights import given_weights, recovered_weights

METHODS = ("auto", "exact", "kronecker")
EXACT_SIDE = 12_000  # of the softmax Hessian. Fixed, so that every machine gives the same result.
_BASELINES = {"loss", "gradient_norm", "entropy", "signal"}


def is_number(value: Any) -> bool:
    """Whether `value` is a finite real number, and not a bool."""
    return isinstance(value, numbers.Real) and not isinstance(value, bool) and math.isfinite(value)


def check_ridge(ridge: Any) -> None:
    """Refuse anything but "auto" and a number that is not negative."""
    if not (ridge == "auto" if isinstance(ridge, str) else is_number(ridge) and ridge >= 0):
        raise ValueError(f'ridge must be "auto" or a number, 0 or more, got {ridge!r}.')


def choose_method(method: str, width: int, classes: int, device: torch.device) -> str:
    """Settle "auto", and refuse before any work what would not fit in memory."""
    if method not in METHODS:
        raise ValueError(f"method must be one of {', '.join(METHODS)}, got {method!r}.")
    side = width * max(classes - 1, 1)
    if classes <= 2:
        method = "exact"
    elif method == "auto":
        method = "exact" if side <= EXACT_SIDE else "kronecker"
    needed = 8 * 5 * (side**2 if method == "exact" else width * (width + classes))
    if device.type == "cuda":
        free = torch.cuda.mem_get_info(device)[0] + torch.cuda.memory_reserved(device)
    else:
        free = psutil.virtual_memory().available
    if needed > free:
        remedy = "Free some memory, or use a larger machine."
        if method == "exact" and classes > 2:
            remedy = 'Use mia.audit(..., method="kronecker"), or a larger machine.'
        raise MemoryError(
            f"The {method} Hessian of this head needs about {needed / 1e9:.1f} GB, and "
            f"{free / 1e9:.1f} GB is free. {remedy}"
        )
    return method


@torch.no_grad()
def compute(
    problem: Problem,
    names: list[str],
    *,
    ridge: float | str,
    head_weight: Any = None,
    converged: bool = True,
    method: str = "auto",
) -> tuple[Columns, dict[str, Any]]:
    """The columns called `names`, and the ridge and method that were used for them."""
    check_ridge(ridge)
    weights = None if head_weight is None else given_weights(problem, head_weight)
    columns = Columns(names, len(problem.records))
    if _BASELINES.issuperset(names):
        fill_baselines(problem, columns)
        return columns, {"ridge": None, "method": None}
    method = choose_method(method, problem.width, problem.classes, problem.device)
    if _BASELINES.intersection(names):
        fill_baselines(problem, columns)
    if weights is None and (ridge == "auto" or (not converged and ridge)):
        weights = recovered_weights(problem)
    if weights is None:  # the ridge is known, and is 0 if the weights would have mattered
        shape = (
            problem.width - problem.intercept,
            problem.classes or problem.records.outputs.shape[1],
        )
        weights = problem.origin.new_zeros(shape)

    gram = feature_gram(problem)
    # One logit θ stands for the two logits (−θ/2, θ/2), which have half its squared norm.
    factor = 2 if problem.one_logit else 1
    penalty = (
        infer_ridges(problem, gram, weights).auto if ridge == "auto" else factor * float(ridge)
    )
    hessian: Hessian
    if problem.classes <= 2:
        hessian = ScalarHessian(problem, gram, penalty)
    else:
        hessian = (SoftmaxHessian if method == "exact" else KroneckerHessian)(
            problem, gram, penalty
        )
    step = None if converged else remaining_step(problem, hessian, weights, penalty)
    fill_from_hessian(problem, hessian, columns, step)
    return columns, {"ridge": penalty / factor, "method": method}
