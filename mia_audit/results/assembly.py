"""From an estimate, and all else that is known of the records, to an audit's table and facts."""

from dataclasses import dataclass, replace
from datetime import date
from typing import Any

import numpy as np
import pandas as pd

from mia._wording import counted
from mia_audit._arrays import as_names
from mia_audit.copies.equal_rows import Copies
from mia_audit.evidence.estimate import RISKS, Estimate
from mia_audit.evidence.holdout_attack import Attack
from mia_audit.evidence.weights import WEIGHTS, WeightsRisks
from mia_audit.facts import ABOVE, DERIVED, MEASURED, RANKED, Facts, Subject, Uncovered
from mia_audit.models.tasks import Labelled
from mia_audit.notes import BY_PERSON, Direction, Kind, Note, caveat, has_kind
from mia_audit.rates import Rates
from mia_audit.results.gate import Outcome, decide
from mia_audit.results.units import OF_PERSON, sizes, units, with_risks
from mia_audit.results.words import LONE, NUMBER, UNUSUAL

_SMALL_GROUPS = 20  # records in a group on average, below which groups may be meant as people
_ONLY_RANKED = "Ranked only. To measure the accuracy, use 8 refits or more: a network needs train=."
_WHICH_ARE_COPIES = (
    "Some rows are equal, and are exposed if they are copies of one record. To say which rows "
    "belong together, pass ids= or person= (--id or --person)."
)
_WEIGHTS_UNDECIDED = (
    "The risk from the model's weights is too high to pass, and no refit or penalty changes it. "
    "Fewer features, more records or capped values can."
)
_RISKS_ADDED = Note(
    Kind.RISKS_ADDED,
    "With so large a head, the risks of a person's records, or of copies, are added.",
    direction=Direction.TOO_HIGH,
)


def row_names(ids: pd.Index | None, positions: np.ndarray | None, count: int) -> pd.Index:
    """Return the index of an audit's table: the records' ids, or else their positions."""
    if ids is not None:
        return ids
    if positions is not None and len(positions) == count:  # unless a row packs several texts
        return pd.Index(positions, name="record")
    return pd.RangeIndex(count, name="record")


def _ids_in_words(ids: pd.Index | None) -> str:
    if ids is None:
        return "its position in the data, counted from 0"
    return f"its {ids.name}" if ids.name else "its label in the data's index"


def _reasons(members: Labelled, estimate: Estimate, scores: dict[str, Any]) -> np.ndarray | None:
    """Return why each record is exposed: the estimator's reason, or one from leverage and fit."""
    if "leverage" not in scores:
        return estimate.reasons
    is_unusual = scores["leverage"] > UNUSUAL * scores["leverage"].mean()
    names = np.array(["neither", "unusual", "badly fitted", "both"])
    general = names[is_unusual + 2 * members.badly_fitted(scores)]
    if estimate.reasons is None:
        return general
    return np.where(estimate.reasons != "", estimate.reasons, general)


def _person_advice(ids: pd.Index, groups: np.ndarray | None) -> list[Note]:
    """Return advice if records seem to belong together, although no person was given."""
    advice = f"{BY_PERSON} pass person=."
    repeats = int(ids.get_level_values(0).duplicated().sum())
    if repeats:
        repeated = f"The id of {counted(repeats, 'record')} repeats an earlier one."
        remedy = f"{advice} If they are not people, pass ids= that differ."
        return [caveat(Kind.REPEATED_IDS, repeated, remedy)]
    if groups is None or groups.dtype.kind == "f":
        return []
    if len(pd.unique(groups)) <= len(groups) / _SMALL_GROUPS:
        return []
    small = "groups only sums up single records, and these groups are small."
    return [Note(Kind.SMALL_GROUPS, small, advice)]


