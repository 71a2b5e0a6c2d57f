"""A user's table as ids, targets and input columns, with a note for every choice made."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from mia.scores.task import choose_task
from mia.tables.cells import as_text, decimal_mark, typed
from mia.tables.sheets import find_column, folded, read_cells

_ID_NAME = re.compile(r"(.*[ _.-])?(id|idx|index|uuid)|unnamed 1|row|record", re.IGNORECASE)


@dataclass
class Table:
    """The records that have a target."""

    cells: pd.DataFrame  # as they were written, indexed by line number
    inputs: list[str]
    targets: np.ndarray
    ids: pd.Index
    task: str
    decimal: str | None
    notes: list[str]


def _canonical(text: pd.Series) -> pd.Series:
    """One spelling, the commonest, for values that differ only in case or spacing."""
    keys, counts = text.map(folded), text.value_counts().sort_index().sort_values(kind="stable")
    return keys.map({folded(spelling): spelling for spelling in counts.index})


def _id_column(cells: pd.DataFrame, target: str) -> str | None:
    for name in cells.columns:
        looks_like = _ID_NAME.fullmatch(name) or name.endswith(("Id", "ID"))
        if name != target and looks_like and as_text(cells[name]).is_unique:
            return str(name)
    return None


def read_table(
    path: Path,
    target: str,
    *,
    task: str = "auto",
    id_column: str | None = None,
    ignore: Sequence[str] = (),
    decimal: str | None = None,
    encoding: str | None = None,
) -> Table:
    """Read a table, its targets and its ids."""
    cells, delimiter = read_cells(path, target, encoding)
    target, notes = find_column(cells, target), []
    decimal = decimal or decimal_mark(cells, delimiter)
    id_column = find_column(cells, id_column) if id_column else _id_column(cells, target)
    ids = (
        pd.RangeIndex(len(cells), name="record")
        if id_column is None
        else pd.Index(as_text(cells[id_column]))
    )
    if id_column is None:
        notes.append("The table has no id column, so records are numbered from 0 below the header.")
    elif ids.has_duplicates:
        notes.append(f"{ids.duplicated().sum()} ids in {id_column!r} repeat an earlier one.")

    values = typed(target, cells[target], decimal)
    is_text = values.dtype.kind != "f"
    known = (values != "" if is_text else values.notna()).to_numpy()
    if not known.all():
        lines = ", ".join(map(str, cells.index[~known][:10])) + ", ..." * int((~known).sum() > 10)
        notes.append(
            f"{(~known).sum()} rows have no {target!r} and were not scored (lines {lines})."
        )
    values = _canonical(values[known]) if is_text else values[known]
    if (distinct := values.nunique()) < 2:
        raise ValueError(f"Column {target!r} has fewer than two values: there is nothing to learn.")
    whole = not is_text and bool((values == values.round()).all())
    guessed, task = task == "auto", choose_task(task, values.to_numpy(), None)
    if guessed and task == "classification" and not is_text and distinct > 2:
        notes.append(
            f"The {distinct} whole numbers in {target!r} were taken as classes. "
            "Pass --task regression if they are quantities."
        )
    if is_text and task == "regression":
        raise ValueError(f"Column {target!r} holds text such as {values.iloc[0]!r}, not numbers.")
    if task == "classification" and distinct > max(2, len(values) / 2):
        raise ValueError(
            f"Column {target!r} has {distinct} values, too many for classes. Pick another."
        )
    targets = values.to_numpy(int if whole and task == "classification" else None)
    left_out = {target, id_column, *(find_column(cells, name) for name in ignore)}
    inputs = [name for name in cells.columns if name not in left_out]
    return Table(cells[known], inputs, targets, ids[known], task, decimal, notes)
