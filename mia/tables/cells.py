"""Turning a column of cells into numbers, dates or text, or saying why that is ambiguous."""

import re

import numpy as np
import pandas as pd

MISSING = ("", "na", "n/a", "nan", "null", "#n/a", "<na>")
_MISSING_NUMBER = (*MISSING, "none", "-", "--", "—", "–", "?", ".")
_MOSTLY = 0.8  # a column with this share of numbers or dates is meant to hold nothing else
_DAY_AND_MONTH = r"\d{1,2}[/.-]\d{1,2}[/.-](?:\d{4}|\d{2})(?:[ ,].*)?"
_YEAR_FIRST = r"\d{4}[/.-]\d{1,2}[/.-]\d{1,2}(?:[ t].*)?"
_MONTHS = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
_NAMED_MONTH = (
    rf"(?:\d{{1,2}}[ -](?:{_MONTHS})[a-z]*|(?:{_MONTHS})[a-z]* \d{{1,2}}),?[ -]\d{{2,4}}(?: .*)?"
)


def as_text(column: pd.Series) -> pd.Series:
    """Every cell as stripped text, with "" for an empty one."""
    return column.astype(object).where(column.notna(), "").map(str).astype(str).str.strip()


def _numbers(text: pd.Series, decimal: str) -> pd.Series:
    """NaN for each cell that is not a number with this decimal mark."""
    group, point = "[ '’{}]".format("," if decimal == "." else "."), re.escape(decimal)
    text = text.str.replace("[\u00a0\u202f]", " ", regex=True).str.replace("−", "-")
    text = text.str.replace(r" ?[$€£¥] ?|^'", "", regex=True)
    text = text.str.replace(r"^\((.*)\)$", r"-\1", regex=True).str.replace(
        r"^(.*\d)-$", r"-\1", regex=True
    )
    scale = np.where(text.str.endswith("%"), 100, 1)
    text = text.str.removesuffix("%").str.strip()
    whole = rf"(?:[1-9]\d{{0,2}}(?:{group}\d{{3}})+|\d+)"
    valid = text.str.fullmatch(rf"[+-]?(?:{whole}(?:{point}\d*)?|{point}\d+)(?:[eE][+-]?\d+)?")
    plain = text.where(valid, "nan").str.replace(group, "", regex=True).str.replace(",", ".")
    return plain.astype(object).astype(float) / scale


def _readings(column: pd.Series) -> tuple[pd.Series, dict[str, pd.Series]]:
    """The cells that are present, and their values under either decimal mark."""
    text = as_text(column)
    text = text[~text.str.lower().isin(_MISSING_NUMBER)]
    stored = column[text.index].map(lambda cell: type(cell) in (int, float)).astype(bool)
    point = _numbers(text, ".")
    return text, {".": point, ",": _numbers(text, ",").mask(stored, point)}


def decimal_mark(frame: pd.DataFrame, delimiter: str) -> str | None:
    """The mark that some column can only be read with, if the columns agree on one."""
    marks = set()
    for name in frame:
        if frame[name].dtype.kind == "O":
            _, values = _readings(frame[name].head(1000))
            marks |= {
                m for m, o in (".,", ",.") if values[m].notna().all() and values[o].isna().any()
            }
    if not marks and delimiter == ",":
        return "."
    return marks.pop() if len(marks) == 1 else None


def _refuse(name: str, text: pd.Series, bad: pd.Series, problem: str) -> ValueError:
    line = bad.idxmax()
    return ValueError(f"Column {name!r} holds {text[line]!r} on line {line}, which {problem}")


def _dates(name: str, text: pd.Series) -> pd.Series | None:
    """Days since 1970, or None if the column is not one of dates."""
    dated = text.str.lower().str.fullmatch(f"{_DAY_AND_MONTH}|{_YEAR_FIRST}|{_NAMED_MONTH}")
    if dated.mean() < _MOSTLY:
        return None
    either = text.str.fullmatch(_DAY_AND_MONTH)
    parts = text[either].str.extract(r"^(\d+)\D(\d+)").astype(int)
    day_first, month_first = (bool((parts[i] > 12).any()) for i in (0, 1))
    day_first |= not month_first and bool(text[either].str.match(r"\d+\.").all())
    if day_first == month_first and (parts[0] != parts[1]).any():
        problem = "may have the day or the month first. Write the dates as 2024-01-31."
        raise _refuse(name, text, parts[0] != parts[1], problem)
    read = [
        pd.to_datetime(text[rows], format="mixed", dayfirst=first, utc=True, errors="coerce")
        for rows, first in ((either, day_first), (dated & ~either, False))
    ]
    epoch, day = pd.Timestamp(0, tz="UTC"), pd.Timedelta(days=1)
    days = pd.concat([(dates - epoch) / day for dates in read if len(dates)]).reindex(text.index)
    if days.isna().any():
        raise _refuse(
            name, text, days.isna(), "is not a date like the rest. Correct it or empty it."
        )
    return days


def typed(name: str, column: pd.Series, decimal: str | None) -> pd.Series:
    """Floats with NaN for what is missing, dates as days, or text with "" for what is missing."""
    if column.dtype.kind in "iuf":
        values = column.astype(float)
        if np.isinf(values).any():
            raise _refuse(name, as_text(column), values.abs() == np.inf, "is infinite. Empty it.")
        return values
    text, readings = _readings(column)
    if text.empty:
        return pd.Series(np.nan, column.index)
    complete = [mark for mark, values in readings.items() if values.notna().all()]
    if len(complete) == 2 and (differ := readings["."] != readings[","]).any():
        if decimal is None:
            problem = (
                "may have a decimal mark or a thousands separator. Pass --decimal . or --decimal ,"
            )
            raise _refuse(name, text, differ, problem)
        complete = [decimal]
    if complete:
        return readings[complete[0]].reindex(column.index)
    if (days := _dates(name, text)) is not None:
        return days.reindex(column.index)
    if (readings["."].notna() | readings[","].notna()).mean() >= _MOSTLY:
        best = min(readings.values(), key=lambda values: values.isna().sum())
        problem = (
            "is not a number like the rest. Correct it, empty it, or pass --ignore for the column."
        )
        raise _refuse(name, text, best.isna(), problem)
    text = as_text(column)
    return text.mask(text.str.lower().isin(MISSING), "")
