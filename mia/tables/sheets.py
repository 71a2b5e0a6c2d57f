"""Reading the cells of a CSV, TSV, xlsx or Parquet file, and finding the table among them."""

import csv
import io
import zipfile
from codecs import BOM_UTF8
from collections import Counter
from itertools import islice
from pathlib import Path
from typing import Any

import openpyxl
import pandas as pd
import pyarrow.parquet as pq
from bs4 import UnicodeDammit

SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".parquet")
LARGEST_BYTES = 2**30  # of text, or of a workbook once unpacked
LARGEST_CELLS = 2 * 10**8  # of a Parquet file
_HEADER_WITHIN = 50
_TOTALS = ("total", "totals", "grand total", "sum")

Grid = list[tuple[int, list[Any]]]  # each row with its line number


def folded(name: Any) -> str:
    """A name or label without the case and spacing that people vary."""
    return " ".join(str(name).split()).casefold()


def _check_size(path: Path, size: int, limit: int, unit: str) -> None:
    if size > limit:
        raise ValueError(
            f"{path.name} holds {size:,} {unit}, past the limit of {limit:,}. Fit your model in "
            "Python and call mia.audit, or pass its features as .npz."
        )


def _decode(path: Path, encoding: str | None) -> str:
    if len(raw := path.read_bytes()) <= len(BOM_UTF8):
        raise ValueError(f"{path.name} is empty.")
    if encoding is None:
        usual = ["utf-8", "cp1252", "latin-1"]
        return UnicodeDammit(raw, user_encodings=usual).unicode_markup or ""
    try:
        return raw.decode(encoding).removeprefix("\ufeff")
    except (LookupError, UnicodeError) as error:
        message = f"{path.name} cannot be read as {encoding} ({error}). Pass another --encoding."
        raise ValueError(message) from error


def _text_grid(path: Path, wanted: str, encoding: str | None) -> tuple[Grid, str]:
    text = _decode(path, encoding).rstrip("\x1a")
    if "\0" in text[:4096]:
        raise ValueError(f"{path.name} is not plain text. Save it as CSV, or pass its --encoding.")
    csv.field_size_limit(LARGEST_BYTES)

    def rows(delimiter: str, quoting: Any = csv.QUOTE_MINIMAL, strict: bool = False) -> Any:
        lines = io.StringIO(text, newline="")
        return csv.reader(
            lines, delimiter=delimiter, skipinitialspace=True, quoting=quoting, strict=strict
        )

    def merit(delimiter: str) -> tuple[bool, int, int]:
        sample = [row for row in islice(rows(delimiter), 4 * _HEADER_WITHIN) if len(row) > 1]
        named = any(wanted in map(folded, row) for row in sample[:_HEADER_WITHIN])
        width, count = (Counter(map(len, sample)).most_common(1) or [(0, 0)])[0]
        return named, count, width

    delimiter = max("\t;,|", key=merit)
    # Tab-separated text is often written with no quoting at all, and holds stray quotes.
    for quoting in (csv.QUOTE_MINIMAL, csv.QUOTE_NONE)[: 1 + (delimiter == "\t")]:
        reader = rows(delimiter, quoting, strict=True)
        try:
            return [(reader.line_num, row) for row in reader], delimiter
        except csv.Error as error:
            problem = f"{path.name} has an unmatched quote by line {reader.line_num} ({error})."
    raise ValueError(f"{problem} Close it, or double it if it is part of the text.")


def _workbook_grid(path: Path, wanted: str) -> Grid:
    try:
        with zipfile.ZipFile(path) as archive:
            _check_size(path, sum(m.file_size for m in archive.infolist()), LARGEST_BYTES, "bytes")
        book = openpyxl.load_workbook(path, read_only=True, data_only=True)
    except (zipfile.BadZipFile, KeyError) as error:
        raise ValueError(
            f"{path.name} is not an Excel workbook. Save it again as .xlsx."
        ) from error
    try:
        for sheet in book.worksheets:
            sheet.reset_dimensions()  # some programs write wrong ones
        sheets = [
            sheet
            for sheet in book.worksheets
            if any(wanted in map(folded, row) for row in islice(sheet.values, _HEADER_WITHIN))
        ] or book.worksheets[:1]
        if len(sheets) > 1:
            titles = [sheet.title for sheet in sheets]
            raise ValueError(
                f"The sheets {titles} all have that column. Save the one you mean alone."
            )
        rows = sheets[0].values
        return [
            (i, ["" if cell is None else cell for cell in row]) for i, row in enumerate(rows, 1)
        ]
    finally:
        book.close()


