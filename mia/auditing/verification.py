"""Holding audits against a real attack, on models of the same recipe and the same size."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from mia.attacks import lira, success_rate
from mia.attacks.joint import joint_lira
from mia.attacks.metrics import band_weights
from mia.auditing.exposure.law import Rates
from mia.auditing.exposure.splits import alone, halves, strata
from mia.auditing.job import Job
from mia.auditing.models.tasks import Labelled
from mia.auditing.notes import Kind, caveat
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


def verified(result: Audit, job: Job, members: Labelled, count: int, rates: Rates) -> Audit:
    """Add to `result` LiRA's success on `count` shadows, and what audits of them predict."""
    generator, labels, train = np.random.default_rng(1), strata(members), job.trainer()
    masks = np.concatenate([halves(labels, n, generator) for n in (_AUDITED, count - _AUDITED)])
    watch, audited, units = job.watcher(members), [], members.units
    predicted = np.full((_AUDITED, len(labels)), np.nan)
    for mask, row in zip(masks[:, units], predicted, strict=False):
        shadow = train(rows := np.flatnonzero(mask), int(generator.integers(2**31)))
        own = job.sides(shadow, mask, members)[0]
        present, numbers, sizes = np.unique(units[rows], return_inverse=True, return_counts=True)
        own = own if members.people is None else replace(own, people=numbers)
        refitting = job.refitting(shadow, members, rows)
        estimate = job.estimator(shadow, own, job.held_out(shadow, own), refitting)(own)
        row[present] = rates.of(estimate.people or estimate.law, sizes)["attack_accuracy"]
        audited.append(watch(shadow))
    refitter = job.refitter(members)
    others, done, caveats = refitter.train(masks[_AUDITED:, units], generator, "shadows")
    masks = masks[np.r_[[True] * _AUDITED, done]]
    signals, tried = members.bounded(np.concatenate([audited, others])), ~alone(labels)
    if members.people is None:
        ratios = sum(lira(each.T, masks[:, tried]) for each in signals[:, tried].T)
    else:
        ratios = joint_lira(signals, masks, units)[:, tried]
    measured = np.ones(len(labels))  # a class of one unit is known only to models that have it
    measured[tried] = success_rate(ratios, masks[:, tried])
    smoothed = (measured * len(masks) + 1) / (len(masks) + 2)  # a clean sweep has an error too
    error = np.sqrt(smoothed * (1 - smoothed) / len(masks))
    bands = list(_bands(np.where(tried, predicted, np.nan), measured, error))
    worst = max(bands, key=lambda band: band["measured"] - band["predicted"])
    if (excess := worst["measured"] - worst["predicted"]) > TOLERANCE:
        better = (
            f"A real attack did better than audits like this one predict, at worst by "
            f"{100 * excess:.0f} in 100 ({worst['band']})."
        )
        caveats.append(caveat(Kind.ATTACK, better, "Take these numbers as too low."))
    verification = {
        "shadows": len(masks),
        "records": int(masks[0, units].sum()),
        "bands": bands,
        "confirmed": all(abs(b["measured"] - b["predicted"]) <= TOLERANCE for b in bands),
    }
    columns = {"predicted": np.nanmean(predicted, 0), "measured": measured, "measured_error": error}
    if members.people is not None:
        columns = {OF_PERSON + name: values[units] for name, values in columns.items()}
    info = {key: [*map(str, caveats), *result.info[key]] for key in ("caveats", "too_low", "notes")}
    result.table, result.info = result.table.assign(**columns), result.info | info
    result.info["verification"] = verification
    return result
