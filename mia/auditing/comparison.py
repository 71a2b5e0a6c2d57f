"""`mia.compare`."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mia._files import replacing
from mia.auditing.exposure.estimate import RANKED
from mia.auditing.results import words
from mia.auditing.results.report import TEMPLATES
from mia.auditing.results.result import Audit, check_destination
from mia.auditing.results.storage import write_csv
from mia.auditing.results.units import units
from mia.auditing.results.verdict import Verdict
from mia.scores.problem import is_number

SUFFIXES = (".csv", ".html")
_LISTED = 25
_COLUMNS = [
    "outcome", "count", "exposed", "revealed", "highest", "typical", "quality", "balanced_accuracy",
    "newly_exposed", "confirmed", "too_low",
]  # fmt: skip


class Comparison:
    """The result of `mia.compare`.

    Attributes
    ----------
    table : pandas.DataFrame
        A row for each name: the gate's ``outcome``, its ``count`` of people or records, how many
        are ``exposed`` and how many of those ``revealed``, the ``highest`` and the ``typical``
        attack accuracy, the held-out ``quality`` and a classifier's ``balanced_accuracy``, how
        many are ``newly_exposed`` beside the first audit, whether an attack ``confirmed`` it, and
        whether its numbers may be ``too_low``. What is not known is missing.
    changes : pandas.DataFrame
        Who became exposed: the audit's ``name``, the ``id``, and the accuracy ``before`` and
        ``after``. ``before`` is missing for one who is not in the first audit.
    """

    def __init__(self, table: pd.DataFrame, changes: pd.DataFrame, info: dict[str, Any]) -> None:
        self.table, self.changes, self._info = table, changes, info

    def _context(self) -> dict[str, Any]:
        quality, exposed = self.table["quality"], self.table["exposed"].astype(float)
        table = self.table.assign(
            bar=np.sqrt(exposed / max(exposed.max(), 1)),
            dot=(quality - quality.min()) / (quality.max() - quality.min() or 1),
        )
        rows, changes = (
            frame.astype(object).where(frame.notna(), None).to_dict("records")
            for frame in (table.reset_index(), self.changes.groupby("name").head(_LISTED))
        )
        return {**self._info, "rows": rows, "changes": changes, "listed": _LISTED}

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the table as .csv, or a page with the verdicts and the changes as .html."""
        check_destination(path := Path(path), SUFFIXES)
        with replacing(path) as scratch:
            if path.suffix.lower() == ".csv":
                write_csv(self.table.reset_index(), scratch)
            else:
                page = TEMPLATES.get_template("comparison.html").render(self._context())
                scratch.write_text(page, encoding="utf-8")

    def __repr__(self) -> str:
        table = self.table.dropna(axis=1, how="all").to_string(float_format="{:.3f}".format)
        return "\n".join([table, *(f"- {note}" for note in self._info["notes"])])


def _quality(audits: Mapping[str, Audit], given: Mapping[str, float]) -> tuple[pd.Series, str]:
    if given.keys() - audits.keys() or not all(map(is_number, given.values())):
        raise ValueError(f"quality must give a number for names among {list(audits)}.")
    own = {name: audit.info.get("quality") for name, audit in audits.items() if name not in given}
    if len(measures := {each["measure"] for each in own.values() if each}) > 1:
        raise ValueError(f"The audits have the measures {sorted(measures)}. Pass one as quality=.")
    values = {name: each["value"] for name, each in own.items() if each} | dict(given)
    return pd.Series(values, list(audits), float), next(iter(measures), "quality")


def _has_row_numbers(rates: pd.Series) -> bool:
    """Return whether the records are named by their place, and not by ids that the user gave."""
    index = rates.index
    is_count = index.name is None and index.equals(pd.RangeIndex(len(index)))
    return bool(is_count or index.name == "record")


def _quality_notes(
    audits: Mapping[str, Audit], given: Mapping[str, float], measure: str
) -> list[str]:
    """Return what would mislead a reader who ranks the audits by their quality."""
    own = {name: audit.info.get("quality") for name, audit in audits.items() if name not in given}
    known, notes = {name: quality for name, quality in own.items() if quality}, []
    holdouts = {name: (each["records"], each.get("holdout")) for name, each in known.items()}
    first = next(iter(holdouts), "")
    if others := [name for name in holdouts if holdouts[name] != holdouts[first]]:
        notes.append(
            f"The quality of {', '.join(others)} is from another holdout than that of {first}, so "
            "they cannot be ranked by it. Audit them with the same holdout, in the same order."
        )
    if collapsed := [name for name, each in known.items() if each.get("predicted_classes") == 1]:
        notes.append(
            f"Every held-out record gets the same class from {', '.join(collapsed)}, whatever the "
            f"{measure} suggests."
        )
    if given and known:
        notes.append(
            f"The quality of {', '.join(given)} was given, and is taken to be {measure} too."
        )
    if len(known) < len(own):
        notes.append("An audit has a quality only if it had a holdout. Or pass quality=.")
    return notes


