"""Holding audits against a real attack, on models of the same recipe and the same size."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import ndtr

from mia._wording import counted
from mia.attacks import lira, success_rate
from mia.attacks.joint import joint_lira
from mia.attacks.metrics import band_weights
from mia.auditing.exposure.constants import HALF_SIZE
from mia.auditing.exposure.full_size import by_count, unit_accuracy
from mia.auditing.exposure.intervals import distance_of, widened
from mia.auditing.exposure.law import Interval, Rates
from mia.auditing.exposure.refitter import failures
from mia.auditing.exposure.splits import alone, halves, strata
from mia.auditing.job import Job, Refitting
from mia.auditing.models.tasks import Labelled
from mia.auditing.notes import Kind, Note, caveat
from mia.auditing.results.result import Audit
from mia.auditing.results.units import OF_PERSON
from mia.auditing.results.words import TOLERANCE

DEFAULT_SHADOWS = 64
LEAST_SHADOWS = 16
_AUDITED = 4  # of the shadows. Each record is in two of them.


def _bands(predicted: np.ndarray, measured: np.ndarray, error: np.ndarray) -> Iterator[Any]:
    """Yield each band's predicted and measured accuracy. NaN marks a shadow's non-members."""
    bands: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(predicted.shape))
    for model, row in enumerate(predicted):
        for band, weights in band_weights(row[known := ~np.isnan(row)]).items():
            bands[band][model, known] = weights
    for band, weights in bands.items():
        weights /= weights.sum()
        yield {
            "band": band,
            "predicted": float(np.nansum(weights * predicted)),
            "measured": float(weights.sum(0) @ measured),
            "error": float(np.linalg.norm(weights.sum(0) * error)),
        }


def _audited(
    job: Job, members: Labelled, mask: np.ndarray, seed: int, rates: Rates
) -> tuple[np.ndarray, np.ndarray]:
    """Train a shadow on `mask`. Return its signals, and its first estimate for each unit."""
    shadow = job.trainer()(rows := np.flatnonzero(mask), seed)
    own, predicted = job.sides(shadow, mask, members)[0], np.full(members.units.max() + 1, np.nan)
    present, numbers = np.unique(members.units[rows], return_inverse=True)
    own = own if members.people is None else replace(own, people=numbers)
    refitting = Refitting(job, shadow, members, rows)
    estimate = job.estimator(shadow, own, job.held_out(shadow, own), refitting)(own)
    predicted[present] = (estimate.people or estimate.law).success(rates.fpr)["attack_accuracy"]
    return job.watcher(members)(shadow), predicted


def _shadows(
    job: Job, members: Labelled, count: int, rates: Rates
) -> tuple[np.ndarray, np.ndarray, np.ndarray, list[Note]]:
    """Return the shadows' signals and members, the audits of a few, and caveats on failed ones."""
    generator, labels = np.random.default_rng(job.evidence.seed + 1), strata(members)
    masks = np.concatenate([halves(labels, n, generator) for n in (_AUDITED, count - _AUDITED)])
    audited, errors = {}, list[Exception]()
    for number, mask in enumerate(masks[:_AUDITED, members.units]):
        try:
            audited[number] = _audited(job, members, mask, int(generator.integers(2**31)), rates)
        except Exception as error:
            if errors:  # some records would have no prediction
                raise
            errors.append(error)
    others = job.refitter(members).train(masks[_AUDITED:, members.units], generator, "shadows")
    signals, predicted = map(np.array, zip(*audited.values(), strict=True))
    signals = members.bounded(np.concatenate([signals, others.signals]))
    masks = np.concatenate([masks[list(audited)], masks[_AUDITED:][others.done]])
    return signals, masks, predicted, failures(errors, count, "shadows") + others.notes


def _disagreement(bands: list[Any], missed: int, unit: str) -> list[Note]:
    """Return a caveat if the attack did better than predicted, on a band or on single units."""
    excess, band = max([(0, ""), *((b["measured"] - b["predicted"], b["band"]) for b in bands)])
    found = [f"clearly so on {counted(missed, unit)}"] if missed else []
    if excess > TOLERANCE:
        found.append(f"by up to {100 * excess:.0f} in 100 on average ({band})")
    better = f"A real attack did better than audits like this one predict: {', and '.join(found)}."
    return [caveat(Kind.ATTACK, better, "Take these numbers as too low.")] if found else []


def verified(result: Audit, job: Job, members: Labelled, count: int, rates: Rates) -> Audit:
    """Add to `result` LiRA's success on `count` shadows, and what audits of them predict."""
    signals, masks, predicted, caveats = _shadows(job, members, count, rates)
    owners, tried = members.units, ~alone(strata(members))
    prefix, unit = (OF_PERSON, "person") if "person" in result.table else ("", "record")
    own = result.table.iloc[np.unique(owners, return_index=True)[1]]
    if members.people is None:
        ratios = sum(lira(each.T, masks[:, tried]) for each in signals[:, tried].T)
    else:
        ratios = joint_lira(signals, masks, owners)[:, tried]
    measured = np.ones(len(tried))  # a class of one unit is known only to models that have it
    measured[tried] = success_rate(ratios, masks[:, tried])
    smoothed = (measured * len(masks) + 1) / (len(masks) + 2)  # a clean sweep has an error too
    error = np.sqrt(smoothed * (1 - smoothed) / len(masks))
    bands = list(_bands(np.where(tried, predicted, np.nan), measured, error))

    rows, expected, found = tried[owners], np.nanmean(predicted, 0), np.ones((3, len(tried)))
    sides = [by_count(signals[:, rows], masks[:, owners[rows]], side) for side in (0, 1)]
    numbers, signed = np.unique(owners[rows], return_inverse=True)[1], members.watches_residuals
    found[:, tried] = unit_accuracy(sides, numbers, expected[tried], signed)
    # Halves give up to √2 times the distance at the full size.
    (low, high), at_full_size = (
        widened(Interval(*found[1:]), HALF_SIZE),
        ndtr(distance_of(found) / 8**0.5),
    )
    # Refits of the full size do not rest on the estimates that the bands test.
    if result.info.get("full_size_refits"):
        missed, tested = tried & (at_full_size[1] > own[f"{prefix}accuracy_high"].to_numpy()), []
    else:
        missed, tested = tried & (found[1] > np.nanmax(predicted, 0) + 2 * TOLERANCE), bands
    caveats += _disagreement(tested, int(missed.sum()), unit)
    estimate, high = np.where(missed, [at_full_size[0], high], low)
    most = 1 if result.info.get("recipe_matches") else 0.5  # then these say nothing of the model
    raised = {"accuracy_low": low, "attack_accuracy": estimate, "accuracy_high": high}
    columns = {
        n: np.maximum(own[prefix + n], v.clip(0, most)).to_numpy() for n, v in raised.items()
    }
    columns |= {"predicted": expected, "measured": measured, "measured_error": error}
    columns = {prefix + name: values[owners] for name, values in columns.items()}
    result = result._with_caveats(caveats)
    result.table = result.table.assign(**columns)
    is_near = all(abs(band["measured"] - band["predicted"]) <= TOLERANCE for band in bands)
    result.info["verification"] = {
        "shadows": len(masks),
        "records": int(masks[0, owners].sum()),
        "bands": bands,
        "missed": int(missed.sum()),
        "confirmed": is_near and not missed.any(),
    }
    return result
