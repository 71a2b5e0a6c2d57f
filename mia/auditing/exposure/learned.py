"""Estimating the law of a model whose earlier layers learned, with whatever evidence there is."""

import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import numpy as np

from mia.auditing.exposure.constants import TUNING
from mia.auditing.exposure.contrast import Contrast, contrast, pooled
from mia.auditing.exposure.embeddings import rarest, table_laws
from mia.auditing.exposure.last_layer import LastLayerEstimator
from mia.auditing.exposure.law import EXPOSURE, Estimate, Law, Mixture, SignalLaw, stronger
from mia.auditing.exposure.network import Clues, RoughLaw
from mia.auditing.exposure.refits import DEFAULT_REFITS, Refits
from mia.auditing.models.tasks import Labelled
from mia.auditing.notes import Kind, Note, caveat, unmeasured_layers

_EVENLY_FITTED = 0.5  # the members' spread over the others', below which the order was poor
_NOTABLE_RISE = 0.05
_HELD_OUT = "held-out records"
_SWAPPED = caveat(
    Kind.INPUTS,
    "The model fits the held-out records better than these. If the two were swapped, or these are "
    "not its training records, the numbers mean nothing.",
)
_TOO_FEW = caveat(
    Kind.EARLIER_LAYERS,
    "There are too few held-out records to measure what the earlier layers leak, so the numbers "
    "may still be too low.",
    "Pass more of them, or train= for refits.",
)
_ROUGH_PEOPLE = caveat(
    Kind.EARLIER_LAYERS,
    "One network cannot show how far its earlier layers learn a person from several records, or a "
    "record from its copies, so their numbers may be too low.",
    "Pass train= and refits=8, which keep such rows together.",
)
_NO_PENALTY = Note(
    Kind.METHOD,
    "Nothing confirms the penalty, so the upper ends also allow for training without one.",
    "To narrow them, pass train=. Or train to the minimum, and pass its penalty as ridge=.",
)
_NO_ORDER = caveat(
    Kind.EARLIER_LAYERS,
    "The model fits its records so evenly that it hardly shows which are the most exposed, and one "
    "that is ranked low may be as exposed as any.",
    "To tell them apart, pass train= and refits=8.",
)


def _held_out(law: SignalLaw, members: Labelled, others: Labelled) -> Contrast:
    inside, outside = (side.signals(law.units) for side in (members, others))
    return contrast(law.shift, inside, outside, members.has_margins)


def _too_few(clues: Clues, found: Contrast) -> list[Note]:
    """Return a caveat if one standard error of the contrast would raise the top risks by much."""
    gain, distance = found.gain + found.error, found.distance + found.distance_error
    higher = replace(clues, contrast=replace(found, gain=gain, distance=distance))
    rates = (each.law().success(0.5, EXPOSURE[:1])[EXPOSURE[0]] for each in (higher, clues))
    rise = np.quantile(np.subtract(*rates), 0.99)
    return [_TOO_FEW] if rise > _NOTABLE_RISE else []


def _unseen(members: Labelled, clues: Clues) -> list[Note]:
    """Return a caveat if what came before the last layer was not measured for each record."""
    if not ((layer := members.reading.layer) and layer.learned_by):
        return []
    if not clues.contrast:
        return [unmeasured_layers(layer.learned_by, bool(clues.tables))]
    rough = (
        f"What {layer.learned_by} leaks is measured only on average, so single records may be far "
        "more exposed than these numbers say."
    )
    # The contrast was developed on networks, and not on a solver after other steps.
    return [caveat(Kind.EARLIER_LAYERS, rough)] if layer.solved else []


def _of_people(people: Law, numbers: np.ndarray, law: Law, clues: Clues) -> Law:
    """Add to each person's law what the earlier layers add to their records, as if independent."""
    added = np.bincount(numbers, (law.separation()[0] ** 2 - clues.own**2).clip(0))
    return stronger(RoughLaw(np.sqrt(people.separation()[0] ** 2 + added), TUNING), people)


