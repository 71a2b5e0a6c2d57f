"""Holding an audit against a policy. The words for the decision are in `verdict.py`."""

from collections.abc import Mapping
from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mia.auditing.exposure.law import Rates
from mia.auditing.results.units import sizes
from mia.scores.problem import is_number

ABOVE = 0.75  # halfway between a coin toss and certainty


class Ground(Enum):
    """What a decision rests on."""

    FALSE_CLAIM = auto()  # of differential privacy
    CLAIM = auto()
    LOWER_ENDS = auto()  # or revealed units
    ATTACK = auto()
    ACCEPTED = auto()  # the estimates alone, as the user asked
    WIDE_INTERVALS = auto()
    ROUGH_ESTIMATE = auto()
    CAVEATS = auto()
    UPPER_ENDS = auto()


class Decision(NamedTuple):
    """An outcome, its ground, and the number of units that the ground puts above the limit."""

    outcome: str
    ground: Ground
    units: int


def check_above(above: Any) -> None:
    """Refuse a limit that is no attack accuracy."""
    if not (is_number(above) and 0.5 <= above < 1):
        raise ValueError(f"above must be a fraction from 0.5 to below 1, like 0.75, got {above!r}.")


def is_exposed(table: pd.DataFrame, limit: float) -> pd.Series:
    """Mark the units that are revealed, or whose estimate is above the limit."""
    return table["revealed"] | (table["attack_accuracy"] > limit)


def _shown_by_attack(table: pd.DataFrame, info: Mapping[str, Any], limit: float) -> int:
    """Return how many units must be above `limit`, for an attack on all records to do as it did.

    With a share s of the records above it, no attack's accuracy exceeds s + (1 − s) × limit.
    """
    share = (info.get("attack", {}).get("accuracy_low", 0) - limit) / (1 - limit)
    records = np.sort(sizes(table))[::-1].cumsum()
    return int(records.searchsorted(share * records[-1])) + 1 if share > 0 else 0


def decide(
    table: pd.DataFrame, info: Mapping[str, Any], limit: float, allowed: int, accept_too_low: bool
) -> Decision:
    """Decide whether at most `allowed` of the units in `table` are above `limit`."""
    is_possible = table["revealed"] | ~(table["accuracy_high"] <= limit)
    possibly = int(is_possible.sum())
    by_attack = _shown_by_attack(table, info, limit)
    surely = max(int((table["revealed"] | (table["accuracy_low"] > limit)).sum()), by_attack)
    exposed = int(is_exposed(table, limit).sum())
    if info.get("privacy") == "refuted":
        return Decision("fail", Ground.FALSE_CLAIM, surely)
    if info.get("privacy") == "claimed" and info.get("recipe_matches", True):
        claim = Rates(epsilon=info["epsilon"], delta=info["delta"])
        is_bounded = claim.most(sizes(table))["attack_accuracy"] <= limit
        unbounded = int(np.sum(is_possible | ~is_bounded))
        if is_bounded.any() and unbounded <= allowed:
            return Decision("pass", Ground.CLAIM, unbounded)
    if surely > allowed:
        return Decision("fail", Ground.ATTACK if surely == by_attack else Ground.LOWER_ENDS, surely)
    if possibly > allowed:
        ground = Ground.WIDE_INTERVALS
    elif not info["can_pass"] and allowed < len(table):
        ground = Ground.ROUGH_ESTIMATE
    elif info["too_low"]:
        ground = Ground.CAVEATS
    else:
        return Decision("pass", Ground.UPPER_ENDS, possibly)
    if accept_too_low and exposed + table["attack_accuracy"].isna().sum() <= allowed:
        return Decision("pass", Ground.ACCEPTED, exposed)
    return Decision("undecided", ground, possibly)
