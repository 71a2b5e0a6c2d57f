"""Auditing a file: arrays from any framework, a table, or texts with a Hugging Face classifier."""

from pathlib import Path

import numpy as np
import pandas as pd
import torch
from sklearn.linear_model import LogisticRegression, Ridge

from mia._arrays import as_matrix
from mia.auditing.assembly import assemble
from mia.auditing.result import Audit
from mia.exposure.last_layer import LastLayerEstimator
from mia.exposure.law import Privacy
from mia.models.data import Data, per_record
from mia.models.hugging_face import pretrained
from mia.models.labels import label
from mia.models.model import Caveat, LastLayer, Reading
from mia.models.npz import read_npz
from mia.models.pytorch import TorchModel
from mia.models.scikit_learn import ScikitModel
from mia.scores.records import check_logits
from mia.tables.cells import as_text, typed
from mia.tables.design import design
from mia.tables.sheets import find_column
from mia.tables.table import Table


def audit_arrays(
    path: Path, task: str, estimator: LastLayerEstimator, fpr: float, privacy: Privacy
) -> Audit:
    """Audit an .npz file of a last layer's features, outputs and targets."""
    arrays = read_npz(path)
    features, outputs = (np.asarray(as_matrix(n, arrays[n])) for n in ("features", "outputs"))
    sizes = f"{features.shape[1]} features, {outputs.shape[1]} outputs"
    layer = LastLayer(features, arrays.get("head_weight"))
    reading = Reading(f"the last layer in {path.name} ({sizes})", outputs, arrays["targets"], layer)
    reading.record = features.__getitem__
    if "ids" in arrays:
        reading.ids = pd.Index(per_record("ids", arrays["ids"], len(outputs)), name="id")
    members = label(reading, task, arrays.get("classes"), None, arrays.get("sample_weight"))
    if members.task == "classification":
        check_logits(outputs)
    return assemble(members, estimator, fpr, privacy, arrays.get("groups"))


def _read_stand_in(table: Table, ridge: float | str) -> Reading:
    inputs, penalty = design(table), 1.0 if ridge == "auto" else float(ridge)
    kind, model = "linear regression", Ridge(alpha=penalty)
    if table.task == "classification":
        kind, strength = "logistic regression", 1 / penalty if penalty else np.inf
        model = LogisticRegression(C=strength, tol=1e-8, max_iter=10_000)
    reading = ScikitModel(model.fit(inputs, table.targets)).read(Data(inputs, table.targets))
    reading.description = f"a regularised {kind} ({inputs.shape[1]} features)"
    note = (
        f"No model was given, so a {kind} with ridge {penalty:g} was fitted to the table. "
        "Another model would expose other records: audit your own with mia.audit, in Python."
    )
    reading.notes.append(Caveat(note))
    return reading


def _read_texts(table: Table, name: str, column: str | None, device: torch.device) -> Reading:
    columns = [find_column(table.cells, column)] if column else table.inputs
    if len(columns) > 1:
        columns = [c for c in columns if as_text(table.cells[c]).str.contains(r"\w\W* \W*\w").any()]
    if len(columns) != 1:
        raise ValueError(
            f"Cannot tell which of {table.inputs} holds the texts. Name it with --text."
        )
    texts = as_text(table.cells[columns[0]])
    loader = "AutoModelForSequenceClassification"
    model, loading = pretrained(loader, name, output_loading_info=True)
    if loading["missing_keys"]:
        raise ValueError(f"{name} has no trained classification head. Name a fine-tuned model.")
    reading = TorchModel(model.to(device), batch_size=32).read(Data(texts, table.targets))
    reading.description = f"{name}: {reading.description}"
    if empty := int((texts == "").sum()):
        reading.notes.append(f"{empty} missing texts were scored as empty ones.")
    return reading


def audit_table(
    table: Table,
    estimator: LastLayerEstimator,
    fpr: float,
    privacy: Privacy,
    model: str | None,
    text: str | None,
    by: str | None,
) -> Audit:
    """Audit a Hugging Face classifier on a table's texts, or else a model fitted to the table."""
    groups = None
    if by := by and find_column(table.cells, by):
        groups = typed(by, table.cells[by], table.decimal, table.kinds.get(by, ""), [])
        if groups.dtype.kind != "f" or groups.nunique() <= 30:
            groups = as_text(table.cells[by]).replace("", None)
    if model:
        reading = _read_texts(table, model, text, estimator.device)
    else:
        reading = _read_stand_in(table, estimator.ridge)
    reading.notes += table.notes
    reading.ids, reading.record = table.ids, table.cells.iloc.__getitem__
    return assemble(label(reading, table.task), estimator, fpr, privacy, groups, by or "group")