def _newly_exposed(audit: Audit, first: Audit, above: float) -> pd.DataFrame | None:
    """Return the rates of those who are exposed in `audit` and were not in the `first`. None if
    the two cannot be matched."""
    own, earlier = (units(each.table).table["attack_accuracy"] for each in (audit, first))
    # Row numbers name the same records only in the very same data.
    prints = {each.info.get("fingerprint") for each in (audit, first)} - {None}
    is_same = len(audit.table) == len(first.table) and len(prints) <= 1
    is_renumbered = not is_same and _has_row_numbers(audit.table["attack_accuracy"])
    is_ambiguous = own.index.has_duplicates or earlier.index.has_duplicates
    if (
        is_ambiguous
        or (is_renumbered and audit.people is None)
        or not own.index.isin(earlier.index).any()
    ):
        return None
    new = own[
        own.index.isin(audit.check(above).exposed) & ~own.index.isin(first.check(above).exposed)
    ]
    rates = {
        "id": list(new.index),
        "before": earlier.reindex(new.index).to_numpy(),
        "after": new.to_numpy(),
    }
    return pd.DataFrame(rates).sort_values("after", ascending=False)


def _row(audit: Audit, verdict: Verdict) -> dict[str, Any]:
    """Return an audit's row of the comparison, without what depends on the other audits."""
    table, info = units(audit.table).table, audit.info
    row = {"outcome": verdict.outcome, "count": len(table), "revealed": table["revealed"].sum()}
    if info["evidence"] != RANKED:
        rates = table["attack_accuracy"]
        row |= {"exposed": len(verdict.exposed), "highest": rates.max(), "typical": rates.median()}
    return row | {
        "balanced_accuracy": info.get("quality", {}).get("balanced_accuracy", np.nan),
        "confirmed": info.get("verification", {}).get("confirmed"),
        "too_low": bool(verdict.doubts),
    }


def compare(
    audits: Mapping[str, Audit],
    *,
    above: float | None = None,
    allow: int | str = 0,
    quality: Mapping[str, float] | None = None,
) -> Comparison:
    """Put audits side by side: what each model exposes, and what it is worth.

    Parameters
    ----------
    audits : dict
        From names to audits. The others are held against the first, by person or by id.
    above : float, optional
        The attack accuracy past which someone counts as exposed. By default the audits' own
        limit, or the lowest if theirs differ.
    allow : int or str
        How many may be exposed, as in `Audit.check`.
    quality : dict, optional
        From names to held-out scores. By default each audit's own, from its ``holdout``.

    Returns
    -------
    Comparison
        With ``table``, ``changes`` and ``save(path)``.
    """
    if not isinstance(audits, Mapping) or not all(isinstance(a, Audit) for a in audits.values()):
        raise TypeError("audits must be a dict from names to audits. Open a file with Audit.load.")
    if len(audits) < 2:
        raise ValueError("There is nothing to compare. Pass two audits or more.")
    if len(kinds := {units(audit.table).name for audit in audits.values()}) > 1:
        raise ValueError("Some audits count people and others records. Pass person= to all.")
    unit, first = kinds.pop(), next(iter(audits.values()))
    limits = {audit.check(above).above for audit in audits.values()}
    above = min(limits)
    values, measure = _quality(audits, quality or {})
    notes = _quality_notes(audits, quality or {}, measure)
    if len(limits) > 1:
        notes.append(
            f"The audits have different limits, and all are held to the lowest, {above:g}."
        )
    rows, changes, details = [], [], []
    for name, audit in audits.items():
        verdict = audit.check(above, allow)
        rows.append(row := _row(audit, verdict) | {"quality": values[name]})
        details.append(
            {"info": audit.info, "verdict": verdict, "trust": words.evidence(audit.info)}
        )
        if "exposed" not in row:
            notes.append(f"{name} only ranks, so it has no count of the exposed.")
        elif "exposed" not in rows[0]:
            continue
        elif (new := _newly_exposed(audit, first, above)) is None:
            argument = "person" if unit == "person" else "ids"
            notes.append(
                f"{name} cannot be matched to the first audit. Give both the same {argument}=."
            )
        else:
            row["newly_exposed"] = len(new)
            changes += [(name, *each) for each in new.itertuples(index=False)]
    table = pd.DataFrame(rows, pd.Index(list(audits), name="name")).reindex(columns=_COLUMNS)
    types = {"exposed": "Int64", "newly_exposed": "Int64", "confirmed": "boolean"}
    facts = {"unit": unit, "above": above, "allow": allow, "measure": measure}
    return Comparison(
        table.astype(types),
        pd.DataFrame(changes, columns=["name", "id", "before", "after"]),
        facts | {"notes": notes, "details": details},
    )
