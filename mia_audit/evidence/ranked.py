"""Ranked evidence: an order of the records from one model, and no accuracy for any of them."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

import numpy as np
from scipy.stats import rankdata

from mia._memory import is_out_of_memory
from mia._wording import counted
from mia.scores.order import (
    Leverages,
    Order,
    last_layer_share,
    network_leverages,
    network_order,
    record_pulls,
)
from mia_audit.evidence.estimate import Estimate, only_order
from mia_audit.evidence.last_layer import LayerScores
from mia_audit.evidence.reasons import FEW
from mia_audit.facts import RANKED, Basis
from mia_audit.models.network import TrainedNetwork
from mia_audit.models.tasks import Labelled
from mia_audit.notes import Kind, Note, caveat

_SET_APART = 0.1  # the share of records that may have a reason which most could have
_EMBEDDINGS_ASSUMED = Note(
    Kind.EMBEDDINGS_ASSUMED,
    "The embeddings were taken to have been trained on these records. If they were not, the order "
    "overstates rare words and categories.",
    "To show which were trained, pass initial=, the network before training.",
)
_NO_CHECKPOINTS = Note(
    Kind.NO_CHECKPOINTS,
    "The final weights hardly show which records took long to learn.",
    "If you kept weights from along the training, pass checkpoints=.",
)


def _earlier_errors(
    network: TrainedNetwork, members: Labelled, notes: list[Note]
) -> Iterator[np.ndarray]:
    """Yield the records' errors at each checkpoint that is not the trained model.

    Then add to `notes` how many there were.
    """
    if network.checkpoints is None:
        notes.append(_NO_CHECKPOINTS)
        return
    reading = members.reading
    read = earlier = 0
    for read, outputs in enumerate(network.earlier_outputs(), start=1):
        if not np.isfinite(outputs).all():
            raise ValueError(f"Checkpoint {read} has outputs that are not finite. Leave it out.")
        if not np.allclose(outputs, reading.outputs):
            earlier += 1
            yield replace(members, reading=replace(reading, outputs=outputs)).errors()
    if not read:
        raise ValueError("checkpoints is empty. Check its path or its pattern, or leave it out.")
    if not earlier:
        remedy = "A state_dict() follows its model, so keep a copy.deepcopy of it after each epoch"
        if read == 1:
            remedy = "There is only one, as under Trainer's save_total_limit=1. Keep earlier ones"
        raise ValueError(
            f"No checkpoint differs from the trained model. {remedy}, or leave out checkpoints=."
        )
    text = f"The order uses {counted(earlier, 'earlier checkpoint')}, of {read} read."
    notes.append(Note(Kind.CHECKPOINTS_READ, text))


def _token_reasons(found: Leverages, order: Order, pulls: np.ndarray) -> np.ndarray:
    """Say how rare each record's rarest token is, if its table is the largest part of its score.

    A reason that most records would have goes only to those with the most such tokens.
    """
    count = order.parts.shape[1]
    largest_part = order.parts.argmax(0)
    reasons = np.full(count, "", object)
    for part, table in enumerate(found.tables.values(), start=1):
        kind = "words" if len(table) > count else "category"
        fewest = table.groupby("record")["holders"].min()
        fewest = fewest[(fewest <= FEW) & (largest_part[fewest.index] == part)]
        if max((fewest == 1).sum(), (fewest > 1).sum()) > count / 2:
            rarity = order.parts[part] / pulls.clip(1e-30)
            fewest = fewest[rarity[fewest.index] > np.quantile(rarity, 1 - _SET_APART)]
        reasons[fewest.index] = np.where(fewest == 1, f"unique {kind}", f"rare {kind}")
    return reasons


def ranked_by_last_layer(scores: LayerScores, members: Labelled) -> Estimate:
    """Order the records by their distances in the last layer."""
    notes = list(scores.notes)
    learned_by = members.layer.learned_by
    if learned_by:
        text = f"The last layer does not show what {learned_by} learned of these records."
        notes.append(Note(Kind.EARLIER_LAYERS, text))
    basis = Basis(
        evidence=RANKED,
        estimator="last layer",
        ranked_by="the model's last layer",
        layer=scores.fit,
    )
    return Estimate(
        basis=basis,
        records=only_order(scores.law.separation()[0]),
        joined=None if scores.joined is None else only_order(scores.joined.separation()[0]),
        notes=notes,
        columns=scores.columns,
    )


def ranked_by_layers(scores: LayerScores, members: Labelled) -> Estimate:
    """Order a network's records by their pull, their leverage in all layers, and its last layer."""
    network = members.reading.network
    if network is None:
        return ranked_by_last_layer(scores, members)
    of_checkpoints: list[Note] = []
    final = members.errors()
    errors = chain([final], _earlier_errors(network, members, of_checkpoints))
    pulls = record_pulls(errors, members.weights())
    try:
        found = network_leverages(network.differentiable(members.directions()), members.units)
    except RuntimeError as error:
        if is_out_of_memory(error):
            raise
        text = f"Only the last layer sets the order: no gradient reaches the others ({error})."
        failure = caveat(Kind.NO_GRADIENT, text, "To measure them, pass train=.")
        return ranked_by_last_layer(replace(scores, notes=[*scores.notes, failure]), members)

    share = last_layer_share(final, members.targets, members.loss)
    order = network_order(found, pulls, scores.law.separation()[0], share)
    notes = scores.notes + network.left_out(found.weights)
    if found.tables and not network.has_initial:
        notes.append(_EMBEDDINGS_ASSUMED)
    notes += of_checkpoints
    joined = None
    if members.joined is not None:
        joined = only_order(np.bincount(members.joined, weights=order.squares) ** 0.5)
    name = "layers" if network.checkpoints is None else "layers and checkpoints"
    return Estimate(
        basis=Basis(
            evidence=RANKED, estimator=name, ranked_by=f"the model's {name}", layer=scores.fit
        ),
        records=only_order(order.separation),
        joined=joined,
        notes=notes,
        columns=scores.columns,
        reasons=_token_reasons(found, order, pulls),
    )


def fishers_sum(scores: np.ndarray, units: np.ndarray) -> np.ndarray:
    """Return for each unit the sum of −log(the share of records that score at least as high)."""
    places = rankdata(-scores) / (len(scores) + 1)
    return np.bincount(units, weights=-np.log(places))


def ranked_by_attack(name: str | None, scores: np.ndarray, members: Labelled) -> Estimate:
    """Order the records by an attack's `scores`, and people by Fisher's sum of their ranks."""
    joined = None
    if members.joined is not None:
        joined = only_order(fishers_sum(scores, members.joined))
    basis = Basis(evidence=RANKED, estimator="attack", ranked_by=name)
    return Estimate(basis=basis, records=only_order(scores), joined=joined)


def unranked(members: Labelled) -> Estimate:
    """Return the estimate of a model that shows nothing by itself. All its records tie."""
    return ranked_by_attack(name=None, scores=np.zeros(len(members.targets)), members=members)
