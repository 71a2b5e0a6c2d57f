"""Holding an audit against a policy."""

import textwrap
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from mia._wording import counted
from mia.auditing.results.units import Units
from mia.scores.problem import is_number

ABOVE = 0.75  # halfway between a coin toss and certainty


def check_above(above: Any) -> None:
    """Refuse a limit that is no attack accuracy."""
    if not (is_number(above) and 0.5 <= above < 1):
        raise ValueError(f"above must be a fraction from 0.5 to below 1, like 0.75, got {above!r}.")


@dataclass(frozen=True)
class Verdict:
    """The result of `Audit.check`. It is true if the policy holds, and prints as its reasons.

    Attributes
    ----------
    passed : bool
    exposed : pandas.Index
        The people, or else the records, above the limit.
    doubts : list of str
        The caveats by which the numbers may be too low.
    """

    above: float
    allow: int
    accept_too_low: bool
    unit: str
    exposed: pd.Index
    doubts: list[str]

    @property
    def passed(self) -> bool:
        return len(self.exposed) <= self.allow and (self.accept_too_low or not self.doubts)

    def __bool__(self) -> bool:
        return self.passed

    @property
    def title(self) -> str:
        """The outcome alone."""
        if len(self.exposed) > self.allow:
            return "The policy fails."
        return (
            "The policy holds." if self.passed else "This audit cannot show that the policy holds."
        )

    @property
    def reason(self) -> str:
        """The count beside the limit, and what became of any doubts."""
        count, limit = len(self.exposed), f"{100 * self.above:g} times in 100"
        who = counted(count, self.unit) if count else f"No {self.unit}"
        reason = (
            f"{who} would be identified more than {limit}, and it allows {self.allow or 'none'}."
        )
        if self.doubts and self.accept_too_low:
            return f"{reason} It was accepted that the numbers may be too low."
        return f"{reason} The numbers may be too low." if self.doubts else reason

    def __str__(self) -> str:
        lines = [f"{self.title} {self.reason}", *(f"! {each}" for each in self.doubts)]
        return "\n".join(textwrap.fill(line, 78, subsequent_indent="  ") for line in lines)

    __repr__ = __str__


def judge(
    units: Units, info: Mapping[str, Any], above: float, allow: int, accept_too_low: bool
) -> Verdict:
    """Hold the units against a policy. `Audit.check` explains each argument."""
    check_above(above)
    if not (is_number(allow) and allow >= 0 and allow == int(allow)):
        raise ValueError(f"allow must be a count, 0 or more, got {allow!r}.")
    if not isinstance(accept_too_low, bool):
        raise TypeError(f"accept_too_low must be True or False, got {accept_too_low!r}.")
    exposed = units.table.index[~(units.table["attack_accuracy"] <= above)]
    doubts = list(info.get("too_low", info["caveats"]))
    return Verdict(above, int(allow), accept_too_low, units.name, exposed, doubts)
