"""From a model on its training records, and an estimator, to an audit's table and facts."""

from datetime import date
from typing import Any

import numpy as np
import pandas as pd

from mia._arrays import as_array, check_finite
from mia._wording import counted
from mia.auditing.provenance import track_record
from mia.auditing.report import LARGE_ERROR, UNUSUAL
from mia.auditing.result import Audit
from mia.auditing.units import OF_PERSON
from mia.auditing.words import unseen_caveat
from mia.exposure.law import Estimate, Estimator, Law, Privacy
from mia.models.data import per_record
from mia.models.labels import Labelled, predicted_classes
from mia.models.model import Caveat, TooHigh


def _labels(members: Labelled) -> dict[str, Any]:
    if members.labels is None or not members.classes:
        return {}
    reading, names = members.reading, pd.Index(members.classes)
    if reading.predict and reading.classes:  # a tuned threshold need not pick the likeliest
        predicted = pd.Index(reading.classes).get_indexer(np.ravel(reading.predict()))
    else:
        predicted = predicted_classes(reading.outputs)
    return {"label": names[members.labels], "prediction": names[predicted]}


def _reasons(members: Labelled, columns: dict[str, Any]) -> dict[str, np.ndarray]:
    if "leverage" not in columns:
        return {}
    if "label" in columns:
        badly_fitted = np.asarray(columns["label"] != columns["prediction"])
    elif members.task == "multilabel":
        badly_fitted = members.signals().min(1) < 0
    else:
        badly_fitted = columns["loss"] > LARGE_ERROR**2 * columns["loss"].mean()
    names = np.array(["neither", "unusual", "badly fitted", "both"])
    unusual = columns["leverage"] > UNUSUAL * columns["leverage"].mean()
    in_tables = columns.pop("reason", "")
    return {"reason": np.where(in_tables != "", in_tables, names[unusual + 2 * badly_fitted])}


def _notes(members: Labelled, estimate: Estimate[Law], privacy: Privacy) -> list[str]:
    """All that was assumed or looked wrong."""
    notes, layer = estimate.notes + members.notes, members.reading.layer
    layer = None if estimate.facts.get("refits") else layer  # refits see every step
    if layer and layer.learned_by and "gain_source" not in estimate.facts:
        notes.append(Caveat(unseen_caveat(layer.learned_by, bool(estimate.facts.get("tables")))))
    elif layer and layer.learned_by and layer.solved:  # the contrast was developed on networks
        rough = f"What {layer.learned_by} leaks is measured only on average, so single records"
        notes.append(Caveat(f"{rough} may be far more exposed than these numbers say."))
    ignored = "The estimate ignores the clipping and noise of training with differential privacy"
    if privacy.epsilon is not None:
        bound = f"ε = {privacy.epsilon:g} and δ = {privacy.delta or 0:g}"
        notes.append(f"{ignored}, and both rates are capped at what {bound} allow.")
    elif members.reading.private:
        notes.append(
            TooHigh(f"{ignored}, so it may be too high. Pass epsilon= and delta= to cap it.")
        )
    if estimate.people and estimate.facts.get("refits"):
        notes.append(
            "The refits keep each person whole, so a record's numbers include the others'."
        )
    if estimate.people and estimate.facts.get("method") == "kronecker":
        notes.append(TooHigh("With so large a head, a person's records are taken to add up fully."))
    return notes


def _several_each(index: pd.Index, groups: Any, notes: list[str]) -> list[str]:
    """Advice where records seem to belong together, and no person was given."""
    advice = "A person with several records is more exposed than any of them: pass person=."
    if any("--person" in note for note in notes):
        return []
    if repeats := int(index.get_level_values(0).duplicated().sum()):
        found = f"The id of {counted(repeats, 'record')} repeats an earlier one."
        return [Caveat(f"{found} {advice} If they are not people, pass ids= that differ.")]
    if (
        groups is not None
        and groups.dtype.kind != "f"
        and len(pd.unique(groups)) > len(groups) / 20
    ):
        return [f"groups only sums up single records, and these groups are small. {advice}"]
    return []


def _named_by(ids: pd.Index | None) -> str:
    if ids is None or ids.names == ["record"]:
        return "its position in the data, counted from 0"
    return f"its {ids.name}" if ids.name else "its label in the data's index"


def assemble(
    members: Labelled,
    estimator: Estimator,
    fpr: float,
    privacy: Privacy,
    facts: dict[str, Any],
    groups: Any = None,
    person: Any = None,
) -> Audit:
    """One row per record, and what a report states. `facts` names the data, groups and person."""
    reading, count = members.reading, len(members.targets)
    groups = None if groups is None else per_record("groups", groups, count)
    estimate = estimator(members)
    rates, columns = privacy.capped(estimate.law.success(fpr), fpr), _labels(members)
    reasons = _reasons(members, columns := columns | estimate.columns)
    index = pd.RangeIndex(count, name="record") if reading.ids is None else reading.ids
    columns |= {} if groups is None else {"group": groups}
    if estimate.people:
        sizes = np.bincount(members.units)
        own = privacy.capped(estimate.people.success(fpr), fpr, sizes)
        own["separation"] = estimate.people.separation()[0]
        columns["person"] = as_array(person)
        columns |= {OF_PERSON + name: values[members.units] for name, values in own.items()}
    for name, values in (rates | (own if estimate.people else {})).items():
        check_finite(f"The estimate of {name}", values[:, None])
    table = pd.DataFrame({**rates, **reasons, **columns}, index)
    notes = _notes(members, estimate, privacy)
    notes += [] if estimate.people else _several_each(index, groups, notes)
    notes.sort(key=lambda note: not isinstance(note, Caveat))
    caveats = [note for note in notes if isinstance(note, Caveat)]
    info = {
        "model": reading.description,
        "task": members.task,
        "estimator": "last layer",
        "refits": 0,
        "gain": 1.0,
        "gain_source": None,
        **estimate.facts,
        "fpr": float(fpr),
        **{name: value and float(value) for name, value in vars(privacy).items()},
        "learned_features": bool(reading.layer and reading.layer.learned_by),
        "caveats": list(map(str, caveats)),
        "too_low": [str(note) for note in caveats if not isinstance(note, TooHigh)],
        "notes": list(map(str, notes)),
        "date": date.today().isoformat(),
        "ids": _named_by(reading.ids),
        **facts,
    }
    info["track_record"] = track_record(info, bool(estimate.people))
    return Audit(table, info, reading.record, estimate.tokens)
