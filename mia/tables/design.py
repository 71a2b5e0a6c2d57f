"""A table's input columns as numbers, each by the scikit-learn transformer that suits it."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import MissingIndicator, SimpleImputer
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder

from mia.scores.records import check_size
from mia.tables.cells import typed
from mia.tables.sheets import folded
from mia.tables.table import Table

_ALWAYS_CATEGORIES = 20  # more values than this, and than half of the rows, are ids or free text
_MOST_LEVELS = 100
_MOST_WORDS = 200


def _standardise(column: np.ndarray) -> Any:
    # StandardScaler's last digits differ, and stores are keyed by a digest of these very numbers.
    return (column - column.mean()) / (column.std() if np.ptp(column) else 1)


def _quantities(values: pd.Series) -> Any:
    standardised = make_pipeline(
        SimpleImputer(strategy="median"), FunctionTransformer(_standardise)
    )
    return make_union(standardised, MissingIndicator()).fit_transform(values.to_numpy()[:, None])


def _text(name: str, text: pd.Series, notes: list[str]) -> Any:
    counts = text.value_counts().sort_index().sort_values(ascending=False, kind="stable")
    if len(counts) <= max(len(text) / 2, _ALWAYS_CATEGORIES):
        if len(counts) > _MOST_LEVELS:
            notes.append(f"Only the {_MOST_LEVELS} commonest values of {name!r} were told apart.")
        levels = counts.index[:_MOST_LEVELS].tolist()
        encoder = OneHotEncoder(categories=[levels], handle_unknown="ignore")
        return encoder.fit_transform(text.to_numpy(object)[:, None])
    if text.str.contains(" ").mean() < 0.5:
        notes.append(f"Column {name!r} looks like an identifier, and was not used.")
        return np.empty((len(text), 0))
    words = TfidfVectorizer(max_features=_MOST_WORDS, token_pattern=r"\w+").fit_transform(text)
    notes.append(f"Column {name!r} was read as free text, by its {words.shape[1]} commonest words.")
    return words


def design(table: Table) -> np.ndarray:
    """The inputs as numbers: quantities standardised, categories one-hot, free text by its words.

    A missing number becomes its column's median, and is flagged in one more column. Missing text
    is a category of its own.
    """
    parts, missing = [], {}
    for name in table.inputs:
        values = typed(name, table.cells[name], table.decimal)
        is_text = values.dtype.kind != "f"
        if (absent := values == "" if is_text else values.isna()).any():
            missing[name] = int(absent.sum())
        if not absent.all():
            part = _text(name, values.map(folded), table.notes) if is_text else _quantities(values)
            parts.append(part)
        check_size(len(values), sum(part.shape[1] for part in parts), 1)
    if missing:
        counts = ", ".join(f"{count} in {name!r}" for name, count in missing.items())
        table.notes.append(
            f"Missing values ({counts}): a number was replaced by its column's median and flagged, "
            "and text became a category of its own."
        )
    if not any(part.shape[1] for part in parts):
        raise ValueError("The table has no usable column but the target. Add the model's inputs.")
    return np.hstack([part.toarray() if sparse.issparse(part) else part for part in parts])
