"""The one path that every audit takes, from Python or from the command line."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mia._interrupts import interruptible
from mia.auditing.exposure.copies import Copies, find_copies
from mia.auditing.exposure.derived import derived
from mia.auditing.exposure.estimate import MEASURED, RANKED, Estimate
from mia.auditing.exposure.holdout_attack import Attack, attack
from mia.auditing.exposure.phrases import ranked_by_phrases
from mia.auditing.exposure.ranked import ranked_by_attack, ranked_by_layers
from mia.auditing.exposure.synthetic import synthetic_notes
from mia.auditing.holdout import check_other_people, overlap_notes
from mia.auditing.job import Job
from mia.auditing.models.advice import simpler
from mia.auditing.models.data import per_record
from mia.auditing.models.inputs import Inputs, inputs_of, row_digests
from mia.auditing.models.tasks import Labelled, UserSignal
from mia.auditing.notes import Direction, Note
from mia.auditing.results.assembly import assemble, in_doubt, marked
from mia.auditing.results.privacy import under_claim
from mia.auditing.results.provenance import file_fingerprint, fingerprint, holdout_digest
from mia.auditing.results.result import Audit
from mia.auditing.revealed import is_inspected, revealing_reasons
from mia.auditing.rounds import decided


@dataclass(frozen=True)
class Metadata:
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


def _name_records(members: Labelled, metadata: Metadata) -> None:
    """Give the reading the user's ids and description."""
    reading = members.reading
    if metadata.ids is not None:
        values = pd.Index(
            per_record("ids", metadata.ids, len(members.targets)), name=metadata.id_name
        )
        is_index = isinstance(metadata.ids, pd.MultiIndex) or metadata.id_name is None
        reading.ids = metadata.ids if is_index else values
    reading.description = metadata.describe(reading.description)
    members.notes.extend(metadata.notes)


def _joined(
    members: Labelled, inputs: Inputs | None, metadata: Metadata
) -> tuple[Labelled, Copies | None]:
    """Return the members with each person's records, or each record's copies, as one unit."""
    if inputs is None and (layer := members.layer):
        inputs = Inputs(row_digests(layer.features), layer.features)
    if metadata.person is not None or inputs is None:
        return members.of_people(metadata.person), None
    members.notes.extend(synthetic_notes(members, inputs.table))
    has_ids = metadata.ids is not None and getattr(metadata.ids, "name", "") != "record"
    if (copies := find_copies(members, inputs, has_ids)) is None:
        return members, None
    members.notes.append(copies.note())
    return replace(members, people=copies.records), copies


def _facts(
    job: Job, metadata: Metadata, members: Labelled, held_out: Labelled | None
) -> dict[str, Any]:
    """Return the part of `Audit.info` that no estimate has a share in."""
    options = job.options
    facts: dict[str, Any] = {**metadata.names, "above": float(options.above)}
    facts |= {"seed": int(options.seed), "simpler": simpler(job.model)}
    facts["release"] = options.release if is_inspected(job.model) else None
    facts |= (
        file_fingerprint(metadata.file)
        if metadata.file
        else fingerprint(job.records.inputs, members)
    )
    if held_out and held_out.task != UserSignal.task:
        measure, value = held_out.quality()
        facts["quality"] = {"measure": measure, "value": value, "records": len(held_out.targets)}
        facts["quality"] |= held_out.class_quality() | {"holdout": holdout_digest(held_out)}
    return facts


def _first_estimate(job: Job, members: Labelled, attacked: Attack | None) -> Estimate:
    """Return what the user's model shows by itself."""
    if layer := members.layer:
        scores = job.last_layer(members)
        is_unfitted = any(note.direction == Direction.TOO_LOW for note in scores.notes)
        if not (layer.learned_by or is_unfitted):
            return derived(job.last_layer, scores, members, job.rates.fpr)
        return ranked_by_layers(scores, members)
    if members.reading.texts:
        return ranked_by_phrases(members)
    if attacked and isinstance(members, UserSignal):
        return ranked_by_attack(attacked.facts["best"], attacked.scores, members)
    return ranked_by_attack(None, np.zeros(len(members.targets)), members)  # there is no order yet


@interruptible()
def run(job: Job, metadata: Metadata, shadows: int = 0) -> Audit:
    """Audit the job's model, and verify the first estimate with this many `shadows`."""
    check_other_people(metadata.person, metadata.held_out_person)
    members = job.members()
    reading = members.reading
    inputs = inputs_of(reading)
    _name_records(members, metadata)
    groups = metadata.groups
    groups = None if groups is None else per_record("groups", groups, len(members.targets))
    members, copies = _joined(members, inputs, metadata)
    attacked = None
    if held_out := job.held_out(members):
        members.notes.extend(overlap_notes(held_out, members, inputs))
        attacked = attack(members, held_out)
    reasons = revealing_reasons(job, members, inputs and inputs.table)
    reading.inputs = metadata.inputs or reading.inputs
    facts = _facts(job, metadata, members, held_out)
    shown = metadata.record or reading.shown or reading.record

    def build(estimate: Estimate) -> Audit:
        if attacked and (estimate.evidence == RANKED or isinstance(members, UserSignal)):
            estimate = attacked.added_to(estimate, members)
        table, info = assemble(members, estimate, job.rates, facts, groups, metadata.person)
        return Audit(marked(table, reasons, copies), info, shown)

    result = decided(job, members, _first_estimate(job, members, attacked), build, shadows)
    evidence = result.info["evidence"]
    if copies:
        result.table, result.info = in_doubt(result.table, result.info, copies.unsure)
    # A solver's minimum has no noise, so its last layer alone can contradict a claimed ε.
    is_solved = reading.layer and reading.layer.solved and not result.info["caveats"]
    sees_noise = evidence == MEASURED or bool(is_solved)
    sizes = np.bincount(members.units)[members.units]
    result.table, result.info = under_claim(result.table, result.info, job.rates, sizes, sees_noise)
    return result
