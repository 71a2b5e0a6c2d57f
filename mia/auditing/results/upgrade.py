"""Bringing an audit of an earlier format to today's. Its stored numbers stay as they are."""

from typing import Any

import pandas as pd

from mia.auditing.exposure.estimate import DERIVED, MEASURED, RANKED
from mia.auditing.results.units import OF_PERSON

_AUDIT_AGAIN = "An earlier release saved this audit, and {}. Audit again to decide it."
_FROM_ONE_NETWORK = (
    "An earlier release estimated the accuracies in this audit's table from one network, and such "
    "numbers can be far too low. Use only their order."
)


def upgraded(table: pd.DataFrame, info: dict[str, Any]) -> tuple[pd.DataFrame, dict[str, Any]]:
    """Return an audit of format 1, 2 or 3 with all that format 4 has."""
    defaults: dict[str, Any]
    defaults = {"caveats": [], "estimator": "last layer", "can_pass": True, "refits": 0}
    info = defaults | {"release": None, "named_columns": []} | info
    info.setdefault("too_low", info["caveats"])
    if info["estimator"] in ("refits", "shadows"):
        info["evidence"] = MEASURED
    elif info["estimator"] == "attack":
        info |= {"evidence": RANKED, "ranked_by": info["attack"]["best"]}
    elif info.get("learned_features"):
        info |= {"evidence": RANKED, "ranked_by": f"the model's {info['estimator']}"}
        info |= {key: [*info[key], _FROM_ONE_NETWORK] for key in ("caveats", "too_low")}
    else:
        info["evidence"] = DERIVED
    table, flaw = table.assign(revealed=False), ""
    if info.get("ridge_source") == "inferred" and not info.get("full_size_refits"):
        flaw = "its intervals rest on a penalty that training may not have had"
    if info.get("epsilon") is not None:
        flaw = "it capped what it measured at the claimed ε"
    if "accuracy_low" not in table:
        flaw = "it has no intervals"
        for prefix in ("", OF_PERSON) if "person" in table else ("",):
            table = table.assign(**{f"{prefix}accuracy_low": 0.5, f"{prefix}accuracy_high": 1.0})
    if flaw:
        info |= {"can_pass": False, "to_decide": _AUDIT_AGAIN.format(flaw)}
    return table, info
