"""Auditing a file: arrays from any framework, a table, or texts with a Hugging Face classifier."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.ensemble import (
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from sklearn.linear_model import LogisticRegression, Ridge

from mia._arrays import as_matrix
from mia.auditing.assembly import assemble
from mia.auditing.job import Job
from mia.auditing.result import Audit
from mia.auditing.verification import DEFAULT_SHADOWS, verified
from mia.exposure.last_layer import LastLayerEstimator
from mia.exposure.law import Estimator, Privacy
from mia.exposure.learned import LearnedEstimator
from mia.models.data import Data, per_record
from mia.models.hugging_face import pretrained
from mia.models.labels import Labelled, label
from mia.models.model import Caveat, LastLayer, Reading
from mia.models.npz import read_npz
from mia.models.pytorch import TorchModel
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


@dataclass(frozen=True)
class StandIn:
    """Which model to fit to a table, and how to audit it."""

    kind: str = "linear"
    refits: int | str = "auto"
    verify: bool = False

    def _unfitted(self, task: str, ridge: float) -> tuple[str, Any]:
        classifies = task == "classification"
        if self.kind == "forest":
            forest = (RandomForestRegressor, RandomForestClassifier)[classifies]
            return "random forest", forest(random_state=0)
        if self.kind == "boosting":
            boosting = (HistGradientBoostingRegressor, HistGradientBoostingClassifier)[classifies]
            return "gradient-boosted model", boosting(early_stopping=False, random_state=0)
        if classifies:
            strength = 1 / ridge if ridge else np.inf
            return "logistic regression", LogisticRegression(C=strength, tol=1e-8, max_iter=10_000)
        return "linear regression", Ridge(alpha=ridge)

    def fitted(self, table: Table, estimator: LastLayerEstimator) -> tuple[Job, Labelled]:
        """The job of auditing it, and it on the table's records."""
        inputs, ridge = design(table), 1.0 if estimator.ridge == "auto" else float(estimator.ridge)
        name, model = self._unfitted(table.task, ridge)
        job = Job(model, Data(inputs, table.targets), estimator, self.refits, task=table.task)
        model.fit(inputs, table.targets)
        members, is_linear = job.members(), self.kind == "linear"
        described = f"{'regularised ' * is_linear}{name}"
        members.reading.description = f"a {described} ({inputs.shape[1]} features)"
        settings = f"ridge {ridge:g}" if is_linear else "scikit-learn's defaults"
        trees = "Trees usually leak far more: try --estimator forest or boosting. " * is_linear
        note = (
            f"No model was given, so a {name} with {settings} was fitted to the table. {trees}"
            "Another model would expose other records: audit your own with mia.audit, in Python."
        )
        members.notes.append(Caveat(note))
        return job, members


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
    stand_in: StandIn,
) -> Audit:
    """Audit a Hugging Face classifier on a table's texts, or else a model fitted to the table."""
    groups = None
    if by := by and find_column(table.cells, by):
        groups = typed(by, table.cells[by], table.decimal, table.kinds.get(by, ""), [])
        if groups.dtype.kind != "f" or groups.nunique() <= 30:
            groups = as_text(table.cells[by]).replace("", None)
    job = None
    estimate: Estimator = LearnedEstimator(estimator)
    if model:
        members = label(_read_texts(table, model, text, estimator.device), table.task)
    else:
        job, members = stand_in.fitted(table, estimator)
        estimate = partial(job.estimate, job.model, members)
    members.notes.extend(table.notes)
    members.reading.ids, members.reading.record = table.ids, table.cells.iloc.__getitem__
    result = assemble(members, estimate, fpr, privacy, groups, by or "group")
    if job and stand_in.verify:
        return verified(result, job, members, DEFAULT_SHADOWS, privacy)
    return result
