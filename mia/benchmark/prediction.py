"""Holding the predicted attack accuracy against what LiRA achieves."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import pandas as pd
import torch

from mia.attacks import lira
from mia.attacks.metrics import chance_in_top
from mia.auditing.layer import LastLayer
from mia.auditing.scoring import Options, signal_law, signals
from mia.benchmark.ground_truth import Shadows
from mia.benchmark.targets import PAPER_DAMPING, OpenTarget
from mia.scores.api import EXPOSURE, make_problem
from mia.scores.exposure import exposure_columns, learned_gain
from mia.scores.hessian import feature_gram
from mia.scores.inputs import check_records
from mia.scores.ridge import infer_ridges
from mia.scores.weights import given_weights
from mia.training.ensemble import Ensemble

BANDS = {"top 1%": 0.01, "1-5%": 0.05, "5-20%": 0.2, "20-50%": 0.5, "the rest": 1.0}
RECORD_FPR = 0.1  # a few dozen models cannot set a lower one for each record
_FLAGGING_FPR = 0.001
_CALIBRATING_MODELS = 4


@dataclass
class Prediction:
    """One target's signal law, and the gain that its non-members imply for its earlier layers."""

    law: Mapping[str, np.ndarray]
    gain: float

    def columns(self) -> dict[str, np.ndarray]:
        """Attack accuracy and true-positive rate."""
        return exposure_columns(self.law, EXPOSURE, RECORD_FPR, self.gain)


def predict(
    ensemble: Ensemble, target: OpenTarget, device: torch.device, ridge: float | str = "auto"
) -> Prediction:
    """What an audit of `target` finds, with the other half of the pool as a network's holdout."""
    labels, layer = ensemble.data.targets, target.layer
    options = Options(ridge=ridge, label_smoothing=ensemble.recipe.label_smoothing, device=device)
    law = signal_law(layer, labels[target.records], options)
    if not layer.learned_features:
        return Prediction(law, 1.0)
    outputs = np.delete(target.trained.outputs, target.records, axis=0)
    outside = LastLayer(outputs, outputs, "non-members", task=layer.task)  # features are not read
    held_out = signals(outside, np.delete(labels, target.records), options)
    return Prediction(law, learned_gain(law["shift"], law["signal"], held_out)[0])


def other_ridges(ensemble: Ensemble, target: OpenTarget, device: torch.device) -> dict[str, float]:
    """The rules that ``ridge="auto"`` was chosen over, and what each gives for `target`."""
    layer, labels = target.layer, ensemble.data.targets[target.records]
    records = check_records(layer.features, layer.outputs, labels, None, layer.task)
    problem = make_problem(records, True, ensemble.recipe.label_smoothing, device)
    ridges = infer_ridges(problem, feature_gram(problem), given_weights(problem, layer.weight))
    return {"damping": PAPER_DAMPING, "stationary": ridges.stationary, "evidence": ridges.evidence}


def variants(predictions: Sequence[Prediction], number: int) -> dict[str, Prediction]:
    """One target's prediction as audited, without its gain, and with four other targets' gain."""
    own, others = predictions[number], [*predictions[number + 1 :], *predictions[:number]]
    gains = [other.gain for other in others[:_CALIBRATING_MODELS]] or [own.gain]
    return {
        "audit": own,
        "last_layer": replace(own, gain=1.0),
        "shadows": replace(own, gain=float(np.mean(gains))),
    }


def threshold_power(signals: np.ndarray, members: np.ndarray) -> np.ndarray:
    """Each record's true-positive rate at `RECORD_FPR`, by a threshold from its own OUT models.

    It takes the signal itself: LiRA's left-out ratios are not exchangeable within one record.
    """
    descending = -np.sort(np.where(members, np.inf, -signals), axis=0)
    # The k-th largest of n signals is passed by a fresh one with probability k / (n + 1).
    outside = (~members).sum(0)
    rank = np.clip(RECORD_FPR * (outside + 1), 1, np.maximum(outside, 1)) - 1
    each, rates = np.arange(signals.shape[1]), []
    for row in (np.floor(rank), np.ceil(rank)):
        passed = members & (signals > descending[row.astype(int), each])
        rates.append(passed.sum(0) / np.maximum(members.sum(0), 1))
    return np.asarray(rates[0] + rank % 1 * (rates[1] - rates[0]))


def reliability_table(
    shadows: Shadows,
    attack: str,
    cases: Sequence[Mapping[str, Prediction]],
    members: Sequence[np.ndarray],
) -> pd.DataFrame:
    """Predicted and measured success in bands of predicted risk, for each variant and target."""
    success, rows = shadows.outcome(attack)["asr"], []
    caught = threshold_power(shadows.signal("lira"), shadows.members)
    for target, (case, records) in enumerate(zip(cases, members, strict=True)):
        for variant, prediction in case.items():
            columns = prediction.columns()
            accuracy, power = (columns[name] for name in EXPOSURE)
            tops = [0 * accuracy, *(chance_in_top(accuracy, share) for share in BANDS.values())]
            values = (accuracy, success[records], power, caught[records])
            for band, (above, within) in zip(BANDS, pairwise(tops), strict=True):
                if (weights := within - above).any():
                    means = [np.average(each, weights=weights) for each in values]
                    rows.append((variant, target, prediction.gain, band, *means))
    measures = ["predicted", "measured", "predicted_tpr", "measured_tpr"]
    return pd.DataFrame(rows, columns=["variant", "target", "gain", "band", *measures])


def precision_table(shadows: Shadows, attack: str, scored: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """The share of each score's top 1% that LiRA flags in that target, at 0.1% false alarms."""
    targets = Shadows(shadows.ensemble, "target", 0, len(scored))
    attacked, reference, rows = targets.signal(attack), shadows.signal(attack), []
    for number, table in enumerate(scored):
        member = targets.members[number]
        ratios = lira(
            np.vstack([attacked[number], reference]),
            np.vstack([member, shadows.members]),
        )[0]
        cut = np.quantile(ratios[~member], 1 - _FLAGGING_FPR, method="higher")
        flagged = ratios[table.index] > cut
        rows.append(("chance", number, flagged.mean()))
        for score, values in table.items():
            top = chance_in_top(values.to_numpy(), 0.01)
            rows.append((str(score), number, np.average(flagged, weights=top)))
    return pd.DataFrame(rows, columns=["score", "target", "precision"])
