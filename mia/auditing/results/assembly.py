"""From a model on its training records, and an estimator, to an audit's table and facts."""

from datetime import date
from typing import Any

import numpy as np
import pandas as pd

from mia._arrays import as_array
from mia._wording import counted
from mia.auditing.exposure.copies import Copies
from mia.auditing.exposure.estimate import DERIVED, MEASURED, RANKED, RISKS, Estimate
from mia.auditing.exposure.law import Rates
from mia.auditing.models.tasks import Labelled
from mia.auditing.notes import BY_PERSON, Direction, Note, caveat
from mia.auditing.results.report import UNUSUAL
from mia.auditing.results.units import OF_PERSON
from mia.auditing.results.words import STORED

_ONLY_RANKED = "Ranked only. To measure the accuracy, let mia.audit refit: a network needs train=."
_ADDED = Note(
    "With so large a head, the risks of a person's records, or of copies, are added.",
    direction=Direction.TOO_HIGH,
)


def _reasons(members: Labelled, estimate: Estimate, columns: dict[str, Any]) -> dict[str, Any]:
    """Return the ``reason`` column: the estimator's own, or else one from leverage and fit."""
    reasons = estimate.reasons
    if "leverage" in columns:
        names = np.array(["neither", "unusual", "badly fitted", "both"])
        unusual = columns["leverage"] > UNUSUAL * columns["leverage"].mean()
        usual = names[unusual + 2 * members.badly_fitted(columns)]
        reasons = usual if reasons is None else np.where(reasons != "", reasons, usual)
    return {} if reasons is None else {"reason": reasons}


def _several_each(index: pd.Index, groups: Any) -> list[Note]:
    """Return advice if records seem to belong together, although no person was given."""
    advice = f"{BY_PERSON} pass person=."
    if repeats := int(index.get_level_values(0).duplicated().sum()):
        repeated = f"The id of {counted(repeats, 'record')} repeats an earlier one."
        remedy = f"{advice} If they are not people, pass ids= that differ."
        return [caveat(repeated, remedy)]
    if groups is None or groups.dtype.kind == "f" or len(pd.unique(groups)) <= len(groups) / 20:
        return []
    small = "groups only sums up single records, and these groups are small."
    return [Note(small, advice)]


def _named_by(ids: pd.Index | None) -> str:
    if ids is None or ids.names == ["record"]:
        return "its position in the data, counted from 0"
    return f"its {ids.name}" if ids.name else "its label in the data's index"


def assemble(
    members: Labelled,
    estimate: Estimate,
    rates: Rates,
    facts: dict[str, Any],
    groups: np.ndarray | None,
    person: Any,
) -> tuple[pd.DataFrame, dict[str, Any]]:
    """Build the audit's table and its ``info``, which also gets `facts`."""
    reading, units = members.reading, members.units
    index = pd.RangeIndex(len(units), name="record") if reading.ids is None else reading.ids
    of_units = estimate.units[RISKS].iloc[units].reset_index(drop=True)
    risks = estimate.records[RISKS]
    if person is None:  # the units are records with their copies
        is_joint = (np.bincount(units)[units] > 1) | (estimate.evidence == MEASURED)
        risks = risks.mask(pd.Series(is_joint), of_units, axis=0)
    scores = members.columns() | estimate.columns
    columns: dict[str, Any] = {name: risks[name].to_numpy() for name in RISKS}
    columns |= _reasons(members, estimate, scores) | scores
    columns["revealed"] = np.zeros(len(index), bool)
    if "p_value" in columns:
        columns["caught"] = columns["p_value"] <= rates.fpr
    columns |= {} if groups is None else {"group": groups}
    notes = estimate.notes + members.notes
    if (
        estimate.people is not None
        and estimate.evidence == DERIVED
        and not estimate.facts["can_pass"]
    ):
        notes.append(_ADDED)
    if person is not None:
        columns["person"] = as_array(person)
        columns |= {OF_PERSON + name: of_units[name].to_numpy() for name in RISKS}
    elif all(BY_PERSON not in note.remedy for note in notes):
        notes += _several_each(index[np.unique(units, return_index=True)[1]], groups)
    if estimate.evidence == RANKED:
        columns["note"] = _ONLY_RANKED
    notes.sort(key=lambda note: note.direction == Direction.NONE)
    info = {
        "model": reading.description,
        "task": members.task,
        "evidence": estimate.evidence,
        "refits": 0,
        "release": None,
        "named_columns": [],
        "can_pass": False,
        **estimate.facts,
        **{name: value and float(value) for name, value in vars(rates).items()},
        "learned_features": bool(reading.layer and reading.layer.learned_by),
        "caveats": [str(note) for note in notes if note.direction != Direction.NONE],
        "too_low": [str(note) for note in notes if note.direction == Direction.TOO_LOW],
        "notes": list(map(str, notes)),
        "date": date.today().isoformat(),
        "ids": _named_by(reading.ids),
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
    if info["evidence"] == RANKED or not (table["accuracy_high"][unsure] > info["above"]).any():
        return table, info
    question = (
        "Some rows are equal, and are exposed if they are copies of one record. To say which rows "
        "belong together, pass ids= or person= (--id or --person)."
    )
    return table, info | {"to_decide": question}
