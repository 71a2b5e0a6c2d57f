"""From a model on its training records, and an estimator, to an audit's table and facts."""

from datetime import date
from typing import Any

import numpy as np
import pandas as pd

from mia._arrays import as_array, check_finite
from mia._wording import counted
from mia.auditing.exposure.copies import Copies
from mia.auditing.exposure.full_size import LEAST_TO_PASS
from mia.auditing.exposure.intervals import MeasuredLaw, interval_of, is_exact
from mia.auditing.exposure.law import Estimate, Law, Rates
from mia.auditing.models.tasks import Labelled, UserSignal
from mia.auditing.notes import Direction, Kind, Note, caveat
from mia.auditing.results.provenance import track_record
from mia.auditing.results.report import UNUSUAL
from mia.auditing.results.units import OF_PERSON
from mia.auditing.results.words import STORED


def _risks(law: Law, worst: Law | None, kind: str | None, fpr: float) -> dict[str, np.ndarray]:
    """Return a law's rates and the accuracy's interval, whose upper end also holds for `worst`."""
    accuracy, rate = law.success(fpr).values()
    low, high = interval_of(law, accuracy, kind)
    if worst and not isinstance(law, MeasuredLaw):
        high = np.maximum(high, _risks(worst, None, kind, fpr)["accuracy_high"])
    interval = {"accuracy_low": low, "accuracy_high": high}
    return {"attack_accuracy": accuracy, **interval, "true_positive_rate": rate}


def _reasons(members: Labelled, estimate: Estimate[Law], columns: dict[str, Any]) -> dict[str, Any]:
    """Return the ``reason`` column: the estimator's own, or else one from leverage and fit."""
    reasons = estimate.reasons
    if "leverage" in columns:
        names = np.array(["neither", "unusual", "badly fitted", "both"])
        unusual = columns["leverage"] > UNUSUAL * columns["leverage"].mean()
        usual = names[unusual + 2 * members.badly_fitted(columns)]
        reasons = usual if reasons is None else np.where(reasons != "", reasons, usual)
    return {} if reasons is None else {"reason": reasons}


def _notes(members: Labelled, estimate: Estimate[Law], has_people: bool) -> list[Note]:
    """Return all that was assumed or looked wrong."""
    notes = estimate.notes + members.notes
    if has_people and estimate.facts.get("refits") and not is_exact(estimate):
        whole = "The refits keep each person whole, so a record's risk includes the effect of"
        notes.append(Note(Kind.REFITS, f"{whole} that person's other records."))
    is_measured = isinstance(estimate.law, MeasuredLaw)
    if estimate.people and estimate.facts.get("method") == "kronecker" and not is_measured:
        added = "With so large a head, the risks of a person's records, or of copies, are added."
        notes.append(Note(Kind.METHOD, added, direction=Direction.TOO_HIGH))
    return notes


def _several_each(index: pd.Index, groups: Any) -> list[Note]:
    """Return advice if records seem to belong together, although no person was given."""
    advice = "A person with several records is more exposed than any of them: pass person=."
    if repeats := int(index.get_level_values(0).duplicated().sum()):
        found = f"The id of {counted(repeats, 'record')} repeats an earlier one."
        remedy = f"{advice} If they are not people, pass ids= that differ."
        return [caveat(Kind.REPEATED_IDS, found, remedy)]
    if groups is None or groups.dtype.kind == "f" or len(pd.unique(groups)) <= len(groups) / 20:
        return []
    small = "groups only sums up single records, and these groups are small."
    return [Note(Kind.INPUTS, small, advice)]


def _named_by(ids: pd.Index | None) -> str:
    if ids is None or ids.names == ["record"]:
        return "its position in the data, counted from 0"
    return f"its {ids.name}" if ids.name else "its label in the data's index"


