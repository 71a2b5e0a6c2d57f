"""The signal's law of any model, from a few more models of its recipe.

Seven refits in eight train on half of the records, and give each record's law at that size. The
eighth lacks only an eighth of them. Beside the user's own model it shows how much of the shift is
left near the full size: all of it for a forest, and about half for a linear model.
"""

from dataclasses import dataclass
from functools import partial
from itertools import product

import numpy as np

from mia.auditing.exposure.law import Estimate, SignalLaw, as_law
from mia.auditing.exposure.refitter import RefitError, Refitter
from mia.auditing.exposure.shrinkage import Shrunk, shrunk
from mia.auditing.exposure.splits import all_but, alone, halves, strata
from mia.auditing.models.tasks import Labelled
from mia.auditing.notes import Kind, Note, caveat

DEFAULT_REFITS = 8  # and the fewest that give a law by themselves
LEAST_RECORDS = 20
_PARTS = 8
_CORRELATION_FREEDOM = 6  # the prior's, for how alike a person's signals move
_TRENDS = (0.3, 1.2)  # what is believed of the shift at full size, over that at half
NO_SHIFT = caveat(
    Kind.REFITS,
    "The refits treat their own records like all others, so they show no leak. Either the model "
    "leaks too little to measure, or the refits were not trained only on the rows given to them.",
)


def _trend(laws: Shrunk, own: np.ndarray, large: np.ndarray, members: np.ndarray) -> float:
    """Return the ratio of the shift at full size to that at half size, plus one standard error."""
    weights = np.clip(laws.shift / laws.error, -3, 3) / laws.error
    at_half, at_full = (
        (weights * shift).sum(-1)[~members]
        for shift in (np.broadcast_to(laws.measured, large.shape), own - large)
    )
    if not (total := at_half.sum()) > 0:
        return 1.0
    ratio = at_full.sum() / total
    # A few records can agree by chance, so the error is no less than it would be at a ratio of 1.
    ratio += max(np.linalg.norm(at_full - each * at_half) for each in (ratio, 1)) / total
    return float(np.clip(max(ratio, 0) ** (1 / np.log2(2 - 2 / _PARTS)), *_TRENDS))


def _ties(signals: np.ndarray, members: np.ndarray) -> np.ndarray:
    """Return how often a model with the record and one without it give the same signals."""
    tied = sum(
        members[i] & ~members[j] & np.isclose(signals[i], signals[j], 1e-12, 0).all(1)
        for i, j in product(range(min(len(members), 16)), repeat=2)
    )
    return np.asarray(tied / np.maximum(members[:16].sum(0) * (~members[:16]).sum(0), 1))


def shows_no_shift(z: np.ndarray, middle: np.ndarray) -> bool:
    """Return whether the records' shifts `z`, in standard errors, could all be chance.

    Training either raises a signal, or moves it from its typical value `middle` toward 0.
    """
    # By chance alone, a mean of z has a standard error of about 1 / √records.
    drift = max(np.abs((z * sign).mean(0)).max() for sign in (1, np.sign(middle)))
    return bool(drift * np.sqrt(len(z)) < 3 and np.abs(z).max() < 5)


def lone_notes(tried: np.ndarray) -> list[Note]:
    """Return a note on the records that are not `tried`, if there are any."""
    certain = (
        f"{(~tried).sum()} records are alone in their class. A model that knows such a class "
        "must have been trained on that record, so an attacker would be certain of each."
    )
    return [] if tried.all() else [Note(Kind.REFITS, certain)]


