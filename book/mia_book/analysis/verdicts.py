"""From measurements with their errors to a graded verdict, and a sentence on what decided it."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

HOLDS, CLOSE, FAILS, MOSTLY = "holds", "too close to call", "does not hold", "mostly holds"
_SIGMAS = 2
_MOST_NAMED = 3


class Finding(NamedTuple):
    """A quantity that a claim needs to lie between `least` and `most`."""

    what: str
    value: float
    error: float
    least: float = 0.0
    most: float = np.inf

    @property
    def outcome(self) -> str:
        """Whether its interval of two standard errors lies inside, outside or across."""
        low, high = self.value - _SIGMAS * self.error, self.value + _SIGMAS * self.error
        if self.least < low and high < self.most:
            return HOLDS
        return FAILS if high <= self.least or low >= self.most else CLOSE


class Case(NamedTuple):
    """One setting's findings, of which the weakest decides."""

    setting: str
    findings: Sequence[Finding]
    is_full_size: bool = True

    @property
    def outcome(self) -> str:
        """`HOLDS`, `CLOSE` or `FAILS`."""
        return max((f.outcome for f in self.findings), key=(HOLDS, CLOSE, FAILS).index)

    def named(self) -> str:
        """The setting, and which findings decided if not all did."""
        deciding = [f.what for f in self.findings if f.outcome == self.outcome]
        if len(deciding) == len(self.findings):
            return self.setting
        return f"{self.setting} ({' and '.join(deciding)} only)"


def _listed(cases: Sequence[Case]) -> str:
    return "; ".join(case.named() for case in cases)


class Verdict:
    """What the settings say together. Those with no findings were not measured."""

    def __init__(self, cases: Sequence[Case]) -> None:
        self.cases = [case for case in cases if case.findings]
        self.unmeasured = [case.setting for case in cases if not case.findings]
        self.by_outcome: Mapping[str, list[Case]] = {
            outcome: [case for case in self.cases if case.outcome == outcome]
            for outcome in (HOLDS, CLOSE, FAILS)
        }

    @property
    def standing(self) -> str:
        """`HOLDS`, `MOSTLY`, `FAILS` or `CLOSE`. A reduced run counts only in favour."""
        holding = len(self.by_outcome[HOLDS])
        against, close = (sum(c.is_full_size for c in self.by_outcome[o]) for o in (FAILS, CLOSE))
        if against:
            return MOSTLY if holding > against + close else FAILS
        return HOLDS if holding > close else CLOSE

    @property
    def grade(self) -> str:
        """Such as "holds in 7 of 8 settings"."""
        holding, count = len(self.by_outcome[HOLDS]), len(self.cases)
        if not count:
            return "not measured"
        if count == 1 or not holding:
            return self.standing
        return f"holds in {holding} of {count} settings"

    @property
    def reason(self) -> str:
        """Which settings decided."""
        holding, close, against = (list(self.by_outcome[o]) for o in (HOLDS, CLOSE, FAILS))
        if len(holding) == len(self.cases) > 1:
            sentences = ["None is against it, or close."]
        elif len(self.cases) == 1 and self.cases[0].is_full_size:
            ((setting, findings, _),) = self.cases
            values = ", ".join(f"{f.what} {f.value:+.2f}" for f in findings)
            sentences = [f"That rests on {setting} alone: {values}."]
        else:
            is_few = len(holding) <= max(1, len(self.cases) / 2)
            groups = {
                "It holds on": holding if is_few else [],
                "It does not hold on": [case for case in against if case.is_full_size],
                "Against it, though a reduced run does not decide:": [
                    case for case in against if not case.is_full_size
                ],
            }
            sentences = [f"{start} {_listed(cases)}." for start, cases in groups.items() if cases]
            if close:
                rest = f"the other {len(close)}" if len(close) > _MOST_NAMED else _listed(close)
                sentences.append(f"It is too close to call on {rest}.")
        if self.unmeasured:
            sentences.append(f"It was not measured on {'; '.join(self.unmeasured)}.")
        return " ".join(sentences)
