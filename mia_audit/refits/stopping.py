"""How many refits to train: a given number, or rounds of them until the gate can decide."""

import time
from dataclasses import replace
from math import ceil

from mia._wording import duration
from mia_audit.evidence.estimate import Estimate, distance_of
from mia_audit.evidence.measured import LEAST_SIDE
from mia_audit.facts import DERIVED
from mia_audit.job import Job
from mia_audit.notes import Kind, Note, caveat
from mia_audit.refits.halves import ranked_by_halves
from mia_audit.refits.measurement import RESAMPLING, Measurement, may_suffice
from mia_audit.refits.retraining import obstacle_to_refits, runner_of
from mia_audit.refits.runner import RefitError, Runner
from mia_audit.refits.verification import verification
from mia_audit.results.assembly import Assembly

LEAST_TO_MEASURE = 8  # refits. Fewer can be far off, so they are halves and only give an order.
TOTALS = (LEAST_TO_MEASURE, 32, 48, 64, 96, 128, 192, 256, 512, 1024)  # after each round
MOST_SECONDS = 600
_BLOCK = 4  # refits, in which each unit has every count. A round has whole blocks.
_LEAST_TO_PASS = _BLOCK * LEAST_SIDE  # since one refit of each block lacks a unit
_TELLING = 256  # refits, from which the highest estimate shows whether more could decide
# A failed audit goes on, since people act on the list of the exposed.
CHEAP_SECONDS = 60  # that all its refits may take
MOST_TO_LIST = 128  # refits
STABLE = 0.025  # the mean change of the highest estimates in a round, at which it stops
_TOP_SHARE = 0.05
_MOST_VALUES = 2**25  # of all signals, past which no further round begins
_TOO_FEW = Note(
    Kind.TOO_FEW_REFITS,
    f"Fewer than {LEAST_TO_MEASURE} refits add nothing to a derived estimate, so it is unchanged.",
)


def final_estimate(job: Job, assembly: Assembly, first: Estimate, shadows: int) -> Estimate:
    """Return the estimate to report: the `first`, or one that rests on refits.

    A number for ``refits`` is trained whole. "auto" stops when the limit is decided, when more
    refits cannot decide it, or `MOST_SECONDS` into the audit. After a fail, cheap refits go on
    until the highest estimates are stable. If not even the first round would end in time, two
    halves order the records. `shadows` more refits verify the estimate.
    """
    wanted = job.options.refits
    is_few = wanted != "auto" and 0 < int(wanted) < LEAST_TO_MEASURE
    if is_few and (shadows or job.rates.epsilon is not None):
        raise ValueError(
            f"{wanted} refits give no accuracies, so they can neither be verified nor test a claim "
            f"of differential privacy. Pass {LEAST_TO_MEASURE} or more, or leave out refits."
        )
    if shadows:
        return _verified(job, assembly, first, shadows)
    if wanted == 0:
        return _without_refits(job, first)
    if is_few:
        return _with_few_refits(job, assembly, first, runner_of(job, assembly.members), int(wanted))
    if wanted != "auto":
        refits = Measurement(job, assembly.members, first)
        refits.train(int(wanted))
        return _with_advice(job, refits)
    is_decided = may_suffice(job, first) and assembly.outcome(first) != "undecided"
    if is_decided or obstacle_to_refits(job):
        return _without_refits(job, first)
    return _in_rounds(job, assembly, first)


def _without_refits(job: Job, first: Estimate) -> Estimate:
    obstacle = obstacle_to_refits(job)
    if not first.has_order:
        raise RefitError(
            f"This model can only be audited by refits, or by an attack. {obstacle} Allow "
            "refits, or with signal= pass holdout=, records of its source that it never saw."
        )
    how = obstacle or "Audit again with refits=64."
    return replace(first, to_decide=f"Refits can measure it, each as slow as your training. {how}")


def _with_few_refits(
    job: Job, assembly: Assembly, first: Estimate, runner: Runner, count: int
) -> Estimate:
    """Improve an order with `count` models on halves of the records. A derived estimate stays."""
    if first.basis.evidence == DERIVED:
        return _without_refits(job, replace(first, notes=[*first.notes, _TOO_FEW]))
    estimate = ranked_by_halves(runner, assembly.members, first, count, job.options.seed)
    return _without_refits(job, estimate)


