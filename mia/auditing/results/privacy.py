"""Holding a user's claim of differential privacy against what the audit measured."""

from typing import Any

import numpy as np
import pandas as pd

from mia.auditing.exposure.law import Rates
from mia.auditing.notes import PRIVATE_TRAINING
from mia.auditing.results.units import OF_PERSON

_CHANCE = 0.55  # a lower end up to this can be the noise in the largest of many measurements
_NOTES = {
    "claimed": "Both rates are capped at what {} allow. They hold only if the training had that.",
    "doubted": "The measured risk is higher than {} would allow, so that claim was not used.",
    "refuted": "The training cannot have had {}, so that claim was not used.",
}


def under_claim(
    table: pd.DataFrame, info: dict[str, Any], rates: Rates, sizes: np.ndarray, sees_noise: bool
) -> tuple[pd.DataFrame, dict[str, Any]]:
    """Cap the rates at what the claimed ε allows, unless the audit shows more than that.

    `sizes` has the rows of each row's person, or its copies. An estimate `sees_noise` if it takes
    that of training into account. ``info["privacy"]`` gets one of the keys of `_NOTES`.
    """
    if rates.epsilon is None:
        return table, info
    unit = OF_PERSON if "person" in table else ""
    most = np.maximum(rates.most(sizes)["attack_accuracy"], _CHANCE)
    standing = "claimed"
    if sees_noise and (table[f"{unit}attack_accuracy"] > most).any():
        standing = "doubted"
    if (
        (sees_noise and (table[f"{unit}accuracy_low"] > most).any())
        or info.get("attack", {}).get("accuracy_low", 0) > most.max()
        or table["revealed"].any()
    ):
        standing = "refuted"
    for prefix, records in {"": 1, unit: sizes}.items() if standing == "claimed" else ():
        caps = rates.most(records)
        caps |= dict.fromkeys(("accuracy_low", "accuracy_high"), caps["attack_accuracy"])
        table = table.assign(**{prefix + n: np.minimum(table[prefix + n], caps[n]) for n in caps})
    kept = {n: [t for t in info[n] if t != str(PRIVATE_TRAINING)] for n in ("caveats", "notes")}
    kept["notes"].append(
        _NOTES[standing].format(f"ε = {rates.epsilon:g} and δ = {rates.delta or 0:g}")
    )
    return table, info | kept | {"privacy": standing}
