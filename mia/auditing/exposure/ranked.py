"""Ranked evidence: an order of the records from one model, and no accuracy for any of them."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from scipy.stats import rankdata

from mia.auditing.exposure.all_layers import first_pass, leverages
from mia.auditing.exposure.estimate import RANKED, Estimate, only_order
from mia.auditing.exposure.last_layer import LayerScores
from mia.auditing.exposure.reasons import FEW
from mia.auditing.models.network import Network
from mia.auditing.models.tasks import Labelled
from mia.auditing.notes import Note, caveat

_TABLES = 100  # the weight of a table's squared distance. It only sets an order.
_ASSUMED = Note(
    "The embeddings were taken to have been trained on these records. If they were not, the order "
    "overstates rare words and categories.",
    "To show which were trained, pass initial=, the network before training.",
)
_NO_CHECKPOINTS = Note(
    "The final weights hardly show which records took long to learn.",
    "If you kept weights from along the training, pass checkpoints=.",
)


def _earlier_errors(network: Network, members: Labelled) -> Iterator[np.ndarray]:
    """Yield the records' errors at each checkpoint that is not the trained model."""
    reading, count = members.reading, 0
    for number, outputs in enumerate(network.earlier_outputs(), 1):
        if not np.isfinite(outputs).all():
            raise ValueError(f"Checkpoint {number} has outputs that are not finite. Leave it out.")
        if not np.allclose(outputs, reading.outputs):
            count += 1
            yield replace(members, reading=replace(reading, outputs=outputs)).signal_gradient()[1]
    if not count:
        raise ValueError(
            "No checkpoint differs from the trained model. A state_dict() follows its model, so "
            "keep a copy.deepcopy of it after each epoch, or leave out checkpoints=."
        )


def _pulls(members: Labelled, earlier: Iterable[np.ndarray]) -> tuple[np.ndarray, int]:
    """Return how hard each record pulled on the weights, and the number of `earlier` errors.

    That is the mean over the training of the root of its error. The root keeps a few late
    checkpoints, whose errors are very uneven, from doing harm.
    """
    total, count = members.signal_gradient()[1] ** 0.5, 0
    for errors in earlier:
        total, count = total + errors**0.5, count + 1
    weights = members.weights()
    return _relative(total if weights is None else total * weights), count


def _relative(values: np.ndarray) -> np.ndarray:
    return values / (values.mean() or 1)


def _in_table(table: pd.DataFrame, count: int) -> np.ndarray:
    """Return each record's squared shift over its variance, for a pull of 1."""
    lengths = _relative(table["length"].to_numpy())
    summed = partial(np.bincount, table["record"], minlength=count)
    return summed(lengths / table["holders"]) ** 2 / summed(lengths).clip(1e-30)


def _reasons(tables: dict[str, pd.DataFrame], parts: np.ndarray) -> np.ndarray:
    """Say how rare each record's rarest token is, if a table has the largest of its `parts`."""
    reasons = np.full(parts.shape[1], "", object)
    for number, table in enumerate(tables.values(), 1):
        kind = "words" if len(table) > len(reasons) else "category"
        fewest = table.groupby("record")["holders"].min()
        fewest = fewest[(fewest <= FEW) & (parts.argmax(0)[fewest.index] == number)]
        reasons[fewest.index] = np.where(fewest == 1, f"unique {kind}", f"rare {kind}")
    return reasons


def ranked_by_last_layer(scores: LayerScores, members: Labelled, *notes: Note) -> Estimate:
    """Order the records by their distances in the last layer."""
    if (layer := members.layer) and layer.learned_by:
        earlier = f"The last layer does not show what {layer.learned_by} learned of these records."
        notes += (Note(earlier),)
    records = only_order(scores.law.separation()[0])
    people = only_order(scores.people.separation()[0]) if scores.people else None
    facts = scores.facts | {"estimator": "last layer", "ranked_by": "the model's last layer"}
    return Estimate(RANKED, records, people, facts, [*scores.notes, *notes], scores.columns)


def ranked_by_layers(
    scores: LayerScores, members: Labelled, earlier: Iterable[np.ndarray] = ()
) -> Estimate:
    """Order a network's records by their pull and their leverage in all layers.

    `earlier` has their errors along the training, unless the network has checkpoints.
    """
    if not (network := members.reading.network):
        return ranked_by_last_layer(scores, members)
    if network.checkpoints is not None:
        earlier = _earlier_errors(network, members)
    pulls, checkpoints = _pulls(members, earlier)
    try:
        factors, tables = first_pass(network, members)
        parts = [pulls**2 * _relative(leverages(network, members, factors))]
    except RuntimeError as error:
        text = f"Only the last layer sets the order: no gradient reaches the others ({error})."
        return ranked_by_last_layer(scores, members, caveat(text, "To measure them, pass train=."))
    parts += [_TABLES * pulls * _in_table(table, len(pulls)) for table in tables.values()]
    squares = np.sum(parts, 0)
    people = only_order(np.bincount(members.units, squares) ** 0.5) if scores.people else None
    name = "layers and checkpoints" if checkpoints else "layers"
    facts = {"estimator": name, "ranked_by": f"the model's {name}"}
    notes = scores.notes + network.left_out([*tables, *(name for name, _ in factors)])
    notes += [_ASSUMED] if tables and not network.has_initial else []
    notes += [] if checkpoints else [_NO_CHECKPOINTS]
    records, reasons = only_order(squares**0.5), _reasons(tables, np.array(parts))
    return Estimate(RANKED, records, people, scores.facts | facts, notes, scores.columns, reasons)


def ranked_by_attack(name: str | None, scores: np.ndarray, members: Labelled) -> Estimate:
    """Order the records by an attack's `scores`, and people by Fisher's sum of their ranks."""
    people = None
    if members.people is not None:
        places = rankdata(-scores) / (len(scores) + 1)
        people = only_order(np.bincount(members.people, -np.log(places)))
    return Estimate(RANKED, only_order(scores), people, {"estimator": "attack", "ranked_by": name})
