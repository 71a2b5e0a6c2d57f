"""Holding the predicted attack accuracy against what LiRA achieves."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pandas as pd

from mia.attacks import lira
from mia.attacks.metrics import chance_in_top
from mia.benchmark.ground_truth import Shadows
from mia.exposure.law import SignalLaw

BANDS = {"top 1%": 0.01, "1-5%": 0.05, "5-20%": 0.2, "20-50%": 0.5, "the rest": 1.0}
RECORD_FPR = 0.1  # a few dozen models cannot set a lower one for each record
_FLAGGING_FPR = 0.001
_CALIBRATING_MODELS = 4


def variants(laws: Sequence[SignalLaw], number: int) -> dict[str, SignalLaw]:
    """One target's law as audited, without its gain, and with four other targets' gain."""
    own, others = laws[number], [*laws[number + 1 :], *laws[:number]]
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
    cases: Sequence[Mapping[str, SignalLaw]],
    members: Sequence[np.ndarray],
) -> pd.DataFrame:
    """Predicted and measured success in bands of predicted risk, for each variant and target."""
    success, rows = shadows.outcome(attack)["asr"], []
    caught = threshold_power(shadows.signal("lira"), shadows.members)
    for target, (case, records) in enumerate(zip(cases, members, strict=True)):
        for variant, law in case.items():
            accuracy, power = law.success(RECORD_FPR).values()
            tops = [0 * accuracy, *(chance_in_top(accuracy, share) for share in BANDS.values())]
            values = (accuracy, success[records], power, caught[records])
            for band, (above, within) in zip(BANDS, pairwise(tops), strict=True):
                if (weights := within - above).any():
                    means = [np.average(each, weights=weights) for each in values]
                    rows.append((variant, target, law.gain, band, *means))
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
