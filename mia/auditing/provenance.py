"""The facts by which a reader knows what was audited, and how well the model does its job."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy import sparse
from sklearn.metrics import r2_score, roc_auc_score

from mia._arrays import as_array, slices
from mia.exposure.law import Estimate, Law
from mia.models.labels import Labelled, predicted_classes

_SAMPLED = 256  # records of a data set that would have to be decoded again
TRACK_RECORD = Path(__file__).with_name("track_record.json")


def _content(value: Any) -> Iterator[bytes]:
    if isinstance(value, pd.DataFrame):
        value = dict(value.items())
    if sparse.issparse(value):
        value = sparse.find(value)
    if isinstance(value, Mapping | list | tuple):
        for part in value.items() if isinstance(value, Mapping) else value:
            yield from _content(part)
    elif isinstance(value, np.ndarray | torch.Tensor | pd.Series) and value.ndim:
        for rows in slices(len(value), 4096):
            part = as_array(value.iloc[rows] if isinstance(value, pd.Series) else value[rows])
            yield repr(part.tolist()).encode() if part.dtype == object else part.tobytes()
    else:
        yield np.asarray(value).tobytes() if hasattr(value, "getpixel") else repr(value).encode()


def fingerprint(inputs: Any, members: Labelled) -> dict[str, str]:
    """A SHA-256 digest of the records in their order, and what it covers."""
    total, count, record = hashlib.sha256(), len(members.targets), members.reading.record
    covers, in_memory = "inputs and targets", np.ndarray | torch.Tensor | pd.DataFrame | pd.Series
    if not (isinstance(inputs, in_memory | Mapping | list) or sparse.issparse(inputs)):
        rows = range(0, count, -(-count // _SAMPLED)) if record else range(0)
        inputs = [record(row) for row in rows if record]
        covers = covers if len(rows) == count else f"the targets and {len(rows)} of the inputs"
    for part in _content([inputs, np.asarray(members.targets)]):
        total.update(part)
    return {"fingerprint": total.hexdigest(), "fingerprint_of": covers}


def file_fingerprint(path: Path) -> dict[str, str]:
    """What ``sha256sum`` prints for it."""
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    return {"fingerprint": digest, "fingerprint_of": f"the file {path.name}"}


def with_quality(estimate: Estimate[Law], held_out: Labelled | None) -> Estimate[Law]:
    """With R², the AUC of two classes, or else the accuracy, on records the model never saw."""
    if held_out is None:
        return estimate
    reading, labels = held_out.reading, held_out.labels
    outputs = reading.outputs
    if held_out.task == "regression":
        predictions = np.exp(outputs) if reading.power else outputs
        measure, value = "R²", r2_score(as_array(reading.targets), predictions)
    elif labels is None:
        measure, value = "accuracy", np.mean((outputs > 0) == held_out.targets)
    elif outputs.shape[1] <= 2 and np.ptp(labels):
        odds = outputs[:, -1] - outputs[:, :-1].sum(1)
        measure, value = "AUC", roc_auc_score(labels, odds)
    else:
        measure, value = "accuracy", np.mean(predicted_classes(outputs) == labels)
    quality = {"measure": measure, "value": float(value), "records": len(outputs)}
    return replace(estimate, facts=estimate.facts | {"quality": quality})


def track_record(info: Mapping[str, Any], has_people: bool) -> dict[str, Any] | None:
    """How far audits of this kind were from a real attack, in the book's recorded runs."""
    if info["gain_source"]:
        kind = "network with refits" if info["refits"] else "network"
    elif info["refits"]:
        kind = "refits"
    else:
        kind = "network alone" if info["learned_features"] else "last layer"
    measured = json.loads(TRACK_RECORD.read_text(encoding="utf-8"))
    found: dict[str, Any] | None = measured.get(f"people, {kind}" if has_people else kind)
    return found
