"""The refits that one audit has trained so far, and the estimate that they give."""

from dataclasses import replace
from itertools import islice

import numpy as np
import pandas as pd

from mia_audit.evidence.estimate import UNKNOWN, Estimate, Widening, only_order
from mia_audit.evidence.measured import measured
from mia_audit.evidence.reasons import RefitReasons
from mia_audit.facts import DERIVED, RANKED
from mia_audit.job import Job
from mia_audit.models.strata import alone
from mia_audit.models.tasks import Labelled
from mia_audit.notes import Kind, Note
from mia_audit.refits.fidelity import mismatch_notes, stranger_notes
from mia_audit.refits.retraining import runner_of
from mia_audit.refits.runner import check_different
from mia_audit.refits.samples import refit_classes, resamples

# Refits lack the other records that a model of the same source might have had. The more a
# model memorises, the more those matter.
RESAMPLING = Widening(low_factor=0.75, low_margin=0.1, high_factor=0.9, high_margin=0.1, shared=0.3)
_WHOLE_UNITS = Note(
    Kind.WHOLE_UNITS,
    "The refits keep each person, or each record with its copies, whole. So a row's risk includes "
    "the effect of the rows that belong with it.",
)


def _confirmed(risks: pd.DataFrame, derived: pd.DataFrame) -> pd.DataFrame:
    """Keep the `derived` rates wherever the measured interval holds them. They have no noise."""
    high = np.maximum(risks["accuracy_high"], derived["least_high"])
    risks = risks.assign(accuracy_high=high, least_high=derived["least_high"])
    holds = derived["attack_accuracy"].between(risks["accuracy_low"], high)
    rates = ["attack_accuracy", "true_positive_rate"]
    risks.loc[holds, rates] = derived.loc[holds, rates]
    return risks


def _as_order(estimate: Estimate) -> Estimate:
    """Keep only the order of refits that are unlike the model."""
    basis = replace(
        estimate.basis,
        evidence=RANKED,
        ranked_by="refits that are unlike the model",
        can_pass=False,
    )
    records = only_order(estimate.records["separation"])
    joined = None if estimate.joined is None else only_order(estimate.joined["separation"])
    return replace(estimate, basis=basis, records=records, joined=joined)


def may_suffice(job: Job, first: Estimate) -> bool:
    """Return whether the first estimate has accuracies that hold for the model's training."""
    # The last layer shows nothing of the noise that a claimed ε rests on.
    return first.basis.evidence == DERIVED and job.rates.epsilon is None


class Measurement:
    """Making it checks that refits are like the model. Each call of `train` then adds refits."""

    def __init__(self, job: Job, members: Labelled, first: Estimate) -> None:
        self._job = job
        self._members = members
        self._first = first
        self.runner = runner_of(job, members)

        classes = refit_classes(members)
        self._is_alone = alone(classes)
        self._planned_counts = resamples(classes, job.options.seed)
        self._seeds = np.random.default_rng([job.options.seed, 1])

        # The user's model is one more, which has every unit once.
        own_signals = job.signal_reader(members)(job.model)
        self._signals = [own_signals]
        self._counts = [np.ones(len(classes), np.int8)]
        self.signals_per_model = own_signals.size
        self.mismatch = mismatch_notes(self.runner, members, own_signals, job.options.seed)
        self._reasons = RefitReasons(members)

    def __len__(self) -> int:
        return len(self._signals) - 1

    def train(self, count: int) -> None:
        """Train `count` more refits."""
        units = self._members.units
        counts = list(islice(self._planned_counts, count))
        samples = [np.arange(len(units)).repeat(each[units]) for each in counts]
        seeds = [int(self._seeds.integers(2**31)) for _ in counts]
        for place, signals in self.runner.train(samples, seeds).items():
            self._signals.append(signals)
            self._counts.append(counts[place])
        check_different(self._signals[1:])

    def measured_alone(self, start: int = 0) -> Estimate:
        """Return what the models from `start` on show by themselves. The user's is number 0."""
        members = self._members
        signals = np.array(self._signals[start:])
        counts = np.array(self._counts[start:])
        estimate = measured(signals, counts, members, self._first, RESAMPLING, self._job.rates.fpr)
        # A model that knows a class of one must have been trained on that one.
        estimate.records.loc[self._is_alone[members.units], list(UNKNOWN)] = 1.0
        estimate.units.loc[self._is_alone, list(UNKNOWN)] = 1.0
        return self._reasons.added_to(estimate, signals, counts)

    def estimate(self) -> Estimate:
        """Return what to report: the measurement, joined with what the first estimate showed."""
        first = self._first
        estimate = self.measured_alone()
        basis = replace(
            estimate.basis,
            estimator="refits",
            refits=len(self),
            recipe_matches=not self.mismatch,
            named_columns=self._reasons.named_columns,
        )
        notes = self._notes(estimate)
        columns = first.columns | self._reasons.columns()
        estimate = replace(estimate, basis=basis, notes=notes, columns=columns)
        if self.mismatch:
            return _as_order(estimate)
        if not self._trusts_first():
            if estimate.joined is None:
                return estimate
            return replace(estimate, notes=[*notes, _WHOLE_UNITS])
        if estimate.joined is None:
            return replace(estimate, records=_confirmed(estimate.records, first.records))
        # These refits measure no record without the rest of its unit.
        joined = _confirmed(estimate.joined, first.units)
        return replace(estimate, records=first.records, joined=joined)

    def _trusts_first(self) -> bool:
        """Return whether the refits only test the first estimate, and do not replace it."""
        basis = self._first.basis
        if not may_suffice(self._job, self._first):
            return False
        return basis.can_pass and basis.layer is not None and basis.layer.ridge_known

    def _notes(self, measurement: Estimate) -> list[Note]:
        notes = measurement.notes
        if self._job.options.train is None:  # a clone does get the repeats
            notes = [note for note in notes if note.kind is not Kind.REPEATS_IGNORED]
        if measurement.basis.can_pass and not self.mismatch:  # fewer refits could not tell
            counts = np.array(self._counts)[:, self._members.units]
            notes = [*notes, *stranger_notes(np.array(self._signals), counts, self._members)]
        # These are no longer caveats, since the rates do not rest on one model.
        of_first = [
            Note(Kind.FIRST_ESTIMATE, f"Of the scores from one model: {note.text}")
            for note in self._first.notes
        ]
        return [*notes, *self.runner.notes(), *self.mismatch, *of_first]
