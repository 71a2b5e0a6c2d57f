"""Joining the estimates for several labels into one."""

from collections.abc import Sequence

import numpy as np

from mia.auditing.exposure.law import Estimate, SignalLaw
from mia.auditing.exposure.people import together


def joined(labels: Sequence[Estimate[SignalLaw]]) -> Estimate[SignalLaw]:
    """Join the labels' estimates. Scores that are linear in the loss add up, as it does."""
    shift, inside, outside = (
        np.stack([getattr(each.law, name) for each in labels], 1)
        for name in ("shift", "spread_in", "spread_out")
    )
    law = SignalLaw(shift, inside, outside)
    columns = {
        name: np.sum([each.columns[name] for each in labels], 0) for name in labels[0].columns
    }
    columns["gradient_norm"] = np.linalg.norm(
        [each.columns["gradient_norm"] for each in labels], axis=0
    )
    facts = labels[0].facts | {
        "ridge": float(np.median([each.facts["ridge"] for each in labels])),
        "ridge_known": all(each.facts["ridge_known"] for each in labels),
        "unfitted": max(each.facts["unfitted"] for each in labels),
    }
    notes = list(dict.fromkeys(note for each in labels for note in each.notes))
    people = [each.people for each in labels if each.people]
    return Estimate(law, columns, facts, notes, people=together(people) if people else None)
