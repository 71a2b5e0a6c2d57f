"""Models that come down to ones the scores know: several labels, and Tweedie regression."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from mia.exposure.law import Estimate, SignalLaw
from mia.exposure.people import together
from mia.models.labels import Labelled
from mia.models.tweedie import Linearised


def each_label(members: Labelled) -> Iterator[Labelled]:
    """A classifier of two classes for each label. Their weights share no term of the loss."""
    reading, layer = members.reading, members.reading.layer
    for column, labels in enumerate(members.targets.T.astype(int)):
        own = layer and replace(
            layer, weight=None if layer.weight is None else layer.weight[[column]]
        )
        alone = replace(reading, outputs=reading.outputs[:, [column]], layer=own)
        yield replace(members, reading=alone, task="classification", targets=labels)


def joined(labels: Sequence[Estimate[SignalLaw]]) -> Estimate[SignalLaw]:
    """One estimate from each label's. The loss is their sum, and so is all that is linear in it."""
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
        "unfitted": max(each.facts["unfitted"] for each in labels),
    }
    notes = list(dict.fromkeys(note for each in labels for note in each.notes))
    people = [each.people for each in labels if each.people]
    return Estimate(law, columns, facts, notes, people=together(people) if people else None)


def in_deviance(estimate: Estimate[SignalLaw], fit: Linearised) -> Estimate[SignalLaw]:
    """The columns of the working response's squared error, as those of the deviance."""
    columns = {name: values for name, values in estimate.columns.items() if name != "exact_gap"}
    columns |= {n: columns[n] * fit.curvature for n in ("gradient_norm", "influence", "newton")}
    return replace(estimate, columns=columns | {"loss": fit.deviance})
