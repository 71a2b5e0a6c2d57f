"""Which records, or whole people, each further model trains on. Each gets every class."""

import numpy as np
from scipy import sparse

from mia.auditing.models.tasks import Classification, Labelled


def strata(members: Labelled) -> np.ndarray:
    """Return a class number for each unit. A unit with several classes gets its rarest."""
    if isinstance(members, Classification) and members.people is None:
        return members.labels
    if (values := members.class_table()) is None:
        return np.zeros(members.units.max() + 1, int)
    owners = sparse.eye_array(members.units.max() + 1, format="csr")[members.units]
    values = (owners.T @ values) > 0
    counts = values.sum(0)
    rarest = (values * (1 / np.maximum(counts, 1))).tocsr().argmax(1)
    return np.asarray(np.where(alone(rarest) & (counts[rarest] > 1), counts.argmax(), rarest))


def _shuffled_classes(labels: np.ndarray, generator: np.random.Generator) -> list[np.ndarray]:
    order = np.lexsort((generator.random(len(labels)), labels))
    return np.split(order, np.flatnonzero(np.diff(labels[order])) + 1)


def alone(labels: np.ndarray) -> np.ndarray:
    """Mark the records that are the only ones of their class. Every refit trains on them."""
    return np.asarray(np.bincount(labels)[labels] == 1)


def halves(labels: np.ndarray, count: int, generator: np.random.Generator) -> np.ndarray:
    """Return models × records: each model has half of each class, and each record is in half.

    Records are paired, and not models: the errors of two complementary halves are opposite, and
    would add up in a record's shift.
    """
    turns = np.arange(count)[:, None] + generator.integers(2, size=len(labels))
    members = generator.permuted(turns % 2 == 0, axis=0)
    for rows in _shuffled_classes(labels, generator):
        members[:, rows[1::2]] = ~members[:, rows[:-1:2]]
    return np.asarray(members | alone(labels))


def all_but(labels: np.ndarray, parts: int, generator: np.random.Generator) -> np.ndarray:
    """Return a mask of models × records, where each model lacks another of `parts` parts."""
    part = np.empty(len(labels), int)
    part[np.concatenate(_shuffled_classes(labels, generator))] = np.arange(len(labels)) % parts
    return np.asarray((part != np.arange(parts)[:, None]) | alone(labels))
