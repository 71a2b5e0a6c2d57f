"""The signal's law of a trained network: its last layer and its tables order the records, and a
contrast with non-members sets the level. The chapter on embeddings explains each step."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np
from scipy.optimize import brentq
from scipy.special import ndtr
from scipy.stats import rankdata

from mia.auditing.exposure.constants import TUNING, Tuning
from mia.auditing.exposure.contrast import Contrast
from mia.auditing.exposure.embeddings import TableLaw
from mia.auditing.exposure.law import EXPOSURE, Law, Mixture, SignalLaw, as_law
from mia.auditing.notes import Note

_GRID = np.r_[0, np.geomspace(1e-3, 100, 400)]  # distances at which the rates are tabulated
_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(3)
_HIGHEST_LEVEL = 0.995


@cache
def _rates(narrowing: float, doubt: float, fpr: float, name: str) -> np.ndarray:
    """Return a rate at each distance of the grid, averaged over a log-normal error in it."""
    distances = np.outer(_GRID, np.exp(doubt * _NODES - doubt**2 / 2)).ravel()
    law = as_law(distances, 1 / (1 + narrowing * distances))
    return np.asarray(law.success(fpr, [name])[name].reshape(-1, 3) @ _WEIGHTS / _WEIGHTS.sum())


@dataclass(frozen=True)
class RoughLaw:
    """A law of which only a likely distance is known."""

    distance: np.ndarray
    tuning: Tuning

    def separation(self) -> tuple[np.ndarray, np.ndarray]:
        return self.distance, 1 / (1 + self.tuning.narrowing * self.distance)

    def success(self, fpr: float, names: Iterable[str] = EXPOSURE) -> dict[str, np.ndarray]:
        shape = self.tuning.narrowing, self.tuning.doubt
        return {name: np.interp(self.distance, _GRID, _rates(*shape, fpr, name)) for name in names}

    def at_level(self, level: float) -> "RoughLaw":
        """Return a copy whose distances are scaled so that the mean accuracy is `level`."""
        typical = np.quantile(self.distance, (np.arange(1000) + 0.5) / 1000)

        def excess(log_scale: float) -> float:
            rates = replace(self, distance=typical * np.exp(log_scale)).success(0.5, EXPOSURE[:1])
            return float(rates[EXPOSURE[0]].mean() - np.clip(level, 0.5 + 1e-9, _HIGHEST_LEVEL))

        return replace(self, distance=self.distance * np.exp(brentq(excess, -40, 10)))


def _relative(values: np.ndarray) -> np.ndarray:
    return values / values.mean() if values.any() else np.ones_like(values)


@dataclass(frozen=True)
class Clues:
    """All that is known of a network's leak."""

    last_layer: SignalLaw
    leverage: np.ndarray
    tables: list[TableLaw]
    notes: list[Note]  # on the tables
    contrast: Contrast | None = None
    source: str | None = None  # of the non-members in the contrast
    moves: np.ndarray | None = None  # each record's shift in a few refits
    refits: int = 0

    @cached_property
    def own(self) -> np.ndarray:
        """The last layer's distances."""
        return self.last_layer.separation()[0]

    def in_tables(self, tuning: Tuning = TUNING) -> np.ndarray:
        """Return distances as tables × records, with a mean no larger than the contrast's."""
        each = [tuning.tables * table.distance(tuning.noise) for table in self.tables]
        distances = np.reshape(each, (-1, len(self.own)))
        if not (self.contrast and distances.any()):
            return distances
        room = self.own.mean() * np.sqrt(self.contrast.gain - 1 + 2 * self.contrast.error)
        room += self.contrast.distance
        return np.asarray(distances * min(1, room / np.linalg.norm(distances, axis=0).mean()))

    def law(self, tuning: Tuning = TUNING) -> Law:
        """Return each record's law.

        The last layer's distance and the tables' add in quadrature. A contrast then sets the mean
        accuracy to Φ(d / 2), with d = by_gain × mean(own) × √gain + by_thresholds ×
        contrast.distance.
        """
        tables = np.linalg.norm(self.in_tables(tuning), axis=0)
        seen: Law = self.last_layer
        if tables.any():
            joined = np.hypot(self.own, tables)
            share = np.divide(tables, joined, np.zeros_like(joined), where=joined > 0) ** 2
            seen = Mixture(seen, RoughLaw(joined, tuning), share)
        if not (contrast := self.contrast):
            return seen
        # Where training drew the members' signals together, a residual says less than leverage.
        kept = contrast.narrowing**2
        mixed = kept * _relative(self.own) + (1 - kept) * _relative(self.leverage)
        scores = _relative(np.hypot(self.own.mean() * mixed, tables))
        if self.moves is not None:
            scores = _relative(tuning.worth * scores + self.refits * _relative(self.moves.clip(0)))
        places = (rankdata(scores) - 0.5) / len(scores) * len(contrast.profile) - 0.5
        matched = np.interp(places, np.arange(len(contrast.profile)), contrast.profile)
        trust = 1 - tuning.clarity**2 / (tuning.clarity**2 + max(contrast.clarity, 0) ** 2)
        profile = tuning.shared + (1 - trust) * scores + trust * matched
        mean = tuning.by_gain * self.own.mean() * np.sqrt(contrast.gain)
        level = ndtr((mean + tuning.by_thresholds * contrast.distance) / 2)
        unseen = 1 - (kept**2 / contrast.gain) ** tuning.fading
        return Mixture(seen, RoughLaw(profile, tuning).at_level(level), unseen)