@dataclass(frozen=True)
class Refits:
    """Trained refits, watched on the records that are `tried`: those that some of them lack."""

    signals: np.ndarray  # models × records × signals
    masks: np.ndarray  # models × records
    half: np.ndarray  # which models had half of the records
    own: np.ndarray  # the user's model's signals
    tried: np.ndarray
    is_residual: bool
    notes: list[Note]
    people: np.ndarray | None
    seconds: float  # that each took

    @property
    def count(self) -> int:
        """Of those that did not fail."""
        return len(self.signals)

    def raised(self, units: np.ndarray | None) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return each record's signal in a refit with it and in one without, and its mean rise."""
        signals, masks = self.signals[self.half], self.masks[self.half]
        if self.is_residual:
            raised = -np.linalg.norm(signals if units is None else signals @ units, axis=2)
        else:
            raised = signals.mean(2)
        rise = raised.mean(0, where=masks) - raised.mean(0, where=~masks)
        moves, each = np.full(len(self.tried), rise.max()), np.arange(len(rise))
        moves[self.tried] = rise
        return raised[masks.argmax(0), each], raised[masks.argmin(0), each], moves

    def estimate(self) -> Estimate[SignalLaw]:
        """Estimate the law from the refits alone."""
        signals, masks, half = self.signals, self.masks, self.half
        each = [shrunk(s.T, masks[half], self.is_residual) for s in signals[half].T]
        laws = Shrunk(
            *(np.stack(v, 1) for v in zip(*(vars(e).values() for e in each), strict=True))
        )
        trend = _trend(laws, self.own, signals[~half], masks[~half])
        law = _at_full_size(laws, trend, _ties(signals[half], masks[half]), self.tried)
        doubts = [NO_SHIFT] if shows_no_shift(laws.measured / laws.error, laws.middle) else []
        notes = self.notes + doubts + lone_notes(self.tried)
        facts = {"estimator": "refits", "refits": self.count, "trend": trend}
        people = None if self.people is None else self._of_people(self.people, laws, law)
        columns, seconds = {"separation": law.separation()[0]}, 2 * self.seconds
        return Estimate(law, columns, facts, notes, people, "refits", refit_seconds=seconds)

    def _of_people(self, people: np.ndarray, laws: Shrunk, law: SignalLaw) -> SignalLaw:
        """Return each person's law, for an attacker who adds up the person's signals.

        Each signal has the weight of its distance d. The sum then has the shift Σd², and

            variance = independent + correlation × (fully_correlated − independent),

        with independent = Σd² and fully_correlated = (Σd)². The correlation is measured between
        the person's signals in the refits, and shrunk toward that of all people.
        """
        signals, masks = self.signals[self.half], self.masks[self.half, :, None]
        means = np.where(masks, *(signals.mean(0, where=side) for side in (masks, ~masks)))
        spreads = np.sqrt(np.where(masks, laws.variance_in, laws.variance_out))
        noise = np.zeros((len(signals), len(people)))
        noise[:, self.tried] = (np.sign(laws.shift) * (signals - means) / spreads).sum(2)
        distance, ratio = law.separation()
        summed = partial(np.bincount, people)
        independent, fully_correlated = summed(distance**2), summed(distance) ** 2
        # Σ over pairs of rows of d d' times their covariance, and what that would be at most.
        pairs = sum(summed(distance * e) ** 2 - summed((distance * e) ** 2) for e in noise)
        sizes = distance * np.linalg.norm(noise, axis=0)
        largest = summed(sizes) ** 2 - summed(sizes**2)
        own = np.divide(pairs, largest, 0 * largest, where=largest > 1e-9 * summed(sizes**2))
        common, freedom = own.sum() / max(np.count_nonzero(own), 1), len(signals) - 2
        correlation = freedom * own + _CORRELATION_FREEDOM * common
        correlation = (correlation / (freedom + _CORRELATION_FREEDOM)).clip(0, 1)
        variance = independent + correlation * (fully_correlated - independent)
        joint = np.divide(independent, np.sqrt(variance), 0 * variance, where=independent > 0)
        np.maximum.at(joint, people, distance)
        weights = distance**2 + 1e-12
        ties = np.ones(len(joint))
        np.minimum.at(ties, people, 0 if law.ties is None else law.ties)
        return as_law(joint, summed(weights * ratio) / summed(weights), ties)


def check_enough(count: int, members: Labelled) -> None:
    """Refuse to refit on so few records, or people, that the refits would tell nothing."""
    if count < LEAST_RECORDS:
        units = "records" if members.people is None else "people or distinct records"
        raise RefitError(
            f"Refits need {LEAST_RECORDS} {units} that share their class with another, and "
            f"there are {count}. Take every record of so small a model as exposed."
        )


def refit(refitter: Refitter, members: Labelled, own: np.ndarray, count: int, seed: int) -> Refits:
    """Train `count` refits, and watch them beside the user's `own` records × signals."""
    labels, generator = strata(members), np.random.default_rng(seed)
    check_enough((shared := ~alone(labels)).sum(), members)
    large = all_but(labels, _PARTS, generator)[: count // _PARTS]
    masks = np.r_[halves(labels, count - len(large), generator), large][:, members.units]
    tried = shared[members.units]
    signals, done, notes, seconds = refitter.train(masks, generator, "refits")
    half = (np.arange(count) < count - len(large))[done]
    signals = members.bounded(np.r_[signals, own[None]])[:, tried]
    if (signals[:-1] == signals[0]).all():
        raise RefitError(
            "All refits gave the very same signals, so they measure nothing. Each must be "
            "trained afresh, on its own rows only: pass such a function as train=."
        )
    watched = signals[:-1], masks[done][:, tried], half, signals[-1]
    return Refits(*watched, tried, members.watches_residuals, notes, members.people, seconds)


def _at_full_size(laws: Shrunk, trend: float, ties: np.ndarray, tried: np.ndarray) -> SignalLaw:
    """Extrapolate the law from models of half the records to the user's model.

    The shift and the wider of the two variances are multiplied by `trend`. The narrower spread is
    the wider one times (narrow / wide)^(min(trend, 1)² / 2), where the exponent is empirical.
    A record that is not `tried` gets a shift of 1 and no spread, and so is certain.
    """

    def filled(values: np.ndarray, otherwise: float) -> np.ndarray:
        whole = np.full((len(tried), *values.shape[1:]), otherwise)
        whole[tried] = values
        return whole

    # An attack gains as much from a wider member's law as from a narrower one.
    narrow, wide = np.sort([laws.variance_in, laws.variance_out], 0) * trend
    ratio = np.sqrt(narrow / wide) ** min(trend, 1) ** 2
    shift, spread = filled(np.abs(laws.shift) * trend, 1.0), filled(np.sqrt(wide), 0.0)
    return SignalLaw(
        shift, spread * filled(ratio, 1.0), spread, from_one_model=False, ties=filled(ties, 0.0)
    )
