"""Estimators that scale another's law by the shift that non-members reveal."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from mia.exposure.law import Estimate, Estimator
from mia.models.labels import Labelled
from mia.models.model import Caveat


def learned_gain(
    shift: np.ndarray, inside: np.ndarray, held_out: np.ndarray
) -> tuple[float, float]:
    """How many times further than the last layer's `shift` membership really moves the signal.

    `inside` and `held_out` are the signals of members and of other records. Returns the gain,
    shrunk toward 1 where it could be chance, and the standard error that it had.
    """
    if not (predicted := shift.mean()) > 0:
        return 1.0, 0.0
    inside, outside = (side.reshape(len(side), -1).mean(1) for side in (inside, held_out))
    excess = (inside.mean() - outside.mean()) / predicted - 1
    error = np.sqrt(inside.var() / len(inside) + outside.var() / len(outside)) / predicted
    return float(1 + (excess - error**2 / excess if excess > error else 0)), float(error)


def _scaled(estimate: Estimate, gain: float, source: str, notes: Sequence[str]) -> Estimate:
    law, facts = replace(estimate.law, gain=gain), {**estimate.facts, "gain_source": source}
    return replace(estimate, law=law, facts=facts, notes=[*notes, *estimate.notes])


@dataclass(frozen=True)
class HoldoutEstimator:
    """Measures the gain on the model itself, from records that it never saw."""

    inner: Estimator
    held_out: Labelled

    def __call__(self, members: Labelled) -> Estimate:
        estimate = self.inner(members)
        inside, outside = (side.signals(estimate.law.units) for side in (members, self.held_out))
        gain, error = learned_gain(estimate.law.shift, inside, outside)
        note = Caveat(
            f"The {len(outside):,} held-out records measure the earlier layers' leak only "
            f"roughly (a gain of {gain:.1f} ± {error:.1f}), so the numbers may still be too low."
        )
        swapped = Caveat(
            "The model fits the held-out records better than these. If the two were swapped, or "
            "these are not its training records, the numbers mean nothing."
        )
        deficit = outside.mean() - inside.mean() > 3 * error * estimate.law.shift.mean() > 0
        notes = [swapped] * bool(deficit) + [note] * (error > gain / 2)
        return _scaled(estimate, gain, "held-out records", notes)


@dataclass(frozen=True)
class ShadowEstimator:
    """Measures the gain on other models of the recipe: each one's members and non-members."""

    inner: Estimator
    shadows: Iterable[tuple[Labelled, Labelled]]

    def __call__(self, members: Labelled) -> Estimate:
        gains = [HoldoutEstimator(self.inner, others)(own).law.gain for own, others in self.shadows]
        return _scaled(self.inner(members), float(np.mean(gains)), "shadow models", [])
