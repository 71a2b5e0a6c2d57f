"""Estimating the law of a model whose earlier layers learned, with whatever evidence there is."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from mia.exposure.contrast import Contrast, contrast, pooled
from mia.exposure.embeddings import rarest, table_laws
from mia.exposure.last_layer import LastLayerEstimator
from mia.exposure.law import EXPOSURE, Estimate, Law, Mixture, SignalLaw, stronger
from mia.exposure.network import TUNING, Clues, RoughLaw
from mia.exposure.refits import DEFAULT_REFITS, Refits
from mia.models.labels import Labelled
from mia.models.model import Caveat

_EVENLY_FITTED = 0.5  # the members' spread over the others', below which the order was poor
_NOTABLE_RISE = 0.05
_SWAPPED = (
    "The model fits the held-out records better than these. If the two were swapped, or these are "
    "not its training records, the numbers mean nothing."
)
_TOO_FEW = (
    "There are too few held-out records to measure what the earlier layers leak, so the numbers "
    "may still be too low. Pass more of them, or train= for refits."
)
_ROUGH_PEOPLE = (
    "One network cannot show how far its earlier layers learn a person from several records, so "
    "the numbers for people may be too low. Pass train= and refits=8, which split by person."
)


def _held_out(law: SignalLaw, members: Labelled, others: Labelled) -> Contrast:
    inside, outside = (side.signals(law.units) for side in (members, others))
    return contrast(law.shift, inside, outside, members.loss_task != "regression")


def _too_few(clues: Clues, found: Contrast) -> list[str]:
    """A caveat if a contrast one standard error higher would raise the top records by much."""
    gain, distance = found.gain + found.error, found.distance + found.distance_error
    higher = replace(clues, contrast=replace(found, gain=gain, distance=distance))
    rates = (each.law().success(0.5, EXPOSURE[:1])[EXPOSURE[0]] for each in (higher, clues))
    rise = np.quantile(np.subtract(*rates), 0.99)
    return [Caveat(_TOO_FEW)] if rise > _NOTABLE_RISE else []


@dataclass(frozen=True)
class LearnedEstimator:
    """The last layer and the embedding tables, at the level that non-members reveal."""

    last_layer: LastLayerEstimator
    held_out: Labelled | None = None  # the model on records that it never saw
    shadows: Iterable[tuple[Labelled, Labelled]] = ()  # other models' members and non-members
    refits: Refits | None = None

    def clues(self, members: Labelled, last: Estimate[SignalLaw]) -> tuple[Clues, str | None]:
        """What the law follows from, and the source of its level."""
        clues = Clues(last.law, last.columns["leverage"], table_laws(members))
        found, source = None, None
        if refits := self.refits:
            inside, outside, moves = refits.raised(last.law.units)
            found = contrast(last.law.shift, inside, outside, members.task != "regression")
            source = "refits"
            if refits.count < DEFAULT_REFITS:  # more give a law of their own
                clues = replace(clues, moves=moves, refits=refits.count)
        if self.held_out and members.reading.layer and members.reading.layer.learned_by:
            found, source = _held_out(last.law, members, self.held_out), "held-out records"
        if each := [_held_out(self.last_layer(own).law, own, rest) for own, rest in self.shadows]:
            found, source = pooled(each), "shadow models"
        return replace(clues, contrast=found), source

    def __call__(self, members: Labelled) -> Estimate[Law]:
        last = self.last_layer(members)
        clues, source = self.clues(members, last)
        law, notes, columns, tokens = clues.law(), list[str](), dict(last.columns), None
        facts = last.facts | {"tables": [table.lookups.table for table in clues.tables]}
        if clues.tables:
            distances = clues.in_tables()
            reasons, tokens = rarest(clues.tables, distances)
            columns["reason"] = np.where(distances.max(0) > clues.own, reasons, "")
            facts["estimator"] = "last layer and embeddings"
        if found := clues.contrast:
            facts |= {"gain": found.gain, "gain_source": source}
            notes += [Caveat(_SWAPPED)] * (found.clarity < -3 and source == "held-out records")
            notes += [] if self.refits else _too_few(clues, found)
        if (people := last.people) and members.people is not None and law is not last.law:
            # What the earlier layers add to each record is taken as independent of the others'.
            added = np.bincount(members.people, (law.separation()[0] ** 2 - clues.own**2).clip(0))
            rough = RoughLaw(np.sqrt(people.separation()[0] ** 2 + added), TUNING)
            people = stronger(rough, people)
            if not self.refits or clues.moves is not None:
                notes.append(Caveat(_ROUGH_PEOPLE))
        if refits := self.refits:
            facts, notes = facts | {"refits": refits.count}, notes + refits.notes
        if refits and clues.moves is None:
            measured = refits.estimate()
            law = Mixture(law, measured.law, refits.count / (refits.count + TUNING.worth))
            people = people and measured.people and stronger(measured.people, people)
            facts, notes = facts | measured.facts, list(dict.fromkeys(notes + measured.notes))
        elif found and found.narrowing < _EVENLY_FITTED:
            notes.append(
                Caveat(
                    "The model fits its records so evenly that it hardly shows which are the most "
                    "exposed, and one that is ranked low may be as exposed as any. To tell them "
                    "apart, pass train= and refits=8."
                )
            )
        if law is not last.law:
            columns["separation"] = law.separation()[0]
        return Estimate(
            law, columns, facts, notes + last.notes + members.reading.assumed, tokens, people
        )