@dataclass(frozen=True)
class LearnedEstimator:
    """Estimates the law from the last layer and the embedding tables. Non-members, if there are
    any, set the overall level of the risk."""

    last_layer: LastLayerEstimator
    held_out: Labelled | None = None  # the model on records that it never saw
    shadows: Iterable[tuple[Labelled, Labelled]] = ()  # other models' members and non-members
    refit: Callable[[Labelled], Refits] | None = None

    def clues(
        self, members: Labelled, last: Estimate[SignalLaw], refits: Refits | None = None
    ) -> Clues:
        """Gather all that the law follows from."""
        clues = Clues(last.law, last.columns["leverage"], *table_laws(members))
        if refits:
            inside, outside, moves = refits.raised(last.law.units)
            found = contrast(last.law.shift, inside, outside, members.has_margins)
            clues = replace(clues, contrast=found, source="refits")
            if refits.count < DEFAULT_REFITS:  # more give a law of their own
                clues = replace(clues, moves=moves, refits=refits.count)
        if self.held_out and members.reading.layer and members.reading.layer.learned_by:
            found = _held_out(last.law, members, self.held_out)
            clues = replace(clues, contrast=found, source=_HELD_OUT)
        if each := [_held_out(self.last_layer(own).law, own, rest) for own, rest in self.shadows]:
            clues = replace(clues, contrast=pooled(each), source="shadow models")
        return clues

    def __call__(self, members: Labelled) -> Estimate[Law]:
        refits = self.refit(members) if self.refit else None
        clues = self.clues(members, last := self.last_layer(members), refits)
        law, people, notes, reasons, tokens = clues.law(), last.people, list[Note](), None, None
        facts = last.facts | {"tables": [table.lookups.table for table in clues.tables]}
        is_learned = members.reading.layer and members.reading.layer.learned_by
        kind = "network alone" if is_learned else "last layer"
        if clues.tables:
            reasons, tokens = rarest(clues.tables, distances := clues.in_tables())
            reasons = np.where(distances.max(0) > clues.own, reasons, "")
            facts["estimator"] = "last layer and embeddings"
        if found := clues.contrast:
            facts, kind = facts | {"gain": found.gain, "gain_source": clues.source}, "network"
            notes += [_SWAPPED] if found.clarity < -3 and clues.source == _HELD_OUT else []
            notes += [] if refits else _too_few(clues, found)
        if people and members.people is not None and law is not last.law:
            people = _of_people(people, members.people, law, clues)
            notes += [_ROUGH_PEOPLE] if not refits or clues.moves is not None else []
        if refits:
            facts, kind = facts | {"refits": refits.count}, "network with refits"
            notes += refits.notes
        if refits and clues.moves is None:
            measured = refits.estimate()
            law = Mixture(law, measured.law, refits.count / (refits.count + TUNING.worth))
            people = people and measured.people and stronger(measured.people, people)
            facts, notes = facts | measured.facts, list(dict.fromkeys(notes + measured.notes))
        elif found and found.narrowing < _EVENLY_FITTED:
            notes.append(_NO_ORDER)
        seconds = 2 * refits.seconds if refits else None
        columns = last.columns | ({} if law is last.law else {"separation": law.separation()[0]})
        notes += last.notes + clues.notes + ([] if refits else _unseen(members, clues))
        estimate = Estimate(law, columns, facts, notes, people, kind, reasons, tokens, seconds)
        if is_learned or facts["ridge_known"]:
            return estimate
        with warnings.catch_warnings():  # a leverage of 1 shows as an upper end of 1
            warnings.filterwarnings("ignore", ".*have a leverage of 1")
            worst = replace(self.last_layer, ridge=0.0)(members)
        return replace(estimate, notes=[*notes, _NO_PENALTY], worst=worst)
