"""An audit in words, for someone who has not read the paper."""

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

UNUSUAL = 2  # times the mean leverage
LARGE_ERROR = 2  # times a regression's root mean squared error
TOLERANCE = 0.05  # between predicted and measured accuracy, in a band
_HIGH = 0.75  # halfway between a coin toss and certainty
_GROUPS_SHOWN = 30
_LONGEST_TEXT = 600
_TEMPLATES = Environment(
    loader=FileSystemLoader(Path(__file__).with_name("templates")),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters["percent"] = lambda share: f"{share:.1%}"
# An estimate is never shown as a certainty.
_TEMPLATES.filters["chance"] = lambda share: f"{share:.1%}" if share <= 0.99 else "over 99%"


def ranking(table: pd.DataFrame) -> np.ndarray:
    """Row positions, the most exposed first. Another score orders those that are all certain."""
    second = table["separation" if "separation" in table else "newton"]
    return np.lexsort((-second.to_numpy(), -table["attack_accuracy"].to_numpy()))


def _headline(table: pd.DataFrame) -> str:
    accuracy = table["attack_accuracy"]
    high = int((accuracy >= _HIGH).sum())
    most, typical = (
        f"about {100 * value:.0f}" if value <= 0.99 else "more than 99"
        for value in (accuracy.max(), accuracy.median())
    )
    return (
        f"Asked whether the most exposed record was in the training set, an attacker would be "
        f"right {most} times in 100; for a typical record, {typical}. "
        f"A coin toss gives 50. Of {len(table):,} records, {high:,} "
        f"{'reaches' if high == 1 else 'reach'} {100 * _HIGH:.0f} or more."
    )


def _verdict(info: Mapping[str, Any]) -> str:
    """What a real attack said of the audit, if one was run."""
    if not (found := info.get("verification")):
        return ""
    worst = max(found["bands"], key=lambda band: abs(band["predicted"] - band["measured"]))
    gap, models = worst["predicted"] - worst["measured"], f"{found['shadows']} models"
    attack = (
        f"A real attack on {models} of the same recipe, each with {found['records']:,} records,"
    )
    points = f"{100 * abs(gap):.1f} points"
    if found["confirmed"]:
        return f"{attack} confirmed their audits: no band of risk was off by over {points}."
    return (
        f"{attack} did not confirm their audits to within {100 * TOLERANCE:.0f} points. In the "
        f"band {worst['band']!r} they were {points} too {'high' if gap > 0 else 'low'}, "
        f"and the measurement is uncertain by {100 * worst['error']:.1f}."
    )


def unseen_caveat(what: str, tables: bool = False) -> str:
    """That `what`, which comes before the last layer, may leak too."""
    seen = "the embeddings are measured, and not the layers between them" if tables else ""
    seen = f"and {seen}" if tables else f"is measured, and not {what}"
    return (
        f"Only the last layer {seen}. Whatever else was fitted to these "
        "records leaks as well, so the numbers may be far too low. To measure that, let mia.audit "
        "refit (a network needs train=), or pass records that the model never saw, as holdout."
    )


def _notes(info: Mapping[str, Any]) -> list[str]:
    """Those that are not caveats."""
    notes = [note for note in info["notes"] if note not in info["caveats"]]
    if refits := info.get("refits"):
        return [
            f"The numbers come from {refits} refits of the model, on parts of its records.",
            *notes,
        ]
    if source := info["gain_source"]:
        return [
            f"By the {source}, membership moves the whole model {info['gain']:.1f} times as far as "
            "its last layer alone, and the numbers include that. Held-out records from another "
            "source or period than the training set would overstate it. The numbers are still "
            "rougher than for a linear model, so trust the order more than the level.",
            *notes,
        ]
    return notes


def _by(table: pd.DataFrame, column: str, title: str) -> dict[str, Any]:
    values = table[column]
    if column == "group" and values.dtype.kind in "fiu" and values.nunique() > _GROUPS_SHOWN:
        values = pd.qcut(values, 5, duplicates="drop")
    keys = values.astype(object).where(values.notna(), "(missing)").to_numpy()
    groups = table["attack_accuracy"].groupby(keys, sort=False)
    summary = groups.agg(records="size", mean="mean", highest="max")
    summary["high"] = groups.agg(lambda accuracy: (accuracy >= _HIGH).sum()).astype(int)
    rows = summary.nlargest(_GROUPS_SHOWN, "highest").reset_index(names="name")
    if column == "label":  # a class's place or its worst rate would give a top record's label away
        rows = rows.sort_values("name", key=lambda names: names.map(str)).drop(columns="highest")
    return {"title": title, "rows": rows.to_dict("records"), "hidden": len(summary) - len(rows)}


def _picture(record: Any) -> Any:
    """A PIL image, if `record` is one or has the shape of one."""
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


def _shown(record: Any) -> dict[str, str]:
    """A record as a picture or as text."""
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
    words = "; ".join(
        f"{name}: {value}" if is_row else str(value) for name, value in fields.items()
    )
    return {"text": words[:_LONGEST_TEXT] + "…" * (len(words) > _LONGEST_TEXT)}


def _context(
    table: pd.DataFrame, info: Mapping[str, Any], count: int, record: Callable[[int], Any] | None
) -> dict[str, Any]:
    positions = ranking(table)[:count]
    top = table.iloc[positions]
    rows = [{"id": i, **row} for i, row in zip(top.index, top.to_dict("records"), strict=True)]
    if record:
        for row, position in zip(rows, positions, strict=True):
            row["shown"] = _shown(record(int(position)))
    return {
        "info": info,
        "headline": _headline(table),
        "verdict": _verdict(info),
        "notes": _notes(info),
        "explained": "reason" in table,
        "top": rows,
        "labelled": "label" in table and record is not None,
        "show_records": record is not None,
    }


def page(
    table: pd.DataFrame, info: Mapping[str, Any], record: Callable[[int], Any] | None, version: int
) -> str:
    """The whole report, as one HTML page that loads nothing and runs nothing."""
    edges = np.arange(50, 101, 5)
    counts, _ = np.histogram(100 * table["attack_accuracy"], edges)
    titles = {"label": "class", "group": info.get("groups", "group")}
    return _TEMPLATES.get_template("report.html").render(
        **_context(table, info, 25, record),
        format=version,
        bands=[
            {"low": low, "count": count, "share": count / len(table)}
            for low, count in zip(edges[-2::-1], counts[::-1], strict=True)
        ],
        breakdowns=[
            _by(table, column, title) for column, title in titles.items() if column in table
        ],
        high=_HIGH,
        unusual=UNUSUAL,
        large_error=LARGE_ERROR,
    )


def fragment(table: pd.DataFrame, info: Mapping[str, Any]) -> str:
    """The caveats, the headline and the top ten, for a notebook."""
    return _TEMPLATES.get_template("summary.html").render(_context(table, info, 10, None))


def text(table: pd.DataFrame, info: Mapping[str, Any]) -> str:
    """The caveats, the headline and the top five, for a terminal."""
    top = table.iloc[ranking(table)[:5]].filter(["attack_accuracy", "reason"])

    def listed(notes: list[str], mark: str) -> str:
        return "\n".join(textwrap.fill(f"{mark} {n}", 78, subsequent_indent="  ") for n in notes)

    parts = [
        textwrap.fill(f"Audit of {info['model']}.", 78),
        listed(info["caveats"], "!"),
        textwrap.fill(_headline(table), 78),
        textwrap.fill(_verdict(info), 78),
        top.to_string(float_format="{:.3f}".format),
        listed(_notes(info), "-"),
    ]
    return "\n\n".join(filter(None, parts))
