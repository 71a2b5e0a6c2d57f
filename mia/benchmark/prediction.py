"""Holding the predicted attack accuracy against what LiRA achieves."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.stats import norm

from mia.attacks.metrics import band_weights, chance_in_top
from mia.exposure.law import SignalLaw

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


def reliability_table(
    success: np.ndarray,
    laws: pd.DataFrame | None,
    cases: Sequence[Mapping[str, SignalLaw]],
    members: Sequence[np.ndarray],
) -> pd.DataFrame:
    """Predicted and measured success in bands of predicted risk, for each variant and target.

    Without the ground truth's `laws` there is no ``measured_tpr``.
    """
    caught, rows = [] if laws is None else [laws[f"tpr_{RECORD_FPR:g}"].to_numpy()], []
    for target, (case, records) in enumerate(zip(cases, members, strict=True)):
        for variant, law in case.items():
            accuracy, power = law.success(RECORD_FPR).values()
            values = (accuracy, success[records], power, *(rates[records] for rates in caught))
            for band, weights in band_weights(accuracy).items():
                rows.append((variant, target, law.gain, band, *(weights @ each for each in values)))
    measures = ["predicted", "measured", "predicted_tpr", *["measured_tpr"] * len(caught)]
    return pd.DataFrame(rows, columns=["variant", "target", "gain", "band", *measures])


def precision_table(
    laws: pd.DataFrame, signals: np.ndarray, scored: Sequence[pd.DataFrame]
) -> pd.DataFrame:
    """The share of each score's top 1% that LiRA flags in that target, at 0.1% false alarms."""
    inside, outside = (norm(laws[f"mean_{s}"], laws[f"spread_{s}"]) for s in ("in", "out"))
    rows = []
    for number, (signal, table) in enumerate(zip(signals, scored, strict=True)):
        ratios = inside.logpdf(signal) - outside.logpdf(signal)
        cut = np.quantile(np.delete(ratios, table.index), 1 - _FLAGGING_FPR, method="higher")
        flagged = ratios[table.index] > cut
        rows.append(("chance", number, flagged.mean()))
        for score, values in table.items():
            top = chance_in_top(values.to_numpy(), 0.01)
            rows.append((str(score), number, np.average(flagged, weights=top)))
    return pd.DataFrame(rows, columns=["score", "target", "precision"])
