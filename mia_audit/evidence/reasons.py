"""What sets each record apart: its target, its inputs, or how refits without it treat it."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from mia_audit._arrays import MOST_CATEGORIES, as_pandas
from mia_audit.evidence.estimate import Estimate
from mia_audit.models.tasks import LARGE_ERROR, Labelled, UserSignal

FEW = 5  # the most records that have a rare value, as a count
_RARE_SHARE = 0.01  # and as a share
_INDICATOR = 0.95  # the share of one value in a column that only marks a few records
_FENCE = 3  # interquartile ranges beyond a quartile, from which Tukey calls a value far out


class RefitReasons:
    """What sets each of the `members` apart, in its inputs and in the refits that lack it."""

    def __init__(self, members: Labelled) -> None:
        self._members = members
        inputs = members.reading.inputs()
        self._rare = rare_columns(inputs)
        self.named_columns = nameable_columns(inputs, self._rare.get("rare_in", ()))

    def columns(self) -> dict[str, np.ndarray]:
        """Return ``rare_in``, without the names of indicators, which are a record's own value."""
        if not self._rare:
            return {}
        names = self._rare["rare_in"]
        return {"rare_in": np.where(np.isin(names, self.named_columns), names, "")}

    def added_to(self, estimate: Estimate, signals: np.ndarray, counts: np.ndarray) -> Estimate:
        """Give reasons to an estimate of a model that shows none by itself.

        `signals` is models × records × signals, and `counts` is models × units.
        """
        members = self._members
        if members.layer is not None or isinstance(members, UserSignal):
            return estimate
        is_out = (counts == counts.min(0))[:, members.units, None]
        outside = members.bounded(signals).mean(0, where=is_out)
        reasons = measured_reasons(members, outside, self._rare.get("rare_in", ""))
        return replace(estimate, reasons=reasons)


def rare_columns(inputs: Any) -> dict[str, np.ndarray]:
    """Return ``rare_in``: the column in which each record's value is rarest, or else ""."""
    frame = _as_frame(inputs)
    if frame is None:
        return {}
    few = int(np.clip(_RARE_SHARE * len(frame), 1, FEW))
    fewest = np.full(len(frame), np.inf)
    names = np.full(len(frame), "", dtype=object)
    for name, values in frame.items():
        if values.dtype == object:  # its cells may not be hashable
            values = values.map(repr)
        counts = _rarity(values, few)
        names[counts < fewest] = str(name)
        fewest = np.minimum(fewest, counts)
    return {"rare_in": names}


def nameable_columns(inputs: Any, names: Iterable[str]) -> list[str]:
    """Return those of `names` that a report may name. An indicator's name is its rare value."""
    wanted = set(names) - {""}
    if not wanted:
        return []
    frame = _as_frame(inputs)
    if frame is None:
        return []
    return [
        str(name)
        for name, values in frame.items()
        if str(name) in wanted and not _is_indicator(values)
    ]


def measured_reasons(members: Labelled, outside: np.ndarray, rare_in: Any) -> np.ndarray:
    """Return what sets each record apart. `outside` has its mean signals in the refits without it.

    That is the first that holds of an extreme target, a target or label that those refits do not
    predict, and a rare value.
    """
    if members.watches_residuals:
        is_extreme = _has_extreme_target(members)
        surprise = "surprising target"
        is_off = np.abs(outside) > LARGE_ERROR * np.sqrt(np.square(outside).mean(axis=0))
    else:
        is_extreme = np.zeros(len(outside), dtype=bool)
        surprise = "surprising label"
        is_off = outside < _least_predicted_signal(members)
    is_rare = np.broadcast_to(rare_in != "", is_extreme.shape)
    return np.select(
        [is_extreme, is_off.any(axis=1), is_rare],
        ["extreme target", surprise, "rare value"],
        default="neither",
    )


def _as_frame(inputs: Any) -> pd.DataFrame | None:
    if isinstance(inputs, np.ndarray) and inputs.ndim == 2:
        return pd.DataFrame(inputs).infer_objects()
    inputs = as_pandas(inputs)
    return inputs if isinstance(inputs, pd.DataFrame) else None


def _is_indicator(values: pd.Series) -> bool:
    commonest = values.map(repr).value_counts().iloc[0]
    return bool(commonest >= _INDICATOR * len(values))


def _rarity(values: pd.Series, few: int) -> np.ndarray:
    """Return how many records share each one's value, or lie as far out. Infinite past `few`."""
    codes, _ = pd.factorize(values, use_na_sentinel=False)
    sizes = np.bincount(codes)
    is_number = values.dtype.kind in "iuf"
    is_mostly_common = np.mean(sizes[codes] > few) >= 0.5
    is_quantity = is_number and (sizes > few).sum() > MOST_CATEGORIES
    if is_mostly_common and not is_quantity:
        counts = sizes[codes].astype(float)
    elif is_number:
        counts = _as_far_out(values.astype(float))
    else:  # ids or texts, among which a value of one's own is usual
        return np.full(len(values), np.inf)
    return np.where(counts <= few, counts, np.inf)


def _as_far_out(values: pd.Series) -> np.ndarray:
    """Return how many values lie at least as far out as each. Infinite within Tukey's fences."""
    low, high = values.quantile([0.25, 0.75])
    is_far = (values - (low + high) / 2).abs() > (_FENCE + 0.5) * (high - low)
    from_nearer_end = np.minimum(values.rank(method="max"), (-values).rank(method="max"))
    return np.where(is_far, from_nearer_end, np.inf)


def _has_extreme_target(members: Labelled) -> np.ndarray:
    count = len(members.targets)
    few = max(int(_RARE_SHARE * count), 1)
    is_extreme = np.zeros(count, dtype=bool)
    for _, targets in pd.DataFrame(members.targets).items():
        is_extreme |= _rarity(targets, few) < np.inf
    return is_extreme


def _least_predicted_signal(members: Labelled) -> float:
    """Return the signal below which a classifier does not predict the record's label."""
    if not members.has_margins:  # the signal is minus an error
        return -1
    # A label with less than an even share of the probability is not the prediction.
    other_classes = len(members.classes) - 1 if members.classes else 1
    return -np.log(other_classes)
