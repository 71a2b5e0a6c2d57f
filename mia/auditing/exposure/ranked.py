"""Ranked evidence: an order of the records from one model, and no accuracy for any of them."""

import numpy as np
from scipy.stats import rankdata

from mia.auditing.exposure.embeddings import rarest, table_laws
from mia.auditing.exposure.estimate import RANKED, Estimate, only_order
from mia.auditing.exposure.last_layer import LayerScores
from mia.auditing.models.tasks import Labelled
from mia.auditing.notes import Note


def ranked_by_layers(scores: LayerScores, members: Labelled) -> Estimate:
    """Order the records by their distances in the last layer and in the embedding tables, which
    add in quadrature."""
    tables, notes = table_laws(members)
    in_layer = scores.law.separation()[0]
    in_each = np.reshape([table.distance() for table in tables], (-1, len(in_layer)))
    in_tables = np.square(in_each).sum(0)
    records = only_order(np.sqrt(in_layer**2 + in_tables))
    people = reasons = tokens = None
    if scores.people:
        squares = scores.people.separation()[0] ** 2 + np.bincount(members.units, in_tables)
        people = only_order(np.sqrt(squares))
    if tables:
        reasons, tokens = rarest(tables, in_each)
        reasons = np.where(in_each.max(0) > in_layer, reasons, "")
    name = "last layer and embeddings" if tables else "last layer"
    facts = scores.facts | {"estimator": name, "ranked_by": f"the model's {name}"}
    facts["tables"] = [table.lookups.table for table in tables]
    notes = scores.notes + notes
    if (layer := members.reading.layer) and layer.learned_by:
        earlier = f"The last layer does not show what {layer.learned_by} learned of these records."
        notes.append(Note(earlier))
    return Estimate(RANKED, records, people, facts, notes, scores.columns, reasons, tokens)


def ranked_by_attack(name: str | None, scores: np.ndarray, members: Labelled) -> Estimate:
    """Order the records by an attack's `scores`, and people by Fisher's sum of their ranks."""
    people = None
    if members.people is not None:
        places = rankdata(-scores) / (len(scores) + 1)
        people = only_order(np.bincount(members.people, -np.log(places)))
    return Estimate(RANKED, only_order(scores), people, {"estimator": "attack", "ranked_by": name})
