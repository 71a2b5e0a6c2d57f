"""An audit from the signals of shadow models that a user has already trained."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri
from scipy.stats import rankdata

from mia._arrays import as_array, check_one_order
from mia._wording import counted
from mia.attacks import lira, success_rate
from mia.attacks.signals import check_ensemble
from mia.auditing.exposure.constants import GIVEN_SHADOWS
from mia.auditing.exposure.full_size import LEAST_TO_PASS, unit_accuracy
from mia.auditing.exposure.intervals import MeasuredLaw, widened
from mia.auditing.exposure.law import Estimate, Interval, Rates
from mia.auditing.exposure.refits import shows_no_shift
from mia.auditing.models.data import per_record
from mia.auditing.models.labels import label
from mia.auditing.models.model import Objective, Reading
from mia.auditing.notes import Kind, Note, caveat
from mia.auditing.results.assembly import assemble
from mia.auditing.results.privacy import under_claim
from mia.auditing.results.provenance import fingerprint

_LEAST_SIDE = 2  # models with a record, and without it
_RECIPE = Note(Kind.RECIPE, "The numbers hold for models of the shadows' recipe and size.")
_NO_SHIFT = caveat(
    Kind.INPUTS,
    "The models treat their members like all other records. Either they leak too little to "
    "measure, or signals and members are not in the same order.",
)
_TRANSPOSED = caveat(
    Kind.INPUTS,
    "The signals differ more between rows than between columns, as if each row were a record.",
    "Each row must be a model: transpose both arrays.",
)


def _side(signals: np.ndarray, side: np.ndarray) -> np.ndarray:
    """Return models × records × 1: each record's signals in the models of `side`, and then NaN."""
    counts = side.sum(0)
    if np.ptp(counts):  # each pair of counts takes a simulation, so they are rounded down to few
        counts = (2 ** (np.floor(4 * np.log2(counts)) / 4)).astype(int)
    own = np.take_along_axis(signals, np.argsort(~side, 0, kind="stable")[: counts.max()], 0)
    return np.where(np.arange(len(own))[:, None] < counts, own, np.nan)[..., None]


def _doubts(signals: np.ndarray, members: np.ndarray) -> list[Note]:
    """Return caveats on arrays that would make every record look safe."""
    models, records = signals.shape
    if models > records and records * signals.mean(1).var() > 3 * models * signals.mean(0).var():
        return [_TRANSPOSED]
    # By chance alone, each record's z has mean 0 and variance 1.
    sides, spread = members - members.mean(0), np.where(signals.std(0), signals.std(0), np.inf)
    z = (sides * signals).sum(0) / spread / np.linalg.norm(sides, axis=0)
    return [_NO_SHIFT] if shows_no_shift(z, signals.mean(0)) else []


def _law(
    forms: list[np.ndarray], members: np.ndarray, units: np.ndarray, guess: float
) -> MeasuredLaw:
    """Measure each unit that has enough models on both sides, on the best form of the signals."""
    rows = np.minimum(members.sum(0), (~members).sum(0)) >= _LEAST_SIDE
    tried, numbers = np.unique(units[rows], return_inverse=True)
    found, each = np.tile([[guess], [0.5], [1]], units.max() + 1), []
    for form in forms:
        sides = [_side(form[:, rows], side[:, rows]) for side in (~members, members)]
        each.append(unit_accuracy(sides, numbers, np.full(len(tried), guess), signed=False))
    found[:, tried] = np.max(each, 0)
    return MeasuredLaw(found[0], widened(Interval(*found[1:]), GIVEN_SHADOWS))


def audit_signals(
    signals: Any,
    members: Any,
    ids: Any,
    person: Any,
    groups: Any,
    rates: Rates,
    facts: dict[str, Any],
) -> tuple[pd.DataFrame, dict[str, Any]]:
    """Return an audit's table and ``info``. `Audit.from_signals` explains the arguments."""
    check_one_order(ids=ids, person=person)
    signals, members = check_ensemble("signals", as_array(signals).astype(float), as_array(members))
    (models, count), inside = signals.shape, members.sum(0)
    if not (tried := np.minimum(inside, models - inside) >= _LEAST_SIDE).any():
        raise ValueError("Each record must be in two models or more, and out of two. Train more.")
    name = counted(models, "shadow model")
    reading = Reading(name, signals[:1].T, None, objective=Objective("signal"))
    reading.ids = None if ids is None else pd.Index(per_record("ids", ids, count), name="id")
    person = np.array(person, object) if isinstance(person, list) else person  # keeps a NaN one
    records = label(reading).of_people(person)
    firsts = np.unique(records.units, return_index=True)[1]
    if (members != members[:, firsts[records.units]]).any():
        raise ValueError(
            "Some models have only part of a person's records, so they cannot show what leaks "
            "about people. Leave out person, or train on whole people."
        )
    notes, own = [_RECIPE, *_doubts(signals[:, tried], members[:, tried])], members[:, tried]
    if untried := count - tried.sum():
        unknown = (
            f"The risk of {counted(untried, 'record')} is not known, and is given as the mean."
        )
        notes.append(caveat(Kind.INPUTS, unknown, "Each must be in two models, and out of two."))
    # LiRA's Gaussians fit a loss or a probability badly, and the normal scores of their ranks well.
    forms = [signals, ndtri(rankdata(signals, axis=0) / (models + 1))]
    guess = max(0.5, *(success_rate(lira(form[:, tried], own), own).mean() for form in forms))
    law = _law(forms, members, np.arange(count), guess)
    people = None if person is None else _law(forms, members, records.units, guess)
    known = {"estimator": "shadows", "shadows": models}
    estimate = Estimate(law, {}, known, notes, people)
    more = f"More models may decide it. A pass needs at least {LEAST_TO_PASS}, and often hundreds."
    digest = fingerprint([signals, members], records) | {"fingerprint_of": "signals and members"}
    facts = digest | facts | {"can_pass": models >= LEAST_TO_PASS, "to_decide": more}
    groups = None if groups is None else per_record("groups", groups, count)
    table, info = assemble(records, estimate, rates, facts, groups, person)
    return under_claim(table, info, rates, np.bincount(records.units)[records.units], True)
