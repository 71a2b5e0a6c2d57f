"""Holding an audit against a policy."""

import re
import textwrap
from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np
import pandas as pd

from mia._wording import counted
from mia.auditing.exposure.law import Rates
from mia.auditing.results.units import Units, sizes
from mia.auditing.results.words import revealed
from mia.scores.problem import is_number

ABOVE = 0.75  # halfway between a coin toss and certainty
_TITLES = {
    "pass": "The policy holds.",
    "fail": "The policy fails.",
    "undecided": "This audit cannot decide.",
}
_SCOPES = {
    "model": "This covers an attacker who knows the recipe and gets the model, with the rows, "
    "categories and words that it stores, but not other traces in a saved file, such as a column's "
    "minimum and maximum.",
    "predictions": "This covers an attacker who knows the recipe and can only query the model, but "
    "not one who gets its file, which may hold records or a column's minimum and maximum.",
    None: "This covers an attacker who watches the model's output on each record, but not one who "
    "probes it for rare categories or gets its file, which may hold records.",
}


def check_above(above: Any) -> None:
    """Refuse a limit that is no attack accuracy."""
    if not (is_number(above) and 0.5 <= above < 1):
        raise ValueError(f"above must be a fraction from 0.5 to below 1, like 0.75, got {above!r}.")


def _allowed(allow: Any, total: int) -> int:
    """Return the count that `allow` stands for, among `total` records or people."""
    is_share = isinstance(allow, str) and re.fullmatch(r"\d*\.?\d+ ?%", allow)
    if is_share and (share := Fraction(allow[:-1]) / 100) <= 1:
        return int(share * total)
    if not (is_number(allow) and allow >= 0 and allow == int(allow)):
        raise ValueError(f'allow must be a count, or a share such as "1%", got {allow!r}.')
    return int(allow)


@dataclass(frozen=True)
class Verdict:
    """The result of `Audit.check`. It is true if the policy holds, and prints as its reasons.

    Attributes
    ----------
    outcome : "pass", "fail" or "undecided"
    passed : bool
    exposed : pandas.Index
        The people, or else the records, that are revealed or whose estimate is above the limit.
    doubts : list of str
        The caveats by which the numbers may be too low.
    scope : str
        Which attacker the verdict covers, and what it does not cover.
    """

    above: float
    allow: int
    accept_too_low: bool
    unit: str
    exposed: pd.Index
    doubts: list[str]
    outcome: str
    reason: str
    scope: str

    @property
    def passed(self) -> bool:
        return self.outcome == "pass"

    def __bool__(self) -> bool:
        return self.passed

    @property
    def title(self) -> str:
        """The outcome as a sentence."""
        return _TITLES[self.outcome]

    def __str__(self) -> str:
        lines = [f"{self.title} {self.reason}", *(f"! {each}" for each in self.doubts), self.scope]
        return "\n".join(textwrap.fill(line, 78, subsequent_indent="  ") for line in lines)

    __repr__ = __str__


def _shown_by_attack(table: pd.DataFrame, info: Mapping[str, Any], limit: float) -> int:
    """Return how many units must be above `limit`, for an attack on all records to do as it did.

    With a share s of the records above it, no attack's accuracy exceeds s + (1 − s) × limit.
    """
    share = (info.get("attack", {}).get("accuracy_low", 0) - limit) / (1 - limit)
    records = np.sort(sizes(table))[::-1].cumsum()
    return int(records.searchsorted(share * records[-1])) + 1 if share > 0 else 0


def judge(
    units: Units, info: Mapping[str, Any], above: float | None, allow: Any, accept_too_low: bool
) -> Verdict:
    """Hold the units against a policy. `Audit.check` explains each argument."""
    check_above(limit := info.get("above", ABOVE) if above is None else above)
    table, allowed = units.table, _allowed(allow, len(units.table))
    if not isinstance(accept_too_low, bool):
        raise TypeError(f"accept_too_low must be True or False, got {accept_too_low!r}.")
    is_revealed, doubts = table["revealed"], list(info["too_low"])
    exposed = table.index[is_revealed | ~(table["attack_accuracy"] <= limit)]
    is_possible = is_revealed | ~(table["accuracy_high"] <= limit)
    possibly, by_attack = int(is_possible.sum()), _shown_by_attack(table, info, limit)
    surely = max(int((is_revealed | (table["accuracy_low"] > limit)).sum()), by_attack)
    rates = Rates(epsilon=info["epsilon"], delta=info["delta"]) if "privacy" in info else Rates()
    is_bounded = rates.most(sizes(table))["attack_accuracy"] <= limit
    is_bounded &= info.get("privacy") == "claimed"
    unbounded = int(np.sum(is_possible | ~np.asarray(is_bounded)))

    def finding(bound: str, count: float, verb: str = "would") -> str:
        who = f"{bound} {counted(int(count), units.name)}".strip() if count else f"No {units.name}"
        times = f"more than {100 * limit:g} times in 100"
        return f"{who} {verb} be identified {times}, and the policy allows {allowed or 'none'}."

    outcome, reasons = "undecided", [finding("", len(exposed))]
    if info.get("privacy") == "refuted":
        false = (
            f"The training cannot have had ε = {rates.epsilon:g}: the model leaks more than that."
        )
        outcome, reasons = "fail", [false, finding("At least", surely) if surely > allowed else ""]
    elif np.any(is_bounded) and unbounded <= allowed:
        outcome, reasons, doubts = "pass", [finding("At most", unbounded, "can")], []
    elif surely > allowed:
        outcome, reasons = "fail", [finding("At least", surely)]
        if surely == by_attack:
            reasons.append(
                "The attack's success on all records shows that, but not which they are."
            )
    elif possibly > allowed:
        reasons = [finding("", possibly, "may"), info.get("to_decide", "")]
    elif not info["can_pass"] and allowed < len(table):
        too_wide = f"But this kind of estimate is too rough to show that for each {units.name}."
        reasons = ["The estimates meet the policy.", too_wide, info.get("to_decide", "")]
    elif doubts:
        reasons = ["The estimates meet the policy, but they may be too low: resolve the caveats."]
    else:
        outcome, reasons = "pass", [finding("At most", possibly)]
    if outcome == "undecided" and accept_too_low and len(exposed) <= allowed:
        accepted = "That is only an estimate, and it was accepted that it may be too low."
        outcome, reasons = "pass", [finding("", len(exposed)), accepted]
    if outcome == "pass" and np.any(is_bounded):
        reasons.append(f"That holds only if the training really had ε = {rates.epsilon:g}.")
    elif outcome == "pass" and info["task"] == "signal":
        reasons.append("That holds for an attack on the signal that was given, and on no other.")
    reason = " ".join(filter(None, [*reasons, revealed(units)]))
    scope = _SCOPES[info["release"]]
    return Verdict(
        limit, allowed, accept_too_low, units.name, exposed, doubts, outcome, reason, scope
    )
