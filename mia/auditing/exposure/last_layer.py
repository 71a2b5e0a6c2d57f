"""The signal's law from one model's last layer.

In the notation of `mia.scores.removal`, with a the signal's gradient, leaving record j out moves
record i's signal by aᵢᵀ Hᵢⱼ sⱼ g̃ⱼ. For j = i that is the shift. The other records come and go
independently, so their moves add up to the variances

    spread_in² = Σ_{j≠i} (aᵢᵀ Hᵢⱼ uⱼ)²,    spread_out² = Σ_{j≠i} (ãᵢᵀ Hᵢⱼ uⱼ)²,

where uⱼ = √ωⱼ sⱼ g̃ⱼ is record j's pull, and ωⱼ the share of its move that redrawing half of the
pool keeps.
"""

import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import IO, Any

import numpy as np
import torch
from sklearn.utils.extmath import row_norms

from mia._arrays import read
from mia.attacks.signals import residual
from mia.auditing.exposure.fit import SOLVED, fit_notes, unfitted_share
from mia.auditing.exposure.law import SignalLaw, as_law
from mia.auditing.exposure.people import people_law, signal_direction, together
from mia.auditing.models.tasks import Labelled, SeveralLabels, Tweedie
from mia.auditing.notes import Note
from mia.scores.columns import Columns, baselines, column_names, removals
from mia.scores.dual import DualHessian, WideProblem
from mia.scores.inverse import Inverse, check_method, invert_hessian
from mia.scores.problem import Chunk, Problem, check_ridge
from mia.scores.records import check_records
from mia.scores.removal import Removal
from mia.scores.weights import unshifted

_SPOOL_BYTES = 2**24
_LEAST_DIRECTION = 1e-5  # below this, a mixture of standardised residuals is rounding error
_KRONECKER = Note("The scores use a Kronecker-factored approximation of the head's Hessian.")
_LAW = ("shift", "spread_in", "spread_out")


@dataclass(frozen=True)
class LayerScores:
    """All that a last layer shows."""

    law: SignalLaw
    people: SignalLaw | None
    columns: dict[str, np.ndarray]  # the paper's scores
    facts: dict[str, Any]
    notes: list[Note] = field(default_factory=list)


def _joined(labels: list[LayerScores]) -> LayerScores:
    """Join the scores of several labels. Those that are linear in the loss add up, as it does."""
    law = SignalLaw(*np.stack([[getattr(each.law, n) for n in _LAW] for each in labels], 2))
    people = [each.people for each in labels if each.people]
    scores = {name: [each.columns[name] for each in labels] for name in labels[0].columns}
    columns = {name: np.sum(values, 0) for name, values in scores.items()}
    columns["gradient_norm"] = np.linalg.norm(scores["gradient_norm"], axis=0)
    facts = labels[0].facts | {
        "ridge": float(np.median([each.facts["ridge"] for each in labels])),
        "ridge_known": all(each.facts["ridge_known"] for each in labels),
        "unfitted": max(each.facts["unfitted"] for each in labels),
    }
    notes = list(dict.fromkeys(note for each in labels for note in each.notes))
    return LayerScores(law, together(people) if people else None, columns, facts, notes)


def _root_share(removal: Removal) -> torch.Tensor:
    """Return √ω, for ω = (1 − h) / (2 − h).

    Drawing half of a finite pool gives the factor ½, and the rest corrects the jackknife's
    overestimate at leverage h.
    """
    newton = removal.guarded_newton
    complement = torch.where(newton > 0, removal.influence / newton, 1)  # 1 − h
    return (complement / (1 + complement)).sqrt()[:, None]


def _pulls(
    each: Iterable[Removal], columns: Columns, spool: IO[bytes]
) -> Iterator[tuple[Chunk, torch.Tensor]]:
    """Yield u. On the way, fill in the shifts and write to `spool` what the spreads will need."""
    for removal in each:
        chunk, root_share = removal.chunk, _root_share(removal)
        directions = torch.stack([removal.vectors[..., 1], removal.blocks.corrected[..., 1]], 2)
        own_moves = (directions * removal.output_change[..., None]).sum(1)  # along a and ã
        columns.put(chunk, shift=own_moves[:, 0].abs())
        np.save(spool, torch.cat([(root_share * own_moves)[:, None], directions], 1).cpu().numpy())
        yield chunk, root_share * chunk.weight[:, None] * removal.corrected_gradient


def _whitening(errors: np.ndarray) -> np.ndarray:
    """Return the outputs × directions matrix that whitens the residuals."""
    scales = np.sqrt(np.square(errors).mean(0))
    scales = np.where(scales > 0, scales, 1)
    _, sizes, directions = np.linalg.svd(errors / scales / len(errors) ** 0.5, full_matrices=False)
    kept = max(1, int((sizes > _LEAST_DIRECTION).sum()))
    return directions[:kept].T / scales[:, None] / np.maximum(sizes[:kept], _LEAST_DIRECTION)