def _filled(row: list[Any]) -> int:
    return sum(bool(str(cell).strip()) for cell in row)


def _frame(path: Path, grid: Grid, wanted: str, ragged: bool) -> pd.DataFrame:
    grid = [(line, row) for line, row in grid if _filled(row)]
    if not grid:
        raise ValueError(f"{path.name} is empty.")
    start = grid[:_HEADER_WITHIN]
    named = [i for i, (_, row) in enumerate(start) if wanted in map(folded, row)]
    at = max(named or range(len(start)), key=lambda i: _filled(start[i][1]))
    header, body = [str(cell).strip() for cell in grid[at][1]], grid[at + 1 :]
    if not named:
        return pd.DataFrame(columns=header)  # for the message that lists the columns
    if ragged:  # a workbook omits a row's last empty cells
        header += [""] * (max((len(row) for _, row in body), default=0) - len(header))
    width = max(i for i, name in enumerate(header) if name) + 1
    for line, row in body:
        if _filled(row[len(header) :]) or (len(row) < width and not ragged):
            raise ValueError(
                f"Line {line} of {path.name} has {len(row)} fields and the header has "
                f"{len(header)}. Remove it if it is a note, or quote text that holds the separator."
            )
        if list(map(folded, row[:width])) == list(map(folded, header[:width])):
            raise ValueError(f"Line {line} of {path.name} repeats the header. Remove it.")
    if body and (first := next(c for c in map(folded, body[-1][1]) if c)).rstrip(":") in _TOTALS:
        raise ValueError(f"Line {body[-1][0]} of {path.name} looks like a {first} row. Remove it.")
    cells = [(row + [""] * len(header))[: len(header)] for _, row in body]
    frame = pd.DataFrame(cells, [line for line, _ in body], header, dtype=object)
    used = [bool(name or _filled(frame.iloc[:, i].tolist())) for i, name in enumerate(header)]
    frame = frame.loc[:, used]
    frame.columns = [name or f"unnamed {i + 1}" for i, name in enumerate(frame.columns)]
    return frame


def read_cells(path: Path, column: str, encoding: str | None) -> tuple[pd.DataFrame, str]:
    """The table whose header holds `column`, indexed by line number, and its delimiter if any."""
    suffix, wanted, delimiter = path.suffix.lower(), folded(column), ""
    if suffix not in SUFFIXES:
        raise ValueError(f"Cannot read {path.name}. Save it as one of {', '.join(SUFFIXES)}.")
    if suffix == ".parquet":
        try:
            metadata = pq.read_metadata(path)
        except ValueError as error:
            raise ValueError(f"{path.name} is not a whole Parquet file. Save it again.") from error
        _check_size(path, metadata.num_rows * metadata.num_columns, LARGEST_CELLS, "cells")
        frame = pd.read_parquet(path)
        frame = frame.reset_index(drop=not any(frame.index.names)).rename(columns=str)
        frame.index += 1
    elif suffix == ".xlsx":
        frame = _frame(path, _workbook_grid(path, wanted), wanted, ragged=True)
    else:
        _check_size(path, path.stat().st_size, LARGEST_BYTES, "bytes")
        grid, delimiter = _text_grid(path, wanted, encoding)
        frame = _frame(path, grid, wanted, ragged=False)
    find_column(frame, column)
    if repeated := [name for name, count in Counter(map(folded, frame)).items() if count > 1]:
        raise ValueError(f"{path.name} has two columns called {repeated[0]!r}. Rename one.")
    if frame.empty:
        raise ValueError(f"{path.name} has a header and no records.")
    return frame, delimiter


def find_column(frame: pd.DataFrame, name: str) -> str:
    """The column called `name`, in any letter case."""
    for column in frame.columns:
        if folded(column) == folded(name):
            return str(column)
    raise ValueError(
        f"There is no column {name!r}. The columns are: {', '.join(frame.columns[:40])}."
    )
