"""The one path that every audit takes, from Python or from the command line."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mia._interrupts import interruptible
from mia.auditing.exposure.copies import Copies, find_copies
from mia.auditing.exposure.law import Estimate, Law, Rates
from mia.auditing.exposure.synthetic import synthetic_notes
from mia.auditing.holdout import check_other_people, overlap_notes
from mia.auditing.job import Job, Refitting
from mia.auditing.models.advice import simpler
from mia.auditing.models.data import per_record
from mia.auditing.models.inputs import Inputs, inputs_of, row_digests
from mia.auditing.models.tasks import Labelled, UserSignal
from mia.auditing.notes import Note
from mia.auditing.results.assembly import assemble, in_doubt, marked
from mia.auditing.results.privacy import under_claim
from mia.auditing.results.provenance import file_fingerprint, fingerprint, holdout_digest
from mia.auditing.results.result import Audit
from mia.auditing.revealed import is_inspected, revealing_reasons
from mia.auditing.rounds import decided
from mia.auditing.verification import verified


@dataclass(frozen=True)
class About:
    """What a report says of the records and the model, beyond what reading the model shows."""

    ids: Any = None
    groups: Any = None
    person: Any = None
    held_out_person: Any = None
    names: dict[str, str] = field(default_factory=dict)  # of the columns "groups" and "person"
    id_name: str | None = "id"  # None if `ids` is an index to keep as it is
    file: Path | None = None  # that the records came from
    record: Callable[[int], Any] | None = None  # a record as the user wrote it, by its row
    describe: Callable[[str], str] = str  # from the model's own description to the report's
    notes: list[Note] = field(default_factory=list)
    inputs: Callable[[], pd.DataFrame] | None = None  # the user's columns, before any encoding


def _name_records(members: Labelled, about: About) -> None:
    """Give the reading the user's ids and description."""
    reading = members.reading
    if about.ids is not None:
        values = pd.Index(per_record("ids", about.ids, len(members.targets)), name=about.id_name)
        is_index = isinstance(about.ids, pd.MultiIndex) or about.id_name is None
        reading.ids = about.ids if is_index else values
    reading.description = about.describe(reading.description)
    members.notes.extend(about.notes)


def _joined(
    members: Labelled, inputs: Inputs | None, about: About
) -> tuple[Labelled, Copies | None]:
    """Return the members with each person's records, or each record's copies, as one unit."""
    if inputs is None and (layer := members.reading.layer):
        inputs = Inputs(row_digests(layer.features), layer.features)
    if about.person is not None or inputs is None:
        return members.of_people(about.person), None
    members.notes.extend(synthetic_notes(members, inputs.table))
    has_ids = about.ids is not None and getattr(about.ids, "name", "") != "record"
    if (copies := find_copies(members, inputs, has_ids)) is None:
        return members, None
    members.notes.append(copies.note())
    return replace(members, people=copies.records), copies


def _facts(job: Job, about: About, members: Labelled, held_out: Labelled | None) -> dict[str, Any]:
    """Return the part of `Audit.info` that no estimate has a share in."""
    evidence = job.evidence
    facts: dict[str, Any] = {**about.names, "above": float(evidence.above)}
    facts |= {"seed": int(evidence.seed), "simpler": simpler(job.model)}
    facts["release"] = evidence.release if is_inspected(job.model) else None
    facts |= (
        file_fingerprint(about.file) if about.file else fingerprint(job.records.inputs, members)
    )
    if held_out and held_out.task != UserSignal.task:
        measure, value = held_out.quality()
        facts["quality"] = {"measure": measure, "value": value, "records": len(held_out.targets)}
        facts["quality"] |= held_out.class_quality() | {"holdout": holdout_digest(held_out)}
    return facts


@interruptible()
def run(job: Job, about: About, rates: Rates, shadows: int = 0) -> Audit:
    """Audit the job's model, and check the audit with an attack on this many `shadows`."""
    check_other_people(about.person, about.held_out_person)
    if shadows:
        job.trainer()  # refused now, and not after the audit
    members = job.members()
    reading, inputs = members.reading, inputs_of(members.reading)
    _name_records(members, about)
    groups = about.groups
    groups = None if groups is None else per_record("groups", groups, len(members.targets))
    members, copies = _joined(members, inputs, about)
    if held_out := job.held_out(job.model, members):
        members.notes.extend(overlap_notes(held_out, members, inputs))
    reasons = revealing_reasons(job, members, inputs and inputs.table)
    reading.inputs = about.inputs or reading.inputs
    facts = _facts(job, about, members, held_out)
    shown = about.record or reading.shown or reading.record
    estimator = job.estimator(job.model, members, held_out, Refitting(job, job.model, members))

    def build(estimate: Estimate[Law]) -> Audit:
        table, info = assemble(members, estimate, rates, facts, groups, about.person)
        return Audit(marked(table, reasons, copies), info, shown, estimate.tokens)

    result = decided(estimator(members), build, job, members, bool(shadows))
    result = verified(result, job, members, shadows, rates) if shadows else result
    if copies:
        result.table, result.info = in_doubt(result.table, result.info, copies.unsure)
    # A solver's minimum has no noise, so its last layer alone can contradict a claimed ε.
    is_solved = reading.layer and reading.layer.solved and not result.info["caveats"]
    is_measured = bool(result.info["refits"] or shadows or is_solved)
    sizes = np.bincount(members.units)[members.units]
    result.table, result.info = under_claim(result.table, result.info, rates, sizes, is_measured)
    return result