def last_layer_law(
    problem: Problem, names: Iterable[str], inverse: Inverse, people: np.ndarray | None = None
) -> LayerScores:
    """Estimate the law of each record and of any `people`, and the paper's columns in `names`."""

    def of_people(problem: Problem, law: SignalLaw) -> SignalLaw | None:
        if people is None:
            return None
        if inverse.method == "kronecker":  # it has no blocks, so their distances add up at worst
            return as_law(np.bincount(people, law.separation()[0]), np.ones(people.max() + 1))
        return people_law(problem, inverse.hessian, people)

    records, facts = problem.records, {"ridge": inverse.ridge, "method": inverse.method}
    if problem.classes or records.outputs.shape[1] == 1:
        law, columns = _law_and_columns(problem, names, inverse)
        return LayerScores(law, of_people(problem, law), columns, facts)
    # An attacker sees all outputs, whatever their units. They share one Hessian, so any mixture of
    # them is fitted by the same mixture of weights.
    columns = baselines(problem, names)
    for _ in removals(problem, inverse, columns):
        pass
    errors = residual(*(read(a, slice(None)).numpy() for a in (records.outputs, records.targets)))
    errors = errors @ _whitening(errors)
    mixed = replace(problem, records=replace(records, outputs=0 * errors, targets=errors))
    law, _ = _law_and_columns(mixed, [], inverse._replace(untaken_step=None))
    return LayerScores(law, of_people(mixed, law), columns, facts)


def _law_and_columns(
    problem: Problem, names: Iterable[str], inverse: Inverse
) -> tuple[SignalLaw, Columns]:
    columns = baselines(problem, [*names, *_LAW])
    # What the second pass needs of each record waits on disk, not in memory.
    with tempfile.SpooledTemporaryFile(_SPOOL_BYTES) as spool:
        each = removals(problem, inverse, columns, signal_direction)
        variances = inverse.hessian.sandwich(_pulls(each, columns, spool))
        spool.seek(0)
        for chunk in problem.chunks("Attack accuracy", inverse.hessian.chunk_size):
            kept = torch.from_numpy(np.load(spool)).to(problem.device)
            inside, outside = variances(chunk, kept[:, 1:], kept[:, 0]).clamp_min(0).sqrt().T
            columns.put(chunk, spread_in=inside, spread_out=outside)
    law = SignalLaw(columns.pop("shift"), columns.pop("spread_in"), columns.pop("spread_out"))
    return law, columns


@dataclass(frozen=True)
class LastLayerEstimator:
    """Needs no training, and is blind to earlier layers. `mia.audit` explains each field."""

    device: torch.device
    ridge: float | str = "auto"
    label_smoothing: float = 0.0
    method: str = "auto"

    def __post_init__(self) -> None:
        check_ridge(self.ridge)  # before the model is run, and also if it has no last layer
        check_method(self.method)

    def problem(self, members: Labelled) -> Problem:
        """Return the fitting problem of the members' last layer."""
        layer, weights = members.layer, members.weights(self.label_smoothing)
        arrays = layer.features, members.reading.outputs, members.targets, weights
        by_class = members.class_weight
        return Problem(
            check_records(*arrays, members.loss),
            self.device,
            layer.ridge if self.ridge == "auto" else self.ridge,
            layer.intercept,
            layer.weight,
            self.label_smoothing,
            method=self.method,
            class_weight=None if by_class is None else torch.tensor(by_class, device=self.device),
        )

    def __call__(self, members: Labelled) -> LayerScores:
        if isinstance(members, SeveralLabels):
            return _joined([self(one) for one in members.each_label()])
        layer = members.layer
        if layer.dual:
            problem, inverse = self._dual(members)
        else:
            inverse = invert_hessian(problem := self.problem(members))
        scores = last_layer_law(problem, column_names(members.loss), inverse, members.people)
        unfitted = unfitted_share(problem, inverse, layer, scores.columns["influence"])
        notes = fit_notes(unfitted, layer)
        if inverse.method == "kronecker":
            notes.append(_KRONECKER)
        if isinstance(members, Tweedie):
            scores = replace(scores, columns=members.in_deviance(scores.columns))
        source = "inferred" if problem.ridge == "auto" else "the model's"
        is_known = problem.ridge != "auto"
        if self.ridge not in ("auto", 0):  # a given penalty is a claim, which the fit can confirm
            claimed, influence = replace(layer, ridge=self.ridge), scores.columns["influence"]
            is_known = unfitted_share(problem, inverse, claimed, influence) <= SOLVED
        facts: dict[str, Any] = {
            "ridge_known": is_known,
            "ridge_source": source if self.ridge == "auto" else "given",
            "unfitted": unfitted,
        }
        return replace(scores, facts=scores.facts | facts, notes=notes)

    def _dual(self, members: Labelled) -> tuple[Problem, Inverse]:
        """Return the problem and its inverse Hessian in the dual form, for many features."""
        layer = members.layer
        rows, ridge = layer.features, layer.ridge if self.ridge == "auto" else self.ridge
        if not ridge:
            raise ValueError("With more features than records, ridge must be above 0.")
        lengths = replace(layer, features=row_norms(rows)[:, None])
        members = replace(members, reading=replace(members.reading, layer=lengths))
        narrow = replace(self, device=torch.device("cpu")).problem(members)
        problem = WideProblem(**vars(narrow), wide=rows)
        weights = unshifted(torch.tensor(layer.weight, dtype=torch.float64).T, problem)
        hessian = DualHessian(problem, float(ridge) * (1 + problem.one_logit))
        return problem, Inverse(hessian, float(ridge), "exact", weights, None)
