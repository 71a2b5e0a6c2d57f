"""The refits of one audit, and the estimate that they give."""

from dataclasses import replace
from itertools import islice

import numpy as np
import pandas as pd

from mia.auditing.exposure.estimate import RANKED, UNKNOWN, Estimate, Widening, only_order
from mia.auditing.exposure.measured import REPEATS_IGNORED, measured
from mia.auditing.exposure.reasons import measured_reasons, nameable_columns, rare_columns
from mia.auditing.exposure.recipe import recipe_notes
from mia.auditing.exposure.refitter import RefitError
from mia.auditing.exposure.resampling import alone, resamples, strata
from mia.auditing.job import Job
from mia.auditing.models.tasks import Labelled, UserSignal
from mia.auditing.notes import Note
from mia.auditing.recipes import refitter_of, signal_reader

# Refits lack the other records that a model of the same source might have had. The more a
# model memorises, the more those matter.
RESAMPLING = Widening(0.75, 0.1, 0.9, 0.1, 0.3)
_LEAST_UNITS = 20
_WHOLE_PEOPLE = Note(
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


class Refits:
    """Making it checks the recipe. Each call of `train` then adds models."""

    def __init__(self, job: Job, members: Labelled, first: Estimate) -> None:
        self._job, self._members, self._first = job, members, first
        self.refitter = refitter_of(job, members)
        labels = strata(members)
        self._alone = alone(labels)
        if (shared := np.sum(~self._alone)) < _LEAST_UNITS:
            raise RefitError(
                f"Refits need {_LEAST_UNITS} records or people whose class has another, "
                f"and there are {shared}. Take every record of so small a model as exposed."
            )
        self._plan = resamples(labels, job.options.seed)
        self._seeds = np.random.default_rng([job.options.seed, 1])
        # The user's model is one more, which has every unit once.
        self._signals = [signal_reader(job, members)(job.model)]
        self._counts = [np.ones(len(labels), np.int8)]
        self.mismatch = recipe_notes(self.refitter, members, self._signals[0], job.options.seed)
        self._rare = rare_columns(members.reading.inputs())
        self._named = nameable_columns(members.reading.inputs(), self._rare.get("rare_in", ()))

    def __len__(self) -> int:
        return len(self._signals) - 1

    def train(self, count: int) -> None:
        """Train `count` more refits."""
        units = self._members.units
        counts = list(islice(self._plan, count))
        samples = [np.arange(len(units)).repeat(each[units]) for each in counts]
        seeds = [int(self._seeds.integers(2**31)) for _ in counts]
        for place, signals in self.refitter.train(samples, seeds).items():
            self._signals.append(signals)
            self._counts.append(counts[place])
        if all(np.array_equal(each, self._signals[-1]) for each in self._signals[1:]):
            raise RefitError(
                "All refits gave the very same signals, so they measure nothing. Each must be "
                "trained afresh, on its own rows only: pass such a function as train=."
            )

    def measure(self, start: int = 0) -> Estimate:
        """Return the measurement alone, on the models from `start` on. The user's is the first."""
        members = self._members
        signals = np.array(self._signals[start:])
        counts = np.array(self._counts[start:])
        estimate = measured(signals, counts, members, self._first, RESAMPLING, self._job.rates.fpr)
        # A model that knows a class of one must have been trained on that one.
        estimate.records.loc[self._alone[members.units], list(UNKNOWN)] = 1.0
        estimate.units.loc[self._alone, list(UNKNOWN)] = 1.0
        if members.layer or isinstance(members, UserSignal):
            return estimate
        is_out = (counts == counts.min(0))[:, members.units, None]
        outside = members.bounded(signals).mean(0, where=is_out)
        reasons = measured_reasons(members, outside, self._rare.get("rare_in", ""))
        return replace(estimate, reasons=reasons)

    def estimate(self, trusts_first: bool) -> Estimate:
        """Return what to report. If `trusts_first`, the refits only test the derived estimate."""
        first = self._first
        estimate = self.measure()
        records, people = estimate.records, estimate.people
        facts = estimate.facts | {"estimator": "refits", "refits": len(self)}
        facts |= {"recipe_matches": not self.mismatch, "named_columns": self._named}
        notes = [n for n in estimate.notes if self._job.options.train or n != REPEATS_IGNORED]
        notes += self.refitter.notes() + self.mismatch
        # These are no longer caveats, since the rates do not rest on one model.
        notes += [Note(f"Of the scores from one model: {n.text}") for n in first.notes]
        if self.mismatch:
            estimate = replace(estimate, evidence=RANKED)
            facts |= {"ranked_by": "refits that are unlike the model", "can_pass": False}
            records = only_order(records["separation"])
            people = None if people is None else only_order(people["separation"])
        elif trusts_first and people is not None and first.people is not None:
            records = first.records  # these refits measure no record without its person
            people = _confirmed(people, first.people)
        elif trusts_first:
            records = _confirmed(records, first.records)
        elif people is not None:
            notes.append(_WHOLE_PEOPLE)
        columns = first.columns | self._rare
        return replace(
            estimate, records=records, people=people, facts=facts, notes=notes, columns=columns
        )
