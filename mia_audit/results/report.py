"""An audit as a page, as a notebook's output, and as text."""

import textwrap
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from jinja2 import Environment, FileSystemLoader, StrictUndefined
from scipy.special import ndtr, ndtri

from mia._wording import counted, plural
from mia_audit.evidence.estimate import distance_of
from mia_audit.facts import DERIVED, RANKED, Facts
from mia_audit.models.tasks import LARGE_ERROR
from mia_audit.results import words
from mia_audit.results.breakdowns import breakdown
from mia_audit.results.content import shown
from mia_audit.results.gate import uncovered_matter
from mia_audit.results.storage import FORMAT
from mia_audit.results.units import is_tied, ranking, records, sizes, units, with_risks
from mia_audit.results.verdict import Verdict

_ON_PAGE = 15  # of the most exposed records
_IN_NOTEBOOK = 10
_IN_TERMINAL = 5
_LINE_WIDTH = 78


def _rate(share: float) -> str:
    """Write a share, and never as a certainty."""
    if np.isnan(share):
        return "not known"
    return f"{share:.1%}" if share <= 0.99 else "over 99%"


def _chance(share: float) -> str:
    """Write a share likewise, rounded up to a whole percent."""
    return f"{words.percent_up(share)}%" if share <= 0.99 else _rate(share)


