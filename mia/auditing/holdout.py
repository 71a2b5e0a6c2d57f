"""Checking that held-out records are new to the model."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from mia._arrays import as_array
from mia._wording import counted
from mia.auditing.models.tasks import Labelled


@contextmanager
def naming(holdout: str) -> Iterator[None]:
    """Say in an error that it is about `holdout`, and not about the training records."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"In {holdout}: {error}") from error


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
