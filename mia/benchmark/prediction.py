"""Holding the predicted attack accuracy against what LiRA achieves."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.stats import norm

from mia.attacks.metrics import band_weights, chance_in_top
from mia.auditing.exposure.law import EXPOSURE, SignalLaw

RECORD_FPR = 0.1  # a few dozen models cannot set a lower one for each record
PRINTED_FPR = 0.01  # an audit's default, which 200 can
_FLAGGING_FPR = 0.001


def band_rows(law: SignalLaw, success: np.ndarray, laws: pd.DataFrame | None) -> pd.DataFrame:
    """Return predicted and measured rates in bands of predicted risk, given the members' ground
    truth.

    A true-positive rate is measured only where the shadows' `laws` hold it.
    """
    accuracy, rate = EXPOSURE
    columns = {"predicted": law.success(RECORD_FPR, [accuracy])[accuracy], "measured": success}
    for name, fpr in (("tpr", RECORD_FPR), ("tpr_printed", PRINTED_FPR)):
        columns[f"predicted_{name}"] = law.success(fpr, [rate])[rate]
        if laws is not None and f"tpr_{fpr:g}" in laws:
            columns[f"measured_{name}"] = laws[f"tpr_{fpr:g}"].to_numpy()
    weights = pd.DataFrame(band_weights(columns["predicted"]))
    return (weights.T @ pd.DataFrame(columns)).reset_index(names="band")


def reliability_table(
    success: np.ndarray,
    laws: pd.DataFrame | None,
    predicted: Sequence[SignalLaw],
    members: Sequence[pd.Index],
) -> pd.DataFrame:
    """Return `band_rows` for the last layer of each target."""
    tables = {
        ("last_layer", target): band_rows(
            law, success[rows], None if laws is None else laws.iloc[rows]
        )
        for target, (law, rows) in enumerate(zip(predicted, members, strict=True))
    }
    return pd.concat(tables, names=["variant", "target"]).droplevel(-1).reset_index()


def precision_table(
    laws: pd.DataFrame, signals: np.ndarray, scored: Sequence[pd.DataFrame]
) -> pd.DataFrame:
    """Return the share of each score's top 1% that LiRA flags, at 0.1% false positives."""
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
