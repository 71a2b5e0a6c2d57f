"""What an attacker reads off a model's outputs, and the checks that all attacks share."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike


def margin(logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """z_y − logsumexp(other logits), for records × classes: the label's log-odds."""
    rivals = np.array(logits.T, dtype=np.float64, order="C")
    records = np.arange(len(labels))
    own = rivals[labels, records]
    rivals[labels, records] = -np.inf
    top = rivals.max(0)
    return np.asarray(own - top - np.log(np.exp(rivals - top).sum(0)))


def check_ensemble(
    name: str, values: ArrayLike, members: ArrayLike, *, dimensions: int = 2
) -> tuple[np.ndarray, np.ndarray]:
    """Check finite values and a membership mask, both models × records."""
    values, members = np.asarray(values), np.asarray(members)
    if values.ndim != dimensions or members.shape != values.shape[:2]:
        raise ValueError(
            f"{name} has shape {values.shape} and members {members.shape}. "
            "Both must start with models × records."
        )
    if len(values) < 2 or values.size == 0:
        raise ValueError(f"{name} has shape {values.shape}. Pass two models or more, and a record.")
    if members.dtype != bool and not np.isin(members, (0, 1)).all():
        raise ValueError("members must hold only True and False, or 1 and 0.")
    if not np.isfinite(values).all():
        model, record = np.argwhere(~np.isfinite(values))[0][:2]
        raise ValueError(
            f"{name} is not finite for model {model}, record {record}. Retrain that model, or "
            "compute the signal from logits and not from probabilities."
        )
    return values, members.astype(bool, copy=False)


def record_blocks(shape: tuple[int, ...]) -> Iterator[slice]:
    """Ranges of records small enough for all models' values to stay in cache."""
    size = max(16, 2**16 // shape[0])
    return (slice(start, start + size) for start in range(0, shape[1], size))
