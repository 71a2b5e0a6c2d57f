"""A better order for the cost of one training: two models, on complementary halves of the records.

Each record then has a loss under a model that never saw it. That is close to the reference model
of RARE, which the chapter on ranking a network's records cites.
"""

from dataclasses import replace
from itertools import islice

import numpy as np
import pandas as pd

from mia.scores.order import normal_scores
from mia_audit.evidence.estimate import Estimate, only_order
from mia_audit.evidence.measured import CLEAR_MEAN_SHIFT, NO_SHIFT
from mia_audit.evidence.ranked import fishers_sum
from mia_audit.evidence.reasons import RefitReasons
from mia_audit.models.strata import alone
from mia_audit.models.tasks import Labelled
from mia_audit.refits.fidelity import losses_of_signals
from mia_audit.refits.runner import RefitError, Runner, check_different
from mia_audit.refits.samples import halves, refit_classes

_FAR_OUT = 4  # standard deviations of all records' gains


def unseen_scores(losses: np.ndarray, is_in: np.ndarray) -> np.ndarray:
    """Return the mean normal score of each record's loss in the models that lack it.

    Both are models × records. A record that no model lacks gets 0.
    """
    totals = np.zeros(losses.shape[1])
    for of_model, is_out in zip(losses, ~is_in, strict=True):
        totals[is_out] += normal_scores(of_model[is_out])
    return totals / np.sum(~is_in, axis=0).clip(min=1)


def with_unseen(order: np.ndarray, unseen: np.ndarray) -> np.ndarray:
    """Add the `unseen` scores to the normal scores of an `order`.

    Their weight is the share of their variance that the order explains. The rest is mostly the
    noise of single models, which would blur an order that knows more than the loss.
    """
    if np.ptp(order) == 0 or np.ptp(unseen) == 0:  # one of them says nothing
        return normal_scores(order) + unseen
    known = normal_scores(order)
    weight = max(np.corrcoef(known, unseen)[0, 1], 0) ** 2
    return known + weight * unseen


def _risks(first: pd.DataFrame, unseen: np.ndarray, is_alone: np.ndarray) -> pd.DataFrame:
    """Return the new order. A model that knows a class of one must have had that one."""
    scores = with_unseen(first["separation"].to_numpy(), unseen)
    scores[is_alone] = scores.max() + 1
    return only_order(np.exp(scores))  # positive, as every separation is


def _gains(values: np.ndarray, is_in: np.ndarray) -> np.ndarray:
    """Return how far training on each record lowers its value, in the first two models."""
    return np.asarray((values[1] - values[0]) * np.subtract(is_in[0], is_in[1], dtype=float))


def _shows_a_shift(losses: np.ndarray, is_in: np.ndarray) -> bool:
    """Return whether the models fit their own half clearly better than the other."""
    gains = _gains(normal_scores(losses.ravel()).reshape(losses.shape), is_in)
    return bool(gains.mean() * np.sqrt(len(gains)) > CLEAR_MEAN_SHIFT * gains.std())


def _far_out_first(unseen: np.ndarray, gains: np.ndarray) -> np.ndarray:
    """Lift the records that gain far more than others from training, however easy they are."""
    is_far_out = gains - gains.mean() > _FAR_OUT * gains.std()
    return unseen + is_far_out * (np.ptp(unseen) + 1)


def ranked_by_halves(
    runner: Runner, members: Labelled, first: Estimate, count: int, seed: int
) -> Estimate:
    """Train `count` models on halves of the units, and add what they show to the `first` order."""
    classes = refit_classes(members)
    has_unit = np.array(list(islice(halves(classes, seed), count)))
    is_in = has_unit[:, members.units]
    seeds = np.random.default_rng([seed, 5]).integers(2**31, size=count).tolist()
    trained = runner.train([np.flatnonzero(each) for each in is_in], seeds)
    if len(trained) < count:
        raise RefitError(runner.failures())
    signals = np.array(list(trained.values()))
    check_different(list(signals))

    losses = losses_of_signals(members.bounded(signals), is_in, members)
    unseen = unseen_scores(losses, is_in)
    if not first.has_order:  # nothing else would show those
        unseen = _far_out_first(unseen, _gains(losses, is_in))
    joined = None
    if first.joined is not None:
        of_units = normal_scores(fishers_sum(unseen, members.units))
        joined = _risks(first.joined, of_units, alone(classes))

    by_halves = f"{count} refits on halves of the records"
    reasons = RefitReasons(members)
    basis = replace(
        first.basis,
        estimator="halves",
        ranked_by=f"{first.basis.ranked_by}, and by {by_halves}" if first.has_order else by_halves,
        refits=count,
        named_columns=reasons.named_columns,
    )
    estimate = replace(
        first,
        basis=basis,
        records=_risks(first.records, unseen, alone(classes)[members.units]),
        joined=joined,
        notes=first.notes if _shows_a_shift(losses, is_in) else [NO_SHIFT, *first.notes],
        columns=first.columns | reasons.columns(),
    )
    return reasons.added_to(estimate, signals, has_unit)