@dataclass(frozen=True, kw_only=True)
class Assembly:
    """All of an audit that does not depend on its estimate. `Facts` explains the options."""

    members: Labelled
    index: pd.Index
    subject: Subject
    rates: Rates
    above: float = ABOVE
    seed: int | None = None
    release: str | None = None
    groups: np.ndarray | None = None
    person: Any = None
    copies: Copies | None = None
    revealed_by: np.ndarray | None = None  # why each record is revealed, or ""
    weights: WeightsRisks | None = None
    uncovered: Uncovered | None = None
    attack: Attack | None = None

    def findings(self, estimate: Estimate) -> tuple[pd.DataFrame, Facts]:
        """Return the audit's table and facts under this estimate."""
        if self.attack is not None:
            estimate = self.attack.added_to(estimate, self.members)
        table = self._table(estimate)
        ids = self.members.reading.ids
        facts = Facts(
            subject=replace(self.subject, by_position=ids is None, ids=_ids_in_words(ids)),
            basis=estimate.basis,
            rates=self.rates,
            above=self.above,
            release=self.release,
            covers_weights=self.weights is not None,
            uncovered=self.uncovered,
            seed=self.seed,
            to_decide=self._to_decide(estimate),
            notes=self._notes(estimate, table),
            date=date.today().isoformat(),
        )
        return table, facts

    def outcome(self, estimate: Estimate) -> Outcome:
        """Return the gate's outcome, leaving aside the doubts that refits cannot resolve."""
        table, facts = self.findings(estimate)
        open_to_refits = [note for note in facts.notes if note.kind is Kind.NO_SHIFT]
        facts = replace(facts, notes=open_to_refits, uncovered=None)
        # Refits do not narrow the intervals of the attack on the weights.
        table = table.drop(columns=["weights_high", f"{OF_PERSON}weights_high"], errors="ignore")
        return decide(units(table).table, facts, self.above, allowed=0).outcome

    def _to_decide(self, estimate: Estimate) -> str:
        if self.weights is not None and self.weights.units["weights_high"].max() > self.above:
            return _WEIGHTS_UNDECIDED
        return estimate.to_decide

    def _revealed_only_if_copies(self) -> np.ndarray:
        """Mark the rows whose value is one record's own only if some equal rows are its copies."""
        if self.copies is None or self.revealed_by is None:
            return np.zeros(len(self.index), bool)
        return self.copies.unsure & np.isin(self.revealed_by, [LONE, NUMBER])

    @property
    def reveals_any(self) -> bool:
        """Whether the model reveals a record, whichever rows are copies."""
        if self.revealed_by is None:
            return False
        return bool(((self.revealed_by != "") & ~self._revealed_only_if_copies()).any())

    def in_doubt(self, table: pd.DataFrame, facts: Facts) -> tuple[pd.DataFrame, Facts]:
        """Let no row fail the gate because it was joined with rows that may be other records.

        `outcome` does not ask this, since no number of refits can tell which rows are copies.
        """
        if self.copies is None:
            return table, facts
        unsure = self.copies.unsure
        only_if_copies = self._revealed_only_if_copies()
        table = table.assign(
            accuracy_low=table["accuracy_low"].mask(unsure, 0.5),
            accuracy_high=table["accuracy_high"].mask(only_if_copies, 1.0),
            revealed=table["revealed"] & ~only_if_copies,
        )
        if self.weights is not None:
            table["weights_low"] = table["weights_low"].mask(unsure, 0.5)
        may_be_exposed = (with_risks(table)["risk_high"][unsure] > facts.above).any()
        if facts.basis.evidence == RANKED or not may_be_exposed:
            return table, facts
        return table, replace(facts, to_decide=_WHICH_ARE_COPIES)

    def _table(self, estimate: Estimate) -> pd.DataFrame:
        members = self.members
        of_units = estimate.units[RISKS].iloc[members.units].reset_index(drop=True)
        risks = estimate.records[RISKS]
        if self.person is None:  # the units are records with their copies
            has_copies = np.bincount(members.units)[members.units] > 1
            is_joint = has_copies | (estimate.basis.evidence == MEASURED)
            risks = risks.mask(pd.Series(is_joint), of_units, axis=0)

        columns: dict[str, Any] = {name: risks[name].to_numpy() for name in RISKS}
        if self.weights is not None:
            columns.update({name: self.weights.records[name].to_numpy() for name in WEIGHTS})
        scores = members.columns() | estimate.columns
        reasons = _reasons(members, estimate, scores)
        if reasons is not None:
            columns["reason"] = reasons
        columns.update(scores)
        columns["revealed"] = np.zeros(len(self.index), bool)
        if "p_value" in columns:
            columns["caught"] = columns["p_value"] <= self.rates.fpr
        if self.groups is not None:
            columns["group"] = self.groups
        if self.person is not None:
            columns["person"] = as_names(self.person)
            columns.update({OF_PERSON + name: of_units[name].to_numpy() for name in RISKS})
        if self.person is not None and self.weights is not None:
            of_people = self.weights.units.iloc[members.units]
            columns.update({OF_PERSON + name: of_people[name].to_numpy() for name in WEIGHTS})
        if estimate.basis.evidence == RANKED:
            columns["note"] = _ONLY_RANKED
        table = pd.DataFrame(columns, index=self.index)

        if self.revealed_by is not None and (self.revealed_by != "").any():
            table["revealed"] = self.revealed_by != ""
            table["reason"] = np.where(table["revealed"], self.revealed_by, table.get("reason", ""))
        if self.copies is not None:
            _, firsts = np.unique(self.copies.records, return_index=True)
            own_rows = np.arange(len(table))
            table["copy_of"] = np.where(self.copies.unsure, own_rows, firsts[self.copies.records])
        prefix = "" if self.person is None else OF_PERSON
        for name, values in estimate.unit_columns.items():
            table[prefix + name] = values[members.units]
        return table

    def _notes(self, estimate: Estimate, table: pd.DataFrame) -> list[Note]:
        """Return the notes of the estimate, the records and their units, with the caveats first."""
        notes = estimate.notes + self.members.notes
        basis = estimate.basis
        if estimate.joined is not None and basis.evidence == DERIVED and not basis.can_pass:
            notes.append(_RISKS_ADDED)
        if self.attack is not None:
            own = units(table).table
            notes += self.attack.overruling(np.average(own["attack_accuracy"], weights=sizes(own)))
        if self.person is None and not has_kind(notes, Kind.REPEATED_IDS):
            _, firsts = np.unique(self.members.units, return_index=True)
            notes += _person_advice(self.index[firsts], self.groups)
        return sorted(notes, key=lambda note: note.direction is Direction.NONE)
