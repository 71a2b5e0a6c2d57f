"""Bringing an audit of an earlier format to today's. Its stored numbers stay as they are."""

from typing import Any

import pandas as pd

from mia.auditing.notes import unmeasured_layers
from mia.auditing.results.units import OF_PERSON

_AUDIT_AGAIN = "An earlier release saved this audit, and {}. Audit again to decide it."


def upgraded(table: pd.DataFrame, info: dict[str, Any]) -> tuple[pd.DataFrame, dict[str, Any]]:
    """Return an audit of format 1, 2 or 3 with all that format 4 has."""
    is_unseen = info.get("learned_features") and not info.get("gain_source")
    caveats = [str(unmeasured_layers("the layers before it"))] if is_unseen else []
    info = {"caveats": caveats, "estimator": "last layer", "can_pass": True, **info}
    info = {"too_low": info["caveats"], "release": None, "named_columns": [], **info}
    if record := info.get("track_record"):
        info["track_record"] = {"held_out": 0, **record}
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
