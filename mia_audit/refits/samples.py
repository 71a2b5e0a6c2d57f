"""How often each refit trains on each unit: a record with its copies, or a person.

A unit is in a quarter of the refits twice, in half once, and in a quarter not at all. Those are the
chances in a random half of a pool that holds each unit twice. So the refits have the full size, and
vary as much as shadow models on halves of a pool do. The usual bootstrap has twice that variance,
and would understate the risk.

A few such refits leave out no unit often enough to measure it, so they give way to `halves`.
"""

from collections.abc import Iterator
from itertools import chain, repeat

import numpy as np

from mia_audit.models.strata import alone, strata
from mia_audit.models.tasks import Labelled
from mia_audit.refits.runner import RefitError

# A unit's counts in consecutive refits.
_CYCLE = np.array([0, 1, 2, 1], dtype=np.int8)
_FIRST_BLOCKS = (4, 4, 8)  # refits
_LATER_BLOCKS = 16
_LEAST_UNITS = 20


def refit_classes(members: Labelled) -> np.ndarray:
    """Return each unit's class, and refuse too few units to draw samples from."""
    classes = strata(members)
    shared = np.sum(~alone(classes))
    if shared < _LEAST_UNITS:
        raise RefitError(
            f"Refits need {_LEAST_UNITS} records or people whose class has another, "
            f"and there are {shared}. Take every record of so small a model as exposed."
        )
    return classes


def resamples(labels: np.ndarray, seed: int) -> Iterator[np.ndarray]:
    """Yield, for one refit after another, how often it trains on each unit. None lacks a class.

    The shares are exact within each block of refits. That makes the errors in a block cancel, which
    adds to the noise of a shift, so only the first blocks are short.

    Units are paired anew in each block, and a pair always counts 2. Refits of unequal size would
    take unequal numbers of steps, and that noise would hide the records.
    """
    generator = np.random.default_rng([seed, 2])
    for block, size in enumerate(chain(_FIRST_BLOCKS, repeat(_LATER_BLOCKS))):
        starts = generator.integers(len(_CYCLE), size=len(labels))
        counts = _CYCLE[(np.arange(size)[:, None] + starts) % len(_CYCLE)]  # refits × units
        if block > 0:
            counts = generator.permuted(counts, axis=0)
        leaders, partners = _pairs(labels, generator)
        counts[:, partners] = 2 - counts[:, leaders]
        counts[:, alone(labels)] = 1
        yield from counts


def halves(labels: np.ndarray, seed: int) -> Iterator[np.ndarray]:
    """Yield masks of a random half of each class's units, and of the other half, without end.

    Both have a unit that is alone in its class.
    """
    generator = np.random.default_rng([seed, 4])
    while True:
        order = np.lexsort((generator.random(len(labels)), labels))
        is_first = order.argsort() % 2 == 0
        yield is_first | alone(labels)
        yield ~is_first | alone(labels)


def _pairs(labels: np.ndarray, generator: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Pair the units at random, and return the first and the second of each pair.

    Each class of two or more has a pair to itself, so that no refit lacks it. A unit that is alone
    in its class has no partner, and one other may be left over.
    """
    order = np.lexsort((generator.random(len(labels)), labels))
    classes = np.split(order, np.flatnonzero(np.diff(labels[order])) + 1)
    within_classes = [units[:2] for units in classes if len(units) > 1]
    rest = generator.permutation(np.concatenate([units[2:] for units in classes]))
    paired = np.concatenate([*within_classes, rest])
    return paired[:-1:2], paired[1::2]