def _in_rounds(job: Job, assembly: Assembly, first: Estimate) -> Estimate:
    """Train rounds of refits. If they fail, return the last estimate with a caveat."""
    estimate = first
    try:
        refits = Measurement(job, assembly.members, first)
        count = LEAST_TO_MEASURE
        # A claimed ε is tested however long that takes.
        if _affordable(job, refits, count) < count and job.rates.epsilon is None:
            estimate = _with_few_refits(job, assembly, first, refits.runner, count=2)
            return replace(estimate, notes=[*refits.mismatch, *estimate.notes])
        while count > 0:
            refits.train(count)
            earlier = estimate
            estimate = _with_advice(job, refits)
            count = _next_round(job, refits, assembly, estimate, earlier)
    except RefitError as error:
        if not estimate.has_order:
            if not assembly.reveals_any:
                raise
            # An encoder that refuses an unknown category fails in refits, and also reveals it.
            basis = replace(estimate.basis, estimator="search", ranked_by="what the model reveals")
            estimate = replace(estimate, basis=basis)
        stopped = caveat(Kind.REFITS_STOPPED, f"The refits stopped. {error}")
        advice = "To decide it, make the refits work. They repeat some rows."
        return replace(estimate, notes=[stopped, *estimate.notes], to_decide=advice)
    return estimate


def _verified(job: Job, assembly: Assembly, first: Estimate, shadows: int) -> Estimate:
    """Make an estimate, hold it against `shadows` further refits, and then report on all refits."""
    wanted = job.options.refits
    refits = Measurement(job, assembly.members, first)
    if wanted not in ("auto", 0):
        refits.train(int(wanted))
    elif first.basis.evidence != DERIVED:
        refits.train(LEAST_TO_MEASURE)
    earlier = len(refits)
    predicted = refits.estimate() if earlier else first

    refits.train(shadows)
    later = refits.measured_alone(start=1 + earlier)
    outcome, columns = verification(predicted, later, shadows=len(refits) - earlier)

    estimate = _with_advice(job, refits)
    while wanted == "auto":  # with so many refits, a fail's list is taken as stable
        count = _next_round(job, refits, assembly, estimate, earlier=estimate)
        if count <= 0:
            break
        refits.train(count)
        estimate = _with_advice(job, refits)
    basis = replace(estimate.basis, verification=outcome)
    return replace(estimate, basis=basis, unit_columns=columns)


def _affordable(job: Job, refits: Measurement, total: int) -> int:
    """Return how many of the refits that are missing to `total` would end in time."""
    missing = total - len(refits)
    seconds_left = job.began + MOST_SECONDS - time.monotonic()
    in_time = int(missing * seconds_left / refits.runner.seconds(missing))
    return min(missing, in_time // _BLOCK * _BLOCK)


def _is_stable(estimate: Estimate, earlier: Estimate) -> bool:
    """Return whether the last round left the highest estimates about where they were."""
    highest = estimate.units["attack_accuracy"].nlargest(ceil(_TOP_SHARE * len(estimate.units)))
    change = (highest - earlier.units["attack_accuracy"]).abs().mean()
    return earlier.basis.refits > 0 and bool(change <= STABLE)


def _next_round(
    job: Job, refits: Measurement, assembly: Assembly, estimate: Estimate, earlier: Estimate
) -> int:
    """Return how many more refits to train, or at most 0 to stop. `earlier` is a round older."""
    outcome = assembly.outcome(estimate)
    if refits.mismatch or outcome == "pass" or _is_stuck(estimate, job.options.above):
        return 0
    total = min(each for each in TOTALS if each > len(refits))
    if outcome == "fail":
        is_cheap = total <= MOST_TO_LIST and refits.runner.seconds(total) <= CHEAP_SECONDS
        if _is_stable(estimate, earlier) or not is_cheap:
            return 0
    if total > _LEAST_TO_PASS and total * refits.signals_per_model > _MOST_VALUES:
        return 0
    return _affordable(job, refits, total)


def _is_stuck(estimate: Estimate, above: float) -> bool:
    """Return whether the highest risk would be undecided even if it were measured exactly."""
    if estimate.basis.refits >= TOTALS[-1]:
        return True
    if estimate.basis.refits < _TELLING:
        return False
    distances = distance_of(estimate.units["attack_accuracy"].dropna())
    ends = RESAMPLING.interval(distances.max(), distances.max(), mean=distances.mean())
    high = ends["accuracy_high"]
    if "least_high" in estimate.units:
        high = max(high, estimate.units["least_high"].max())
    return bool(ends["accuracy_low"] <= above < high)


def _with_advice(job: Job, refits: Measurement) -> Estimate:
    """Return the refits' estimate, with what might decide the gate if this cannot."""
    estimate = refits.estimate()
    if refits.mismatch:
        advice = "To measure the risks, make the refits follow your model's training."
    elif _is_stuck(estimate, job.options.above):
        advice = (
            "More refits are unlikely to decide it: the highest risk is too close to the limit. "
            "A simpler model or another limit can."
        )
    else:
        count = max(2 * len(refits), _LEAST_TO_PASS, 64)
        advice = (
            f"More refits may decide it: audit again with refits={count}, which takes about "
            f"{duration(refits.runner.seconds(count))}."
        )
    return replace(estimate, to_decide=advice)