def assemble(
    members: Labelled,
    estimate: Estimate[Law],
    rates: Rates,
    facts: dict[str, Any],
    groups: np.ndarray | None,
    person: Any,
) -> tuple[pd.DataFrame, dict[str, Any]]:
    """Build the audit's table and its ``info``, which also gets `facts`."""
    reading, columns = members.reading, members.columns() | estimate.columns
    index = (
        pd.RangeIndex(len(members.targets), name="record") if reading.ids is None else reading.ids
    )
    if "newton" not in columns and "separation" not in columns:  # one of them orders equal rates
        columns["separation"] = estimate.law.separation()[0]
    kind, worst = estimate.track_record, estimate.worst
    of_records, of_people = _risks(estimate.law, worst.law if worst else None, kind, rates.fpr), {}
    if estimate.people:
        of_people = _risks(estimate.people, worst.people if worst else None, kind, rates.fpr)
        of_people = {name: values[members.units] for name, values in of_people.items()}
    elif members.people is not None:
        raise ValueError("This estimator cannot audit people, nor records with copies.")
    if of_people and person is None:  # the units are records with their copies
        is_joint = np.bincount(members.units)[members.units] > 1
        is_joint |= isinstance(estimate.people, MeasuredLaw)
        of_records = {n: np.where(is_joint, of_people[n], own) for n, own in of_records.items()}
    columns = of_records | _reasons(members, estimate, columns) | columns
    columns["revealed"] = np.zeros(len(index), bool)
    if "p_value" in columns:
        columns["caught"] = columns["p_value"] <= rates.fpr
    columns |= {} if groups is None else {"group": groups}
    notes = _notes(members, estimate, person is not None)
    if estimate.people and person is not None:
        of_people["separation"] = estimate.people.separation()[0][members.units]
        columns["person"] = as_array(person)
        columns |= {OF_PERSON + name: values for name, values in of_people.items()}
    elif all(note.kind != Kind.REPEATED_IDS for note in notes):
        notes += _several_each(index[np.unique(members.units, return_index=True)[1]], groups)
    for name, values in [*of_records.items(), *of_people.items()]:
        check_finite(f"The estimate of {name}", values[:, None])
    notes.sort(key=lambda note: note.direction == Direction.NONE)
    # No recorded run had a signal of the user's own.
    kind = None if members.task == UserSignal.task else estimate.track_record
    info = {
        "model": reading.description,
        "task": members.task,
        "estimator": "an unnamed estimator",
        "refits": 0,
        "release": None,
        "named_columns": [],
        "gain": 1.0,
        "gain_source": None,
        **estimate.facts,
        **{name: value and float(value) for name, value in vars(rates).items()},
        "learned_features": bool(reading.layer and reading.layer.learned_by),
        "can_pass": is_exact(estimate)
        or estimate.facts.get("full_size_refits", 0) >= LEAST_TO_PASS,
        "caveats": [str(note) for note in notes if note.direction != Direction.NONE],
        "too_low": [str(note) for note in notes if note.direction == Direction.TOO_LOW],
        "notes": list(map(str, notes)),
        "date": date.today().isoformat(),
        "ids": _named_by(reading.ids),
        "track_record": track_record(kind, person is not None),
        **facts,
    }
    return pd.DataFrame(columns, index), info


def marked(table: pd.DataFrame, reasons: np.ndarray, copies: Copies | None) -> pd.DataFrame:
    """Add which records are revealed, for these `reasons`, and which row each is a copy of."""
    table["revealed"] = reasons != ""
    if table["revealed"].any():
        table["reason"] = np.where(table["revealed"], reasons, table.get("reason", ""))
    if copies:
        firsts = np.unique(copies.records, return_index=True)[1][copies.records]
        table["copy_of"] = np.where(copies.unsure, np.arange(len(table)), firsts)
    return table


def in_doubt(
    table: pd.DataFrame, info: dict[str, Any], unsure: np.ndarray
) -> tuple[pd.DataFrame, dict[str, Any]]:
    """Let no row fail the gate because it was joined with rows that may be other records."""
    only_if_copies = unsure & (table["revealed"] & (table.get("reason") != STORED)).to_numpy()
    table = table.assign(
        accuracy_low=table["accuracy_low"].mask(unsure, 0.5),
        accuracy_high=table["accuracy_high"].mask(only_if_copies, 1.0),
        revealed=table["revealed"] & ~only_if_copies,
    )
    if not (table["accuracy_high"][unsure] > info["above"]).any():
        return table, info
    question = (
        "Some rows are equal, and are exposed if they are copies of one record. To say which rows "
        "belong together, pass ids= or person= (--id or --person)."
    )
    return table, info | {"to_decide": question}
