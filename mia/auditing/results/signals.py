"""An audit from the signals of shadow models that a user has already trained."""

from typing import Any

import numpy as np
import pandas as pd

from mia._arrays import as_array, check_one_order
from mia._wording import counted
from mia.attacks.signals import check_ensemble
from mia.auditing.exposure.estimate import Widening
from mia.auditing.exposure.law import Rates
from mia.auditing.exposure.measured import LEAST_SIDE, measured
from mia.auditing.exposure.ranked import ranked_by_attack
from mia.auditing.models.data import per_record
from mia.auditing.models.labels import label
from mia.auditing.models.model import Objective, Reading
from mia.auditing.notes import Note, caveat
from mia.auditing.results.assembly import assemble
from mia.auditing.results.privacy import under_claim
from mia.auditing.results.provenance import fingerprint

# A user's own shadows need no resampling, but their signals are not quite Gaussian either.
_WIDENING = Widening(0.9, 0.15, 1, 0.15)
_RECIPE = Note("The numbers hold for models of the shadows' recipe and size.")


def _models_first(signals: np.ndarray, members: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the signals as models × records × signals, and the members as models × records."""
    if signals.ndim not in (2, 3):
        raise ValueError(
            f"signals has shape {signals.shape}. Pass models × records, with at most one more "
            "axis for augmentations. Of logits for all classes, pass the label's log-odds."
        )
    if signals.shape[:2] == members.shape[::-1] != members.shape:  # as Privacy Meter saves them
        is_swapped = signals.shape[0] > signals.shape[1]
        signals = signals.swapaxes(0, 1) if is_swapped else signals
        members = members if is_swapped else members.T
    signals, members = check_ensemble("signals", signals, members, dimensions=signals.ndim)
    signals = np.atleast_3d(signals)
    models, records = members.shape
    by_row, by_column = signals.mean((1, 2)).var(), signals.mean((0, 2)).var()
    if models > records and records * by_row > 3 * models * by_column:
        raise ValueError(
            "The signals differ more between rows than between columns, as if each row were a "
            "record. Each row must be a model: pass signals.swapaxes(0, 1) and members.T."
        )
    return signals, members


def audit_signals(
    signals: Any,
    members: Any,
    ids: Any,
    person: Any,
    groups: Any,
    rates: Rates,
    facts: dict[str, Any],
) -> tuple[pd.DataFrame, dict[str, Any]]:
    """Return an audit's table and ``info``. `Audit.from_signals` explains the arguments."""
    check_one_order(ids=ids, person=person)
    signals, members = _models_first(as_array(signals).astype(float), as_array(members))
    models, count = members.shape
    outputs = signals[0, :, :1]
    reading = Reading(counted(models, "shadow model"), outputs, None, objective=Objective("signal"))
    reading.ids = None if ids is None else pd.Index(per_record("ids", ids, count), name="id")
    person = np.array(person, object) if isinstance(person, list) else person  # keeps a NaN one
    records = label(reading).of_people(person)
    firsts = np.unique(records.units, return_index=True)[1]
    if (members != members[:, firsts[records.units]]).any():
        raise ValueError(
            "Some models have only part of a person's records, so they cannot show what leaks "
            "about people. Leave out person, or train on whole people."
        )
    no_order = ranked_by_attack(None, np.zeros(count), records)
    counts = members[:, firsts].astype(np.int8)
    estimate = measured(signals, counts, records, no_order, _WIDENING, rates.fpr)
    estimate.notes.append(_RECIPE)
    if one_sided := np.sum(members.all(0) | ~members.any(0)):
        unknown = f"The risk of {counted(one_sided, 'record')} is not known."
        estimate.notes.append(caveat(unknown, "Each must be in a model, and out of one."))
    more = f"More models may decide it. A pass needs {LEAST_SIDE} with each record, and without it."
    digest = fingerprint([signals, members], records) | {"fingerprint_of": "signals and members"}
    facts = digest | facts | {"estimator": "shadows", "shadows": models, "to_decide": more}
    groups = None if groups is None else per_record("groups", groups, count)
    table, info = assemble(records, estimate, rates, facts, groups, person)
    return under_claim(table, info, rates, np.bincount(records.units)[records.units], True)
