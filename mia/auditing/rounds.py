"""How many refits to train: in rounds, until the gate can decide."""

import time
from collections.abc import Callable, Iterator

import numpy as np

from mia._wording import duration
from mia.auditing.exposure.estimate import DERIVED, Estimate, distance_of
from mia.auditing.exposure.measured import LEAST_SIDE, NO_SHIFT
from mia.auditing.exposure.refitter import RefitError
from mia.auditing.job import Job
from mia.auditing.models.tasks import Labelled
from mia.auditing.notes import caveat
from mia.auditing.recipes import obstacle_to_refits
from mia.auditing.refits import RESAMPLING, Refits
from mia.auditing.results.result import Audit
from mia.auditing.verification import verification

TOTALS = (8, 32, 48, 64, 96, 128, 192, 256, 512, 1024)  # after each round of refits="auto"
MOST_SECONDS = 600
_BLOCK = 4  # refits, in which each unit has every count. A round has whole blocks.
_TELLING = 256  # refits, from which the highest estimate shows whether more could decide
_MOST_VALUES = 2**25  # of all signals, past which no further round begins
Build = Callable[[Estimate], Audit]


def _is_settled(result: Audit) -> bool:
    """Return whether the gate decides, leaving aside the caveats that refits cannot resolve."""
    doubts = [text for text in result.info["too_low"] if text == str(NO_SHIFT)]
    return Audit(result.table, result.info | {"too_low": doubts}).check().outcome != "undecided"


def _is_stuck(estimate: Estimate, above: float) -> bool:
    """Return whether the highest risk would be undecided even if it were measured exactly."""
    distances = distance_of(estimate.units["attack_accuracy"].dropna())
    highest = distances.max()
    low, high = RESAMPLING.interval(highest, highest, distances.mean()).values()
    count = estimate.facts["refits"]
    is_open = low <= above < max(high, estimate.units.get("least_high", np.zeros(1)).max())
    return bool(count >= TOTALS[-1] or (count >= _TELLING and is_open))


def _advice(refits: Refits, estimate: Estimate, above: float) -> str:
    if refits.mismatch:
        return "To measure the risks, make the refits follow your model's training."
    if _is_stuck(estimate, above):
        return (
            "More refits are unlikely to decide it: the highest risk is too close to the limit. "
            "A simpler model or another limit can."
        )
    count = max(2 * len(refits), 4 * LEAST_SIDE, 64)
    takes = duration(refits.refitter.seconds(count))
    return f"More refits may decide it: audit again with refits={count}, which takes about {takes}."


def _rounds(
    job: Job, members: Labelled, first: Estimate, build: Build, shadows: int, trusts_first: bool
) -> Iterator[Audit]:
    """Yield the audit after each round."""
    refits = Refits(job, members, first)
    wanted, above = job.options.refits, job.options.above
    checked = None

    def affordable(total: int) -> int:
        """Return how many of the refits that are missing to `total` would end in time."""
        count = total - len(refits)
        left = job.began + MOST_SECONDS - time.monotonic()
        return min(count, int(count * left / refits.refitter.seconds(count)) // _BLOCK * _BLOCK)

    if wanted not in ("auto", 0):
        refits.train(int(wanted))
    elif not (shadows and first.evidence == DERIVED):
        refits.train(max(affordable(TOTALS[0]), _BLOCK))
    if shadows:
        predicted = refits.estimate(trusts_first) if len(refits) else first
        start = len(refits) + 1
        refits.train(shadows)
        checked = verification(predicted, refits.measure(start), members, len(refits) + 1 - start)
    while True:
        estimate = refits.estimate(trusts_first)
        result = build(estimate)
        result.info["to_decide"] = _advice(refits, estimate, above)
        yield checked(result) if checked else result
        if wanted != "auto" or refits.mismatch or _is_settled(result) or _is_stuck(estimate, above):
            return
        total = min(each for each in TOTALS if each > len(refits))
        is_large = total > 4 * LEAST_SIDE and total * members.watched().size > _MOST_VALUES
        if is_large or (count := affordable(total)) <= 0:
            return
        refits.train(count)


def decided(job: Job, members: Labelled, first: Estimate, build: Build, shadows: int) -> Audit:
    """Return the audit that `build` makes of the `first` estimate, or of refits.

    A number for ``refits`` is trained whole. "auto" stops when the limit is decided, when more
    refits cannot decide it, or `MOST_SECONDS` into the audit. `shadows` more verify the estimate.
    """
    result = build(first)
    # The last layer shows nothing of the noise that a claimed ε rests on.
    is_derived = first.evidence == DERIVED and job.rates.epsilon is None
    is_auto = job.options.refits == "auto" and not shadows
    has_fallback = first.evidence == DERIVED or first.facts["ranked_by"]
    obstacle = obstacle_to_refits(job)
    is_done = is_auto and (obstacle or (is_derived and _is_settled(result)))
    if is_done or (job.options.refits == 0 and not shadows):
        if not has_fallback:
            raise RefitError(
                f"This model can only be audited by refits, or by an attack. {obstacle} Allow "
                "refits, or with signal= pass holdout=, records of its source that it never saw."
            )
        how = obstacle or "Audit again with refits=64."
        result.info["to_decide"] = f"Refits can measure it, each as slow as your training. {how}"
        return result
    trusts_first = is_derived and first.facts["can_pass"] and first.facts["ridge_known"]
    try:
        for result in _rounds(job, members, first, build, shadows, trusts_first):  # noqa: B007
            has_fallback = True
    except RefitError as error:
        if not (is_auto and has_fallback):
            raise
        result.info["to_decide"] = "To decide it, make the refits work. They repeat some rows."
        return result._with_caveats([caveat(f"The refits stopped. {error}")])
    return result