TEMPLATES = Environment(
    loader=FileSystemLoader(Path(__file__).with_name("templates")),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
TEMPLATES.globals["ties"] = words.TIES
TEMPLATES.filters.update(
    percent="{:.1%}".format,
    rate=_rate,
    chance=_chance,
    counted=counted,
    plural=plural,
    interval=words.interval,
    reason=words.reason,
    evidence=words.evidence,
)


def _bars(accuracy: pd.Series, above: float) -> list[dict[str, Any]]:
    """Return the bars of a histogram, each with the share of it that is ``over`` the limit."""
    edges = np.arange(50, 101, 5)
    percents = (100 * accuracy).clip(50, 100)
    counts, _ = np.histogram(percents.dropna(), edges)
    counts_over, _ = np.histogram(percents[accuracy > above], edges)
    return [
        {
            "low": low,
            "count": count,
            "label": f"{count:,}" if count < 10_000 else f"{count / 1000:,.0f}k",
            "height": max(np.sqrt(count / max(counts.max(), 1)), 0.03),
            "over": over / max(count, 1),
        }
        for low, count, over in zip(edges[:-1], counts, counts_over, strict=True)
    ]


def _rows(table: pd.DataFrame, positions: np.ndarray, facts: Facts) -> list[dict[str, Any]]:
    top = with_risks(table.iloc[positions])
    rate = ndtr(distance_of(top["risk"]) + ndtri(facts.rates.fpr))
    rate = np.minimum(rate, facts.rates.most(sizes(top))["true_positive_rate"])
    top = top.assign(
        position=positions,
        tied=is_tied(table)[positions],
        true_positive_rate=np.maximum(top["true_positive_rate"], top["by_weights"] * rate),
    )
    return [
        {"id": name, **row} for name, row in zip(top.index, top.to_dict("records"), strict=True)
    ]


def _for_readers(
    table: pd.DataFrame, facts: Facts, above: float, *, show_records: bool = False
) -> pd.DataFrame:
    """Return the table with the reasons that a reader gets to see."""
    if "rare_in" in table and not show_records:  # an earlier release saved all names
        is_named = table["rare_in"].isin(facts.basis.named_columns)
        table = table.assign(rare_in=table["rare_in"].where(is_named, ""))
    if "reason" in table and words.memorises(units(table), above):
        table = table.assign(reason=table["reason"].replace("neither", "memorised, like most"))
    return table


def _can_catch(facts: Facts) -> bool:
    """Return whether the holdout is large enough for any record's p-value to reach the rate."""
    attack = facts.basis.attack
    return attack is None or (attack["records"] + 1) * facts.rates.fpr >= 1


def _context(table: pd.DataFrame, facts: Facts, above: float, listed: int) -> dict[str, Any]:
    """Return what the page and a notebook's output both show."""
    own = units(table)
    people = []
    if own.name == "person":
        people = _rows(own.table, ranking(own.table)[:listed], facts)
    return {
        "facts": facts,
        "subject": facts.subject,
        "basis": facts.basis,
        "unit": own.name,
        "headline": words.headline(own, facts, above),
        "evidence": words.evidence(facts),
        "confirmation": words.confirmation(facts),
        "notes": words.plain_notes(facts),
        "attacks": words.attack_rows(facts),
        "is_ranked": facts.basis.evidence == RANKED,
        "is_rate_rough": facts.basis.evidence != DERIVED,
        "has_caught": "caught" in table and _can_catch(facts),
        "too_few_to_catch": "caught" in table and not _can_catch(facts),
        "explained": "reason" in table,
        "people": people,
        "top": _rows(table, ranking(table)[:listed], facts),
        "bars": _bars(own.table["risk"], above),
        "above": above,
    }


def _caught_texts(table: pd.DataFrame, facts: Facts) -> list[dict[str, Any]]:
    """Return the texts that the attack was surest of. A language model's own order is another."""
    if facts.subject.task != "language" or "caught" not in table:
        return []
    order = np.argsort(table["p_value"].to_numpy(), kind="stable")
    return _rows(table, order[: min(table["caught"].sum(), _ON_PAGE)], facts)


def page(
    table: pd.DataFrame,
    facts: Facts,
    verdict: Verdict,
    record: Callable[[int], Any] | None,
    *,
    is_stated: bool,
) -> str:
    """Return the whole report, as one HTML page that loads nothing and runs nothing.

    It shows the records' content if `record` gives that by row. The verdict's policy `is_stated`
    if the user chose it.
    """
    above = verdict.above
    show_records = record is not None
    table = _for_readers(table, facts, above, show_records=show_records)
    if verdict.outcome == "undecided":
        facts = replace(facts, to_decide="")  # the verdict says it already
    context = _context(table, facts, above, _ON_PAGE)
    caught = _caught_texts(table, facts)
    if record is not None:
        for row in context["top"] + caught:
            row["shown"] = shown(record(row["position"]))
    exposed = [row for row in context["top"] if row["risk"] > above]
    estimates = units(table).table.filter(["attack_accuracy", "weights_accuracy"])
    titles = {"label": "class", "group": facts.subject.groups or "group"}
    breakdowns = [
        breakdown(table, column, above, show_records=show_records) | {"title": title}
        for column, title in titles.items()
        if column in table
    ]
    return TEMPLATES.get_template("report.html").render(
        **context,
        format=FORMAT,
        verdict=verdict,
        stated=is_stated,
        records=len(records(table)),
        rows=len(table),
        caught=caught,
        show_records=show_records,
        labelled=show_records and "label" in table,
        by_leverage="leverage" in table,
        unusual=words.UNUSUAL,
        large_error=LARGE_ERROR,
        breakdowns=breakdowns,
        advice=words.advice(exposed),
        uncovered_matter=facts.release == "model" and uncovered_matter(facts, above),
        simpler=words.simpler(facts),
        one_class=words.ONE_CLASS,
        learns_too_much=facts.basis.evidence == RANKED or (estimates > above).any(axis=None),
    )


def fragment(table: pd.DataFrame, facts: Facts) -> str:
    """Return the caveats, the headline and the top ten, for a notebook."""
    table = _for_readers(table, facts, facts.above)
    context = _context(table, facts, facts.above, _IN_NOTEBOOK)
    template = TEMPLATES.get_template("summary.html")
    return template.render(**context, show_records=False, labelled=False)


def _listed(items: Iterable[object], mark: str) -> str:
    lines = (f"{mark} {item}" for item in items if item)
    return "\n".join(textwrap.fill(line, _LINE_WIDTH, subsequent_indent="  ") for line in lines)


def text(table: pd.DataFrame, facts: Facts) -> str:
    """Return the caveats, the headline and the top five, for a terminal."""
    own = units(_for_readers(table, facts, facts.above))
    first = ranking(own.table)[:_IN_TERMINAL]
    if facts.basis.evidence == RANKED:
        risks = ["separation", "weights_accuracy"]
        # An attack on whole texts misses the short secrets that their order finds.
        if "caught" in table and _can_catch(facts) and facts.subject.task != "language":
            risks += ["p_value", "caught"]
    elif facts.covers_weights:
        risks = ["attack_accuracy", "weights_accuracy"]
    else:
        risks = ["attack_accuracy", "accuracy_low", "accuracy_high"]
    top = own.table.iloc[first].filter(["records", "copies", *risks, "reason", "rare_in"])
    is_revealed = own.table["revealed"].to_numpy()[first]
    for name in top.filter(like="accuracy"):
        top[name] = top[name].map("{:.3f}".format).mask(is_revealed, "certain")

    remarks = []
    if is_tied(own.table)[first].any():
        remarks.append(words.TIES)
    for row in words.attack_rows(facts):
        remarks.append("; ".join(f"{title}: {cell}" for title, cell in row.items()))
    remarks += [words.confirmation(facts), *words.plain_notes(facts)]

    parts = [
        textwrap.fill(f"{words.evidence(facts)} Audit of {facts.subject.model}.", _LINE_WIDTH),
        _listed(facts.caveats, mark="!"),
        textwrap.fill(words.headline(own, facts, facts.above), _LINE_WIDTH),
        top.to_string(formatters={"p_value": "{:.2g}".format}, float_format="{:.3f}".format),
        _listed(remarks, mark="-"),
    ]
    return "\n\n".join(part for part in parts if part)
