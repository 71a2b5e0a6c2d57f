"""Holding audits against a real attack, on models of the same recipe and the same size."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from mia.attacks import lira, success_rate
from mia.attacks.joint import joint_lira
from mia.attacks.metrics import band_weights
from mia.auditing.job import Job
from mia.auditing.result import Audit
from mia.auditing.units import OF_PERSON
from mia.auditing.words import TOLERANCE
from mia.exposure.law import Privacy
from mia.exposure.splits import alone, halves, strata
from mia.models.labels import Labelled
from mia.models.model import Caveat
from mia.models.predictions import bounded

DEFAULT_SHADOWS = 64
LEAST_SHADOWS = 16
_AUDITED = 4  # of the shadows. Each record is in two of them.


def _bands(predicted: np.ndarray, measured: np.ndarray, error: np.ndarray) -> Iterator[Any]:
    """Each band of predicted risk, over the audited shadows. NaN marks their non-members."""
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


def verified(result: Audit, job: Job, members: Labelled, count: int, privacy: Privacy) -> Audit:
    """`result`, with what LiRA achieves on `count` shadows beside what audits of them predict."""
    generator, labels, train = np.random.default_rng(1), strata(members), job.trainer()
    masks = np.concatenate([halves(labels, n, generator) for n in (_AUDITED, count - _AUDITED)])
    watch, audited, units = job.watcher(members), [], members.units
    predicted, fpr = np.full((_AUDITED, len(labels)), np.nan), result.info["fpr"]
    for mask, row in zip(masks[:, units], predicted, strict=False):
        shadow = train(rows := np.flatnonzero(mask), int(generator.integers(2**31)))
        own = job.sides(shadow, mask, members)[0]
        present, numbers, sizes = np.unique(units[rows], return_inverse=True, return_counts=True)
        own = own if members.people is None else replace(own, people=numbers)
        estimate = job.estimate(shadow, members, own, rows)
        rates = (estimate.people or estimate.law).success(fpr, ["attack_accuracy"])
        row[present] = privacy.capped(rates, fpr, sizes)["attack_accuracy"]
        audited.append(watch(shadow))
    ensemble = job.ensemble(members)
    others, done, caveats = ensemble.train(masks[_AUDITED:, units], generator, "shadows")
    masks = masks[np.r_[[True] * _AUDITED, done]]
    signals, tried = bounded(np.concatenate([audited, others]), members.task), ~alone(labels)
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
        caveats.append(
            Caveat(
                f"A real attack did better than audits like this one predict, at worst by "
                f"{100 * excess:.0f} in 100 ({worst['band']}). Take these numbers as too low."
            )
        )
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
