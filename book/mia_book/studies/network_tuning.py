"""Fitting the empirical constants of a network's audit."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from mia.auditing.exposure.constants import TUNING, Tuning
from mia.auditing.exposure.learned import LearnedEstimator
from mia.auditing.exposure.network import Clues
from scipy.optimize import least_squares

from mia.attacks.metrics import band_weights
from mia.auditing.exposure.last_layer import LastLayerEstimator
from mia.auditing.exposure.law import EXPOSURE, Law, SignalLaw
from mia.auditing.models.data import Data
from mia.auditing.models.labels import label
from mia.auditing.models.pytorch import TorchModel
from mia.auditing.models.tasks import Labelled
from mia.benchmark.prediction import PRINTED_FPR, band_rows
from mia.scores.hessian import feature_gram
from mia.scores.ridge import infer_ridges
from mia.scores.weights import head_weights
from mia_book.studies.network_cases import Case

# These two mostly change the order, which errors in bands hardly see.
NOT_FITTED = ("noise", "worth")
_START = {"by_thresholds": 0.5, "by_gain": 0.5, "shared": 0.5, "clarity": 5, "fading": 0.5}
_START |= {"narrowing": 0.5, "doubt": 0.5, "tables": 2}
_MULTIPLES = (1, 2, 4.5, 10, 20)
# What an error counts for, beside one in a band's accuracy.
RECORD_WEIGHT, RATE_WEIGHT, SETTING_WEIGHT = 0.5, 0.2, 1.6


@dataclass(frozen=True)
class _Remembered(SignalLaw):
    """A last layer's law whose rates no constant changes, so that they are computed once."""

    rates: Any = None

    def success(self, fpr: float, names: Any = EXPOSURE) -> dict[str, np.ndarray]:
        if fpr != PRINTED_FPR:
            return super().success(fpr, names)
        return {name: self.rates[name] for name in names}


def read(
    case: Case, number: int, batch: int = 256
) -> tuple[LastLayerEstimator, Labelled, Labelled]:
    """A target on its members and on the others, as an audit reads it."""
    model, mask = TorchModel(case.target(number)[0], batch_size=batch), case.members(number)
    members, others = (
        label(model.read(Data(case.inputs[side], case.targets[side])), case.task)
        for side in (mask, ~mask)
    )
    return LastLayerEstimator(torch.device("cpu"), label_smoothing=case.smoothing), members, others


def audited(case: Case, number: int) -> tuple[Clues, pd.DataFrame]:
    """A target's clues with a holdout, and its members' ground truth."""
    estimator, members, others = read(case, number)
    clues = LearnedEstimator(estimator, others).clues(members, last := estimator(members))
    law = _Remembered(**vars(last.law), rates=last.law.success(PRINTED_FPR))
    return replace(clues, last_layer=law), case.truth[case.members(number)]


def _errors(law: Law, truth: pd.DataFrame) -> np.ndarray:
    accuracy, power = law.success(PRINTED_FPR).values()
    bands, errors = np.array(list(band_weights(accuracy).values())), accuracy - truth["asr"]
    missed = bands @ (power - truth.get(f"tpr_{PRINTED_FPR:g}", power))
    typical = np.mean(errors**2) ** 0.5
    return np.hstack([bands @ errors, RECORD_WEIGHT * typical, RATE_WEIGHT * missed])


def fit(cases: Sequence[tuple[Case, Sequence[tuple[Clues, pd.DataFrame]]]]) -> pd.DataFrame:
    """The least sum of each case's errors to the fourth power, since the aim is on the worst."""

    def errors(logs: np.ndarray) -> np.ndarray:
        tuning = replace(TUNING, **dict(zip(_START, np.exp(logs), strict=True)))
        each = np.concatenate([
            np.mean([_errors(clues.law(tuning), truth) for clues, truth in targets], 0)
            * (SETTING_WEIGHT if case.setting else 1)
            for case, targets in cases
        ])  # fmt: skip
        return np.asarray(each * np.abs(each))

    def slopes(logs: np.ndarray) -> np.ndarray:  # wide steps, since records change bands
        steps = 0.05 * np.eye(len(logs))
        return np.stack([(errors(logs + step) - errors(logs - step)) / 0.1 for step in steps], 1)

    found = least_squares(errors, np.log(list(_START.values())), slopes, ftol=1e-3, max_nfev=12)
    fitted = pd.Series(np.exp(found.x), list(_START))
    return pd.DataFrame({"used": asdict(TUNING), "fitted": fitted}).reset_index(names="constant")


def ridge_rows(case: Case) -> Iterator[Mapping[str, Any]]:
    """A linear model's worst band at each multiple of the evidence's ridge."""
    estimator, members, _ = read(case, 0)
    problem, success = estimator.problem(members), case.truth["asr"].to_numpy()[case.members(0)]
    ridges = infer_ridges(problem, feature_gram(problem), head_weights(problem))
    for multiple in _MULTIPLES:
        law = replace(estimator, ridge=multiple * ridges.evidence)(members).law
        worst = max(band_rows(law, success, None).eval("predicted - measured"), key=abs)
        yield {"case": case.title, "left": ridges.left, "multiple": multiple, "worst": worst}


def with_constant(clues: Clues, name: str, value: float) -> Law:
    """The law with one constant changed."""
    return clues.law(Tuning(**asdict(TUNING) | {name: value}))
