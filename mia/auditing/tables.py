"""A user's table as ids, targets and a numeric design, with a note for every choice made."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import TfidfVectorizer

from mia.auditing.cells import as_text, decimal_mark, typed
from mia.auditing.sheets import find_column, folded, read_cells
from mia.scores.inputs import TASKS, check_size

_ID_NAME = re.compile(r"(.*[ _.-])?(id|idx|index|uuid)|unnamed 1|row|record", re.IGNORECASE)
_MOST_CLASSES = 20  # a target with more whole numbers than this is taken as a quantity
_MOST_LEVELS = 100
_MOST_WORDS = 200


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
) -> Table:
    """Read a table, its targets and its ids."""
    if task not in TASKS:
        raise ValueError(f"task must be one of {', '.join(TASKS)}, got {task!r}.")
    cells, delimiter = read_cells(path, target)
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
    if task == "auto":
        few = distinct == 2 or (whole and distinct <= min(_MOST_CLASSES, len(values) / 4))
        task = "classification" if is_text or few else "regression"
        if few and not is_text and distinct > 2:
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


def _text_columns(name: str, text: pd.Series, notes: list[str]) -> np.ndarray:
    text = text.map(folded)
    counts = text.value_counts().sort_index().sort_values(ascending=False, kind="stable")
    if len(counts) > max(len(text) / 2, _MOST_CLASSES):
        if text.str.contains(" ").mean() < 0.5:
            notes.append(f"Column {name!r} looks like an identifier, and was not used.")
            return np.empty((len(text), 0))
        words = TfidfVectorizer(max_features=_MOST_WORDS, token_pattern=r"\w+").fit_transform(text)
        notes.append(
            f"Column {name!r} was read as free text, by its {words.shape[1]} commonest words."
        )
        return np.asarray(words.toarray())
    if len(counts) > _MOST_LEVELS:
        notes.append(f"Only the {_MOST_LEVELS} commonest values of {name!r} were told apart.")
    levels = counts.index[:_MOST_LEVELS]
    return np.asarray(levels.get_indexer(pd.Index(text))[:, None] == np.arange(len(levels)), float)


def design(table: Table) -> np.ndarray:
    """The inputs as numbers: quantities standardised, categories one-hot, free text by its words.

    A missing number becomes its column's median, and is flagged in one more column. Missing text
    is a category of its own.
    """
    parts, missing = [np.empty((len(table.cells), 0))], {}
    for name in table.inputs:
        values = typed(name, table.cells[name], table.decimal)
        absent = values.isna() if values.dtype.kind == "f" else values == ""
        if absent.any():
            missing[name] = int(absent.sum())
        if absent.all():
            continue
        if values.dtype.kind != "f":
            parts.append(_text_columns(name, values, table.notes))
        else:
            numbers = values.fillna(values.median()).to_numpy()
            spread = numbers.std() if np.ptp(numbers) else 1
            parts.append(((numbers - numbers.mean()) / spread)[:, None])
            parts += [absent.to_numpy(float)[:, None]] * bool(absent.any())
        check_size(len(values), sum(part.shape[1] for part in parts), 1)
    if missing:
        counts = ", ".join(f"{count} in {name!r}" for name, count in missing.items())
        table.notes.append(
            f"Missing values ({counts}): a number was replaced by its column's median and flagged, "
            "and text became a category of its own."
        )
    if not (matrix := np.concatenate(parts, axis=1)).shape[1]:
        raise ValueError(
            "The table has no usable column besides the target. Add the model's inputs."
        )
    return matrix
