"""Holding the predicted attack accuracy against what LiRA achieves."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.stats import norm

from mia.attacks.metrics import band_weights, chance_in_top
from mia.auditing.exposure.contrast import pooled
from mia.auditing.exposure.law import EXPOSURE, Law
from mia.auditing.exposure.network import Clues

RECORD_FPR = 0.1  # a few dozen models cannot set a lower one for each record
PRINTED_FPR = 0.01  # an audit's default, which 200 can
_FLAGGING_FPR = 0.001
_CALIBRATING_MODELS = 4


def variants(clues: Sequence[Clues], number: int) -> dict[str, Law]:
    """Return one target's law as audited, from its last layer alone, without a holdout, and with
    four other targets in the place of a holdout."""
    own, rest = clues[number], [*clues[number + 1 :], *clues[:number]]
    others = [each.contrast for each in rest[:_CALIBRATING_MODELS] or [own] if each.contrast]
    return {
        "audit": own.law(),
        "last_layer": own.last_layer,
        "one_model": replace(own, contrast=None).law(),
        "shadows": replace(own, contrast=pooled(others) if others else None).law(),
    }


def band_rows(law: Law, success: np.ndarray, laws: pd.DataFrame | None) -> pd.DataFrame:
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
    cases: Sequence[Mapping[str, Law]],
    members: Sequence[np.ndarray],
    gains: Sequence[float],
) -> pd.DataFrame:
    """Return `band_rows` for each variant and target."""
    tables = {
        (variant, target, gain): band_rows(
            law, success[records], None if laws is None else laws.iloc[records]
        )
        for target, (case, records, gain) in enumerate(zip(cases, members, gains, strict=True))
        for variant, law in case.items()
    }
    return pd.concat(tables, names=["variant", "target", "gain"]).droplevel(-1).reset_index()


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
