"""Measured evidence: accuracies from models' signals, and how often each model had each unit.

This one estimator serves refits, a user's shadow models, language models and `verify`. Each signal
gets a separation and, from that, a posterior distance. A unit with several signals gets the best of
three attacks: on any one of them, on their standardised sum, and on a sum that weighs each by its
shift. Those weights come from the models that have the unit twice, which then take no other part in
that attack.
"""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

from mia._arrays import one_hot
from mia._wording import counted
from mia_audit.evidence.estimate import RISKS, UNKNOWN, Estimate, Widening, only_order
from mia_audit.evidence.posterior import Distances, posterior
from mia_audit.evidence.separation import LEAST_SECOND_COPY, Separations, separations, standardised
from mia_audit.facts import MEASURED
from mia_audit.models.tasks import Labelled
from mia_audit.notes import Direction, Kind, Note, caveat

LEAST_SIDE = 12  # models with a unit and without it. Fewer too often clear it by chance.
_LEAST_TWICE = 4  # models that have each unit twice, to weigh its signals by
_DOUBT = 9  # a shift of √this standard errors keeps half of its weight in a sum
CLEAR_MEAN_SHIFT = 3  # standard errors, from which the mean over all signals shows a leak
_CLEAR_SINGLE_SHIFT = 5  # and from which any one signal does

NO_SHIFT = caveat(
    Kind.NO_SHIFT,
    "The models treat their own records like all others, so they show no leak. Either they leak "
    "too little to measure, or they were trained on other rows than those stated.",
)
_REPEATS_IGNORED = Note(
    Kind.REPEATS_IGNORED,
    "Repeating a row hardly changes the models that train= returns. If it drops repeats, as a mask "
    "does, they have three quarters of the records, and the numbers may be too high.",
    "Train on data[rows].",
    Direction.TOO_HIGH,
)


@dataclass(frozen=True, kw_only=True)
class _Signals:
    """The signals of the records that can be measured."""

    values: np.ndarray  # models × signals
    records: np.ndarray  # the record that each signal belongs to
    counts: np.ndarray  # models × all records
    seen: Separations
    is_unclearable: np.ndarray  # for all records: whether the upper end must be left unknown


def measured(
    signals: np.ndarray,
    counts: np.ndarray,
    members: Labelled,
    first: Estimate,
    widening: Widening,
    fpr: float,
) -> Estimate:
    """Measure each record and each unit, with the order of the `first` estimate as the prior.

    `signals` is models × records × signals, and `counts` is models × units.
    """
    counts = counts[:, members.units]
    is_out = counts == counts.min(axis=0)
    smaller_side = np.minimum(is_out.sum(axis=0), (~is_out).sum(axis=0))
    is_saturated = members.saturated(signals, is_out)
    rows = np.flatnonzero((smaller_side > 0) & ~is_saturated)
    if len(rows) == 0:
        raise ValueError(
            "No record has a signal that varies, both in models with it and in models without it. "
            "Train each model on a random part of the records, and pass logits as the signals."
        )
    can_pass = bool(np.median(smaller_side[rows]) >= LEAST_SIDE)

    values = members.bounded(signals)[:, rows].reshape(len(signals), -1)
    of_signals = rows.repeat(signals.shape[2])
    usable = _Signals(
        values=values,
        records=of_signals,
        counts=counts,
        seen=separations(values, counts[:, of_signals]),
        is_unclearable=is_saturated | (can_pass & (smaller_side < LEAST_SIDE)),
    )
    notes = _training_notes(usable.seen, has_repeats=counts.max() > 1)
    if is_saturated.any():
        notes.append(_saturation_note(is_saturated.sum()))

    records = _risks(usable, np.arange(len(smaller_side)), first.records, widening, fpr)
    joined = None
    if first.joined is not None:
        joined = _risks(usable, members.units, first.joined, widening, fpr)
        # An attacker can always fall back on a unit's worst record.
        joined = np.maximum(joined, records.groupby(members.units).max())
    return replace(
        first,
        basis=replace(first.basis, evidence=MEASURED, can_pass=can_pass),
        records=records,
        joined=joined,
        notes=notes,
    )


