"""Holding the predicted attack accuracy against what LiRA achieves."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from mia.attacks.metrics import band_weights
from mia.auditing.exposure.law import SignalLaw

PRINTED_FPR = 0.01  # an audit's default, which 200 shadow models can measure


def band_rows(law: SignalLaw, success: np.ndarray, laws: pd.DataFrame | None) -> pd.DataFrame:
    """Return predicted and measured rates in bands of predicted risk, given the members' ground
    truth.

    A true-positive rate is measured only where the shadows' `laws` hold it.
    """
    accuracy, rate = law.success(PRINTED_FPR).values()
    columns = {"predicted": accuracy, "measured": success, "predicted_tpr_printed": rate}
    if laws is not None and (name := f"tpr_{PRINTED_FPR}") in laws:
        columns["measured_tpr_printed"] = laws[name].to_numpy()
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
