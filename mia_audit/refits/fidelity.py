"""Checking that refits are trained as the user's model was."""

from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from mia_audit.models.tasks import Labelled, UserSignal
from mia_audit.notes import Kind, Note, caveat
from mia_audit.refits.runner import Runner


class _Gap(NamedTuple):
    """Three measures of how far apart two models' signals are."""

    root_mean_square: float
    mean: float  # of how much better one of them fits the records
    largest: float


_MOST_FITS = 6
_ROUNDING = 1e-6  # of the outputs, below which the signal's standard deviation counts as this
# The model's gap to the nearest refit may be so many times the widest gap between two refits,
_TIMES_NOISE = _Gap(root_mean_square=1.5, mean=3, largest=2)
# and this share of the signal's standard deviation more.
_NEGLIGIBLE = _Gap(root_mean_square=0.005, mean=0.01, largest=0.1)

_RARELY = 0.975  # the share of refits that a model may be more of a stranger than

_NOT_ITS_RECORDS = caveat(
    Kind.NOT_ITS_RECORDS,
    "Your model fits these records worse than nearly all refits do, and is further from them than "
    "they are from each other. That is how a model looks that was trained on other records.",
    "Pass its training records, and not its test data. If you did, its training was unusual: train "
    "it again.",
)
_UNLIKE = caveat(
    Kind.REFITS_UNLIKE,
    "The refits are not like your model: on all of these records they give other outputs, "
    "beyond their own noise. Either these are not its training records, or a part of its "
    "training is missing, such as weights, early stopping or an earlier model that it "
    "continued. So they only order the records, and your model may expose others.",
    "Pass train=, a function that trains exactly as you did, or else fit_params=.",
)


def mismatch_notes(runner: Runner, members: Labelled, own: np.ndarray, seed: int) -> list[Note]:
    """Return a caveat if the user's model, with the signals `own`, is unlike refits on all records.

    The first refit has the records in their order, and the others in random ones, so that their
    noise includes the order's. One refit settles a recipe that is not random, and two most others.
    More are trained only while the model still seems unlike them.
    """
    generator = np.random.default_rng([seed, 3])
    signals = [own]
    for number in range(_MOST_FITS):
        order = np.arange(len(own)) if number == 0 else generator.permutation(len(own))
        refit_seed = int(generator.integers(2**31))
        signals.extend(runner.train([order], [refit_seed]).values())
        if _is_like_refits(np.array(signals), members):
            return []
    return [_UNLIKE]


def stranger_notes(signals: np.ndarray, counts: np.ndarray, members: Labelled) -> list[Note]:
    """Return a caveat if the first model does not treat these records as its own.

    `signals` is models × records × signals, and `counts` is models × records. A model of all the
    records lies amid the refits, and fits each record as those do that have it once. A model of
    other records does neither, which shows even where a few fits are too random to tell.
    """
    signals = members.bounded(signals)
    refits = signals[1:]
    spreads = refits.std(axis=0)
    gaps = (signals - refits.mean(axis=0)) / np.where(spreads > 0, spreads, np.inf)
    remoteness = np.log(np.square(gaps).mean(axis=(1, 2)) + np.finfo(float).tiny)

    losses = losses_of_signals(signals, counts, members)
    excess = (losses - losses[1:].mean(axis=0)).mean(axis=1)
    has_once = counts[1:] == 1
    excess[0] = np.mean(losses[0] - (losses[1:] * has_once).sum(0) / has_once.sum(0).clip(min=1))

    strangeness = _in_refits_units(remoteness) + _in_refits_units(excess)
    if strangeness[0] > np.quantile(strangeness[1:], _RARELY):
        return [_NOT_ITS_RECORDS]
    return []


def _in_refits_units(values: np.ndarray) -> np.ndarray:
    return np.asarray((values - values[1:].mean()) / (values[1:].std() or 1))


def losses_of_signals(signals: np.ndarray, counts: np.ndarray, members: Labelled) -> np.ndarray:
    """Return models × records: how badly each model fits each record."""
    if members.watches_residuals:
        return np.square(signals).mean(axis=2)
    if members.has_margins and not isinstance(members, UserSignal):
        return np.square(expit(-signals)).mean(axis=2)  # bounded, so that no record dominates
    means = signals.mean(axis=2)
    rise = np.sum((means - means.mean(axis=0)) * counts)
    return -np.sign(rise) * means


def _is_like_refits(signals: np.ndarray, members: Labelled) -> bool:
    """Return whether the first model is about as close to another as those are to each other."""
    if not isinstance(members, UserSignal):  # its logarithm would magnify rounding error
        signals = members.bounded(signals)
    model, *refits = signals
    nearest = np.min([_gap(model, refit, members) for refit in refits], axis=0)
    between_refits = [_gap(first, second, members) for first, second in combinations(refits, 2)]
    noise = np.max([_Gap(0.0, 0.0, 0.0), *between_refits], axis=0)
    # A model that fits every record has residuals of mere rounding error.
    scale = max(model.std(), _ROUNDING * np.abs(members.reading.outputs).max())
    allowed = np.array(_TIMES_NOISE) * noise + np.array(_NEGLIGIBLE) * scale
    return bool((nearest <= allowed).all())


def _gap(first: np.ndarray, second: np.ndarray, members: Labelled) -> _Gap:
    differences = first - second
    better_fit = np.abs(second) - np.abs(first) if members.watches_residuals else differences
    return _Gap(
        root_mean_square=np.sqrt(np.mean(differences**2)),
        mean=np.abs(better_fit.mean()),
        largest=np.abs(differences).max(),
    )
