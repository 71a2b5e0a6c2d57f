"""An audit as a page, as a notebook's output, and as text."""

import base64
import io
import textwrap
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from jinja2 import Environment, FileSystemLoader, StrictUndefined

from mia._extras import require
from mia._wording import counted, plural
from mia.auditing.exposure.estimate import DERIVED, RANKED
from mia.auditing.models.model import Marked
from mia.auditing.models.tasks import LARGE_ERROR
from mia.auditing.results import words
from mia.auditing.results.breakdowns import breakdown
from mia.auditing.results.gate import ABOVE
from mia.auditing.results.units import is_tied, ranking, records, units
from mia.auditing.results.verdict import Verdict

UNUSUAL = 2  # times the mean leverage
_LISTED = 15
_LONGEST_TEXT = 600
TEMPLATES = Environment(
    loader=FileSystemLoader(Path(__file__).with_name("templates")),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
TEMPLATES.filters |= {"percent": "{:.1%}".format, "counted": counted, "plural": plural}
TEMPLATES.globals["ties"] = words.TIES
TEMPLATES.filters |= {"interval": words.interval, "reason": words.reason}


def _rate(share: float, written: Callable[[float], str]) -> str:
    """Write a share, and never as a certainty."""
    return "not known" if np.isnan(share) else written(share) if share <= 0.99 else "over 99%"


TEMPLATES.filters["chance"] = lambda share: _rate(share, lambda s: f"{words.percent_up(s)}%")
TEMPLATES.filters["rate"] = lambda share: _rate(share, "{:.1%}".format)


def _bars(accuracy: pd.Series, above: float) -> list[dict[str, Any]]:
    edges = np.arange(50, 101, 5)
    counts, over = (
        np.histogram((100 * some).clip(50, 100), edges)[0]
        for some in (accuracy.dropna(), accuracy[accuracy > above])
    )
    return [
        {
            "low": low,
            "count": count,
            "label": f"{count:,}" if count < 10_000 else f"{count / 1000:,.0f}k",
            "height": max(np.sqrt(count / max(counts.max(), 1)), 0.03),
            "over": high / max(count, 1),
        }
        for low, count, high in zip(edges, counts, over, strict=False)
    ]


def _picture(record: Any) -> Any:
    """Return a PIL image, if `record` is one or has the shape of one."""
    if hasattr(record, "getpixel"):
        return record.convert("RGB")
    is_numeric = isinstance(record, np.ndarray) and record.dtype.kind in "uif"
    if not is_numeric or record.ndim not in (2, 3):
        return None
    if record.ndim == 3 and record.shape[2] not in (1, 3):
        if record.shape[0] not in (1, 3):
            return None
        record = record.transpose(1, 2, 0)
    pixels = np.broadcast_to(np.atleast_3d(record), (*record.shape[:2], 3)).astype(float)
    pixels = 255 * (pixels - pixels.min()) / (np.ptp(pixels) or 1)
    return require("PIL.Image", "transformers").fromarray(pixels.astype(np.uint8))


def _shown(record: Any) -> dict[str, Any]:
    """Return a record as a picture or as text."""
    if isinstance(record, Marked):
        return {"pieces": record}
    is_row = isinstance(record, Mapping | pd.Series)
    fields = dict(record.items()) if is_row else {"": record}
    for name, value in fields.items():
        if isinstance(value, torch.Tensor):
            value = value.detach().cpu()
            fields[name] = (value.float() if value.is_floating_point() else value).numpy()
        if (picture := _picture(fields[name])) is not None:
            picture.thumbnail((128, 128))
            picture.save(buffer := io.BytesIO(), "PNG")
            return {"png": base64.b64encode(buffer.getvalue()).decode()}
    line = "; ".join(f"{name}: {value}" if is_row else str(value) for name, value in fields.items())
    return {"text": f"{line[:_LONGEST_TEXT]}…" if len(line) > _LONGEST_TEXT else line}


def _rows(table: pd.DataFrame, positions: np.ndarray) -> list[dict[str, Any]]:
    top = table.iloc[positions].assign(position=positions, tied=is_tied(table)[positions])
    return [{"id": i, **row} for i, row in zip(top.index, top.to_dict("records"), strict=True)]


def _for_readers(
    table: pd.DataFrame, info: Mapping[str, Any], above: float, show_records: bool = False
) -> pd.DataFrame:
    """Return the table with the reasons that a reader gets to see."""
    if "rare_in" in table and not show_records:
        is_named = table["rare_in"].isin(info["named_columns"])
        table = table.assign(rare_in=table["rare_in"].where(is_named, ""))
    if "reason" in table and words.memorises(units(table), above):
        table = table.assign(reason=table["reason"].replace("neither", "memorised, like most"))
    return table


def _context(
    table: pd.DataFrame, info: Mapping[str, Any], count: int, above: float
) -> dict[str, Any]:
    own = units(table)
    return {
        "info": info,
        "unit": own.name,
        "headline": words.headline(own, above, info),
        "evidence": words.evidence(info),
        "confirmation": words.confirmation(info),
        "is_rate_rough": info["evidence"] != DERIVED,
        "notes": words.plain_notes(info),
        "attacks": words.attack_rows(info),
        "is_ranked": info["evidence"] == RANKED,
        "has_caught": "caught" in table,
        "explained": "reason" in table,
        "people": _rows(own.table, ranking(own.table)[:count]) if own.name == "person" else [],
        "top": _rows(table, ranking(table)[:count]),
        "bars": _bars(own.table["attack_accuracy"], above),
        "labelled": False,
        "show_records": False,
    }


def page(
    table: pd.DataFrame,
    info: Mapping[str, Any],
    verdict: Verdict,
    record: Callable[[int], Any] | None,
    **more: Any,
) -> str:
    """Return the whole report, as one HTML page that loads nothing and runs nothing."""
    table = _for_readers(table, info, verdict.above, bool(record))
    said = {"to_decide": ""} if verdict.outcome == "undecided" else {}  # by the verdict
    context = _context(table, {**info, **said}, _LISTED, verdict.above)
    context["caught"] = []
    if info["task"] == "language" and "caught" in table:  # its order is not the attack's
        order = np.argsort(table["p_value"].to_numpy(), kind="stable")
        context["caught"] = _rows(table, order[: min(table["caught"].sum(), _LISTED)])
    if record:
        context |= {"labelled": "label" in table, "show_records": True}
        for row in context["top"] + context["caught"]:
            row["shown"] = _shown(record(row["position"]))
    titles = {"label": "class", "group": info.get("groups", "group")}
    return TEMPLATES.get_template("report.html").render(
        **context,
        **more,
        verdict=verdict,
        advice=words.advice(
            [r for r in context["top"] if r["revealed"] or r["attack_accuracy"] > verdict.above]
        ),
        by_leverage="leverage" in table,
        records=len(records(table)),
        breakdowns=[
            breakdown(table, column, verdict.above, bool(record)) | {"title": title}
            for column, title in titles.items()
            if column in table
        ],
        unusual=UNUSUAL,
        large_error=LARGE_ERROR,
    )


def fragment(table: pd.DataFrame, info: Mapping[str, Any]) -> str:
    """Return the caveats, the headline and the top ten, for a notebook."""
    above = info.get("above", ABOVE)
    context = _context(_for_readers(table, info, above), info, 10, above)
    return TEMPLATES.get_template("summary.html").render(context)


def text(table: pd.DataFrame, info: Mapping[str, Any]) -> str:
    """Return the caveats, the headline and the top five, for a terminal."""
    own = units(_for_readers(table, info, info.get("above", ABOVE)))
    top = own.table.iloc[first := ranking(own.table)[:5]]
    ties = words.TIES if is_tied(own.table)[first].any() else ""
    risks = ["attack_accuracy", "accuracy_low", "accuracy_high", "reason", "rare_in"]
    if info["evidence"] == RANKED:
        risks = ["separation", "p_value", "caught", "reason", "rare_in"]
    top = top.filter(["records", "copies", *risks])
    attacks = ["; ".join(f"{k}: {v}" for k, v in row.items()) for row in words.attack_rows(info)]

    def listed(notes: list[str], mark: str) -> str:
        return "\n".join(
            textwrap.fill(f"{mark} {n}", 78, subsequent_indent="  ") for n in notes if n
        )

    parts = [
        textwrap.fill(f"{words.evidence(info)} Audit of {info['model']}.", 78),
        listed(info["caveats"], "!"),
        textwrap.fill(words.headline(own, info.get("above", ABOVE), info), 78),
        top.to_string(formatters={"p_value": "{:.2g}".format}, float_format="{:.3f}".format),
        listed([ties, *attacks, words.confirmation(info), *words.plain_notes(info)], "-"),
    ]
    return "\n\n".join(filter(None, parts))
