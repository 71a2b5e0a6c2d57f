"""Auditing a file: arrays from any framework, a table, or texts with a Hugging Face classifier."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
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
from mia._wording import counted
from mia.auditing.assembly import assemble
from mia.auditing.job import Job, check_other_people, check_unseen
from mia.auditing.provenance import file_fingerprint, with_quality
from mia.auditing.result import Audit
from mia.auditing.verification import DEFAULT_SHADOWS, verified
from mia.exposure.last_layer import LastLayerEstimator
from mia.exposure.law import Estimate, Estimator, Law, Privacy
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
from mia.tables.sheets import find_column, folded
from mia.tables.table import Table


@contextmanager
def naming(holdout: Path) -> Iterator[None]:
    """Say that an error is the holdout's, and not the audited file's."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"In the holdout {holdout.name}: {error}") from error


def _read_layer(path: Path, task: str, classes: Any = None) -> tuple[Labelled, dict[str, Any]]:
    arrays = read_npz(path)
    features, outputs = (np.asarray(as_matrix(n, arrays[n])) for n in ("features", "outputs"))
    sizes = f"{counted(features.shape[1], 'feature')}, {counted(outputs.shape[1], 'output')}"
    layer = LastLayer(features, arrays.get("head_weight"))
    reading = Reading(f"the last layer in {path.name} ({sizes})", outputs, arrays["targets"], layer)
    reading.record = features.__getitem__
    if "ids" in arrays:
        reading.ids = pd.Index(per_record("ids", arrays["ids"], len(outputs)), name="id")
    labelled = label(
        reading, task, arrays.get("classes", classes), None, arrays.get("sample_weight")
    )
    if labelled.task == "classification":
        check_logits(outputs)
    return labelled.of_people(arrays.get("person")), arrays


def _from_one_model(estimator: LastLayerEstimator, held_out: Labelled | None) -> Estimator:
    def estimate(members: Labelled) -> Estimate[Law]:
        unseen = held_out and check_unseen(held_out, members)
        return with_quality(LearnedEstimator(estimator, unseen)(members), unseen)

    return estimate


def audit_arrays(
    path: Path,
    holdout: Path | None,
    task: str,
    estimator: LastLayerEstimator,
    fpr: float,
    privacy: Privacy,
) -> Audit:
    """Audit an .npz file of a last layer's features, outputs and targets."""
    members, arrays = _read_layer(path, task)
    held_out = None
    if holdout:
        with naming(holdout):
            held_out, others = _read_layer(holdout, members.task, members.classes)
            if any(others[n].shape[1:] != arrays[n].shape[1:] for n in ("features", "outputs")):
                raise ValueError("its features or outputs have another width. Use the same model.")
        check_other_people(arrays.get("person"), others.get("person"))
    estimate, facts = _from_one_model(estimator, held_out), file_fingerprint(path)
    return assemble(members, estimate, fpr, privacy, facts, *map(arrays.get, ("groups", "person")))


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

    def fitted(
        self, table: Table, holdout: Table | None, estimator: LastLayerEstimator
    ) -> tuple[Job, Labelled]:
        """The job of auditing it, and it on the table's records."""
        inputs, others = np.split(design(table, holdout), [len(table.targets)])
        ridge = 1.0 if estimator.ridge == "auto" else float(estimator.ridge)
        name, model = self._unfitted(table.task, ridge)
        job = Job(model, Data(inputs, table.targets), estimator, self.refits, task=table.task)
        job = replace(job, holdout=holdout and (others, holdout.targets))
        model.fit(inputs, table.targets)
        members, is_linear = job.members(), self.kind == "linear"
        described = f"{'regularised ' * is_linear}{name}"
        members.reading.description = f"a {described} ({counted(inputs.shape[1], 'feature')})"
        settings = f"ridge {ridge:g}" if is_linear else "scikit-learn's defaults"
        trees = "Trees usually leak far more: try --estimator forest or boosting. " * is_linear
        note = (
            f"No model was given, so a {name} with {settings} was fitted to the table. {trees}"
            "Another model would expose other records: audit your own with mia.audit, in Python."
        )
        members.notes.append(Caveat(note))
        return job, members


def _read_texts(
    tables: list[Table], name: str, column: str | None, device: torch.device
) -> list[Labelled]:
    table = tables[0]
    columns = [find_column(table.cells, column)] if column else table.inputs
    if len(columns) > 1:
        columns = [c for c in columns if as_text(table.cells[c]).str.contains(r"\w\W* \W*\w").any()]
    if len(columns) != 1:
        raise ValueError(
            f"Cannot tell which of {table.inputs} holds the texts. Name it with --text."
        )
    loader = "AutoModelForSequenceClassification"
    model, loading = pretrained(loader, name, output_loading_info=True)
    if loading["missing_keys"]:
        raise ValueError(f"{name} has no trained classification head. Name a fine-tuned model.")
    read: list[Labelled] = []
    for each in tables:
        texts = as_text(each.cells[find_column(each.cells, columns[0])])
        reading = TorchModel(model.to(device), batch_size=32).read(Data(texts, each.targets))
        reading.description = f"{name}: {reading.description}"
        if empty := int((texts == "").sum()):
            reading.notes.append(f"{empty} missing texts were scored as empty ones.")
        read.append(label(reading, table.task, read[0].classes if read else None))
    return read


@dataclass(frozen=True)
class TableAudit:
    """A Hugging Face classifier on a table's texts, or else a model fitted to the table."""

    table: Table
    holdout: Table | None
    stand_in: StandIn
    model: str | None
    text: str | None
    by: str | None
    person: str | None

    def _groups(self, name: str) -> pd.Series:
        table = self.table
        groups = typed(name, table.cells[name], table.decimal, table.kinds.get(name, ""), [])
        if groups.dtype.kind != "f" or groups.nunique() <= 30:
            groups = as_text(table.cells[name]).replace("", None)
        return groups

    def run(self, path: Path, estimator: LastLayerEstimator, fpr: float, privacy: Privacy) -> Audit:
        """The audit of the table, which was read from `path`."""
        table, holdout, job = self.table, self.holdout, None
        asked = {"groups": self.by, "person": self.person}
        names = {key: find_column(table.cells, name) for key, name in asked.items() if name}
        groups = self._groups(names["groups"]) if self.by else None
        person = as_text(table.cells[names["person"]]) if self.person else None
        if holdout and (
            same := [
                c for c in holdout.cells if self.person and folded(c) == folded(names["person"])
            ]
        ):
            check_other_people(person, as_text(holdout.cells[same[0]]))
        if self.model:
            tables = [table, holdout] if holdout else [table]
            members, *others = _read_texts(tables, self.model, self.text, estimator.device)
            estimate = _from_one_model(estimator, others[0] if others else None)
        else:
            job, members = self.stand_in.fitted(table, holdout, estimator)
            estimate = partial(job.estimate, job.model, members)
        members = members.of_people(person)
        members.notes.extend(table.notes)
        members.reading.ids, members.reading.record = table.ids, table.cells.iloc.__getitem__
        facts = file_fingerprint(path) | names
        result = assemble(members, estimate, fpr, privacy, facts, groups, person)
        if job and self.stand_in.verify:
            return verified(result, job, members, DEFAULT_SHADOWS, privacy)
        return result
