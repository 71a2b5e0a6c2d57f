"""Which of a pipeline's earlier steps learned from the records, out of the last layer's sight."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils import get_tags

_PER_COLUMN = 8  # numbers, as a scaler or an imputer keeps
_PER_RECORD = 0.1  # numbers for each output column, past which a step can single out records


def _leaves(step: Any) -> Iterator[Any]:
    if isinstance(step, str) or step is None:
        return
    for attribute in ("steps", "transformers_", "transformer_list"):
        if hasattr(step, attribute):
            for _, part, *_ in getattr(step, attribute):
                yield from _leaves(part)
            return
    yield step


def _size(value: Any) -> int:
    """Return how many numbers a fitted attribute holds."""
    if isinstance(value, np.ndarray | pd.Series | pd.DataFrame) or sparse.issparse(value):
        return int(value.size)
    if isinstance(value, Mapping | list | tuple | set):
        return sum(map(_size, value.values() if isinstance(value, Mapping) else value))
    return 1


def _learned(step: Any, records: int) -> bool:
    parameters = step.get_params(deep=False) if hasattr(step, "get_params") else {}
    state = {name: value for name, value in vars(step).items() if name not in parameters}
    for name in ("feature_names_in_", "n_features_in_", "_sklearn_output_config", "stop_words_"):
        state.pop(name, None)
    if not type(step).__module__.startswith("sklearn."):
        return bool(state)  # nothing says whether another library's step read the targets
    if get_tags(step).target_tags.required or parameters.keys() & {"estimator", "score_func"}:
        return True
    try:
        columns = len(step.get_feature_names_out())
    except (AttributeError, ValueError):  # it does not say how many it makes
        columns = getattr(step, "n_features_in_", 1)
    return _size(state) > max(_PER_COLUMN * (columns + 2), _PER_RECORD * records * columns)


def learned_steps(steps: list[Any], records: int) -> list[str]:
    """Return the names of the steps that saw the targets, or fitted much from few records."""
    leaves = (leaf for step in steps for leaf in _leaves(step))
    return list(dict.fromkeys(type(leaf).__name__ for leaf in leaves if _learned(leaf, records)))
