"""The facts by which a reader knows what was audited, and how far to trust that kind of audit."""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy import sparse

from mia.auditing.models.inputs import content
from mia.auditing.models.tasks import Labelled

_SAMPLED = 256  # records of a data set that would have to be decoded again


def fingerprint(inputs: Any, members: Labelled) -> dict[str, str]:
    """Return a SHA-256 digest of the records in their order, and what it covers."""
    total, count, record = hashlib.sha256(), len(members.targets), members.reading.record
    covers, in_memory = "inputs and targets", np.ndarray | torch.Tensor | pd.DataFrame | pd.Series
    if not (isinstance(inputs, in_memory | Mapping | list) or sparse.issparse(inputs)):
        rows = range(0, count, -(-count // _SAMPLED)) if record else range(0)
        inputs = [record(row) for row in rows if record]
        covers = covers if len(rows) == count else f"the targets and {len(rows)} of the inputs"
    for part in content([inputs, np.asarray(members.given_targets)]):
        total.update(part)
    return {"fingerprint": total.hexdigest(), "fingerprint_of": covers}


def holdout_digest(held_out: Labelled) -> str:
    """Return a digest of the targets in their order, which models of other columns share too."""
    targets = [len(text.ids) for text in held_out.reading.texts] or held_out.given_targets
    return hashlib.sha256(np.asarray(targets, "<f4").tobytes()).hexdigest()


def file_fingerprint(path: Path) -> dict[str, str]:
    """Return a file's SHA-256 digest, as ``sha256sum`` prints it."""
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    return {"fingerprint": digest, "fingerprint_of": f"the file {path.name}"}
