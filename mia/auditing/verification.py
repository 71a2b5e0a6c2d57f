"""Holding an audit's first estimate against refits that had no part in it."""

from collections.abc import Callable
from typing import Any

import numpy as np

from mia.attacks.metrics import band_weights
from mia.auditing.exposure.estimate import Estimate
from mia.auditing.models.tasks import Labelled
from mia.auditing.results.result import Audit
from mia.auditing.results.units import OF_PERSON
from mia.auditing.results.words import TOLERANCE

DEFAULT_SHADOWS = 64
LEAST_SHADOWS = 16
_ERRORS_WIDE = 3.29  # standard errors in a 90% interval


def verification(
    first: Estimate, later: Estimate, members: Labelled, shadows: int
) -> Callable[[Audit], Audit]:
    """Compare the two estimates, and return a function that adds the outcome to an audit."""
    predicted, measured = first.units, later.units
    error = (measured["accuracy_high"] - measured["accuracy_low"]) / _ERRORS_WIDE
    columns = {
        "predicted": predicted["attack_accuracy"].to_numpy(),
        "measured": measured["attack_accuracy"].to_numpy(),
        "measured_error": error.to_numpy(),
    }
    table = np.column_stack(list(columns.values()))
    table = table[np.isfinite(table).all(1)]
    bands: list[dict[str, Any]] = [
        {
            "band": band,
            "predicted": float(weights @ table[:, 0]),
            "measured": float(weights @ table[:, 1]),
            "error": float(np.linalg.norm(weights * table[:, 2])),
        }
        for band, weights in (band_weights(table[:, 0]) if len(table) else {}).items()
    ]
    missed = int((measured["accuracy_low"] > predicted["accuracy_high"]).sum())
    gaps = [abs(band["measured"] - band["predicted"]) for band in bands]
    facts = {"shadows": shadows, "records": len(members.units), "bands": bands, "missed": missed}
    facts["confirmed"] = max(gaps, default=1) <= TOLERANCE and not missed

    def added(result: Audit) -> Audit:
        prefix = OF_PERSON if "person" in result.table else ""
        for name, values in columns.items():
            result.table[prefix + name] = values[members.units]
        result.info["verification"] = facts
        return result

    return added