def _risks(
    signals: _Signals, units: np.ndarray, prior: pd.DataFrame, widening: Widening, fpr: float
) -> pd.DataFrame:
    """Return the `RISKS` of each unit. `units` numbers each record's, and `prior` orders them."""
    known, firsts, owners = np.unique(
        units[signals.records], return_index=True, return_inverse=True
    )
    order = prior["separation"].to_numpy()[known]
    singles = posterior(signals.seen, order[owners])
    best = _best_single(singles, owners, count=len(known))
    if len(owners) > len(known):
        counts = signals.counts[:, signals.records[firsts]]
        sums = [posterior(seen, order) for seen in _sums(signals, counts, owners)]
        best = Distances(*np.max([best, *sums], axis=0))

    ends = widening.interval(best.low, best.high, mean=best.estimate.mean())
    table = pd.DataFrame(ends, index=known).assign(
        attack_accuracy=ndtr(best.estimate / 2),
        true_positive_rate=ndtr(best.estimate + ndtri(fpr)),
        # The length of a unit's single distances breaks ties in its accuracy.
        separation=np.sqrt(np.bincount(owners, weights=singles.estimate**2)),
    )
    unmeasured = only_order(0 * prior["separation"])
    table = table[RISKS].reindex(prior.index).fillna(unmeasured)
    table.loc[units[signals.is_unclearable], "accuracy_high"] = UNKNOWN["accuracy_high"]
    return table


def _best_single(singles: Distances, owners: np.ndarray, count: int) -> Distances:
    """Return the highest distances among the signals of each of `count` units."""
    best = Distances(estimate=np.zeros(count), low=np.zeros(count), high=np.zeros(count))
    for of_units, of_signals in zip(best, singles, strict=True):
        np.maximum.at(of_units, owners, of_signals)
    return best


def _sums(signals: _Signals, counts: np.ndarray, owners: np.ndarray) -> list[Separations]:
    """Return the separations of each unit's plain sum and, with enough models, its weighted one.

    `counts` is models × units, and `owners` has each signal's unit.
    """
    summing = one_hot(owners)
    scaled = standardised(signals.values, signals.seen.spread)
    plain = separations((scaled * signals.seen.signs) @ summing, counts)

    is_twice = counts == 2
    models_twice = is_twice.sum(axis=0)
    if models_twice.min() < _LEAST_TWICE:
        return [plain]
    # In standard errors
    shifts = scaled.mean(axis=0, where=is_twice[:, owners]) * np.sqrt(models_twice.min())
    sums = (scaled * shifts**3 / (shifts**2 + _DOUBT)) @ summing
    # Each unit keeps equally many models, and none of those that chose its weights.
    others = np.argsort(is_twice, axis=0, kind="stable")[: -models_twice.max()]
    weighted = separations(
        np.take_along_axis(sums, others, axis=0), np.take_along_axis(counts, others, axis=0)
    )
    return [plain, weighted]


def _training_notes(seen: Separations, *, has_repeats: bool) -> list[Note]:
    """Return a note if the training seems to ignore its rows, or their repeats."""
    shifts = seen.observed.real / seen.error
    mean_shift = shifts.mean() * np.sqrt(len(shifts))
    if mean_shift < CLEAR_MEAN_SHIFT and np.abs(shifts).max() < _CLEAR_SINGLE_SHIFT:
        return [NO_SHIFT]
    can_tell = has_repeats and seen.outside.min() >= LEAST_SIDE
    if can_tell and seen.second_copy < LEAST_SECOND_COPY:
        return [_REPEATS_IGNORED]
    return []


def _saturation_note(count: int) -> Note:
    return caveat(
        Kind.SATURATED,
        f"The signal of {counted(count, 'record')} is mostly at its limit, and shows nothing.",
        "Compute it from logits, and do not clip it.",
    )
