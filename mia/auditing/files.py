"""Preparing the audit of a file: arrays from any framework, a table, or texts and a classifier."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn import ensemble
from sklearn.linear_model import LogisticRegression, Ridge

from mia._hugging_face import pretrained
from mia._wording import counted
from mia.auditing.exposure.last_layer import LastLayerEstimator
from mia.auditing.exposure.law import Rates
from mia.auditing.holdout import naming
from mia.auditing.job import Job
from mia.auditing.models.data import Data
from mia.auditing.models.npz import SavedLayer, read_npz
from mia.auditing.models.reader import Reader
from mia.auditing.notes import Note, caveat
from mia.auditing.options import Options
from mia.auditing.pipeline import Metadata
from mia.auditing.results.provenance import file_fingerprint
from mia.auditing.results.result import Audit
from mia.auditing.results.signals import audit_signals
from mia.auditing.tables.cells import as_text, typed
from mia.auditing.tables.design import design
from mia.auditing.tables.sheets import find_column, folded
from mia.auditing.tables.table import Table

_MOST_DENSE_COLUMNS = 2000


def arrays_job(
    path: Path,
    arrays: dict[str, np.ndarray],
    holdout: Path | None,
    task: str,
    options: Options,
    last_layer: LastLayerEstimator,
    rates: Rates,
) -> tuple[Job, Metadata]:
    """Prepare the audit of an .npz file of a last layer's features, outputs and targets."""
    others, options = {}, replace(options, refits=0)
    if holdout:
        with naming(name := f"the holdout {holdout.name}"):
            others = read_npz(holdout)
        options = replace(options, holdout=others, holdout_name=name)
    records = Data(arrays, trained_weights=arrays.get("sample_weight"))
    ids, groups, person = map(arrays.get, ("ids", "groups", "person"))
    metadata = Metadata(ids, groups, person, others.get("person"), file=path)
    model = SavedLayer(path.name, arrays)
    return Job(model, records, Reader(task=task), options, last_layer, rates), metadata


def signals_audit(path: Path, arrays: dict[str, np.ndarray], rates: Rates, above: float) -> Audit:
    """Audit an .npz file of shadow models' signals and members."""
    signals, members, ids, person, groups = map(
        arrays.get, ("signals", "members", "ids", "person", "groups")
    )
    facts = file_fingerprint(path) | {"above": above}
    return Audit(*audit_signals(signals, members, ids, person, groups, rates, facts))


def _as_written(column: pd.Series) -> pd.Series:
    """Return texts in their own Unicode form, which a tokenizer may tell from another."""
    return column.astype(object).fillna("").astype(str).str.strip()


def _stand_in(kind: str, classifies: bool, ridge: float) -> tuple[str, Any]:
    """Return the name of the model to fit to a table, and that model unfitted."""
    if kind == "forest":
        forest = ensemble.RandomForestClassifier if classifies else ensemble.RandomForestRegressor
        return "random forest", forest(random_state=0)
    if kind == "boosting":
        kinds = ensemble.HistGradientBoostingRegressor, ensemble.HistGradientBoostingClassifier
        return "gradient-boosted model", kinds[classifies](early_stopping=False, random_state=0)
    if classifies:
        strength = 1 / ridge if ridge else np.inf
        return "logistic regression", LogisticRegression(C=strength, tol=1e-8, max_iter=10_000)
    return "linear regression", Ridge(alpha=ridge)


@dataclass(frozen=True)
class TableAudit:
    """A table and its holdout, with the columns to report by."""

    path: Path
    table: Table
    holdout: Table | None
    by: str | None
    person: str | None
    options: Options
    last_layer: LastLayerEstimator
    rates: Rates

    def _metadata(self, notes: list[Note]) -> Metadata:
        table, groups, person, others, names = self.table, None, None, None, {}
        if self.by:
            names["groups"] = name = find_column(table.cells, self.by)
            groups = typed(name, table.cells[name], table.decimal, table.kinds.get(name, ""), [])
            if groups.dtype.kind != "f" or groups.nunique() <= 30:
                groups = as_text(table.cells[name]).replace("", None)
        if self.person:
            names["person"] = name = find_column(table.cells, self.person)
            person = as_text(table.cells[name])
            if self.holdout and folded(name) in map(folded, cells := self.holdout.cells):
                others = as_text(cells[find_column(cells, name)])
        record, notes = table.cells.iloc.__getitem__, notes + table.notes
        return Metadata(
            table.ids, groups, person, others, names, None, self.path, record, notes=notes
        )

    def _job(self, model: Any, inputs: Any, held_out: Any) -> Job:
        options = replace(self.options, holdout=self.holdout and (held_out, self.holdout.targets))
        reader = Reader(batch_size=32, task=self.table.task)
        return Job(
            model, Data(inputs, self.table.targets), reader, options, self.last_layer, self.rates
        )

    def with_stand_in(self, kind: str) -> tuple[Job, Metadata]:
        """Prepare the audit of a linear model, a forest or boosted trees, fitted to the table."""
        table, ridge = self.table, self.last_layer.ridge
        rows, count = design(table, self.holdout), len(table.targets)
        # Exact scores take time cubic in the columns. A sparse refit's is linear in the entries.
        is_wide = rows.shape[1] > _MOST_DENSE_COLUMNS and self.options.refits != 0
        rows = rows if is_wide and kind != "boosting" else rows.toarray()
        inputs, held_out = rows[:count], rows[count:]
        ridge = 1.0 if ridge == "auto" else float(ridge)
        name, model = _stand_in(kind, table.has_classes, ridge)
        fitted = f"No model was given, so a {name} with scikit-learn's defaults was fitted"
        remedy = (
            "Another model would expose other records: audit your own with mia.audit, in Python."
        )
        if kind == "linear":
            fitted = f"No model was given, so a {name} with ridge {ridge:g} was fitted"
            remedy = f"Trees usually leak far more: try --estimator forest or boosting. {remedy}"
            name = f"regularised {name}"
        metadata = self._metadata([caveat(f"{fitted} to the table.", remedy)])
        description = f"a {name} ({counted(inputs.shape[1], 'feature')})"
        job = self._job(model.fit(inputs, table.targets), inputs, held_out)
        job = replace(job, reader=replace(job.reader, last_layer=not is_wide))
        return job, replace(metadata, describe=lambda _: description, inputs=self._typed_inputs)

    def _typed_inputs(self) -> pd.DataFrame:
        table, columns = self.table, {}
        for name in table.inputs:
            values = typed(name, table.cells[name], table.decimal, table.kinds.get(name, ""), [])
            columns[name] = values if values.dtype.kind == "f" else values.map(folded)
        return pd.DataFrame(columns)

    def with_classifier(self, name: str, column: str | None) -> tuple[Job, Metadata]:
        """Prepare the audit of the Hugging Face classifier `name` on the table's texts."""
        cells, holdout = self.table.cells, self.holdout
        columns = [find_column(cells, column)] if column else self.table.inputs
        if len(columns) > 1:
            columns = [c for c in columns if as_text(cells[c]).str.contains(r"\w\W* \W*\w").any()]
        if len(columns) != 1:
            raise ValueError(
                f"Cannot tell which of {self.table.inputs} holds the texts. Name it with --text."
            )
        texts, notes = _as_written(cells[columns[0]]), []
        if empty := int((texts == "").sum()):
            notes.append(Note(f"{empty} missing texts were scored as empty ones."))
        metadata, loader = self._metadata(notes), "AutoModelForSequenceClassification"
        model, loading = pretrained(loader, name, output_loading_info=True)
        if loading["missing_keys"]:
            raise ValueError(f"{name} has no trained classification head. Name a fine-tuned model.")
        held_out = holdout and _as_written(holdout.cells[find_column(holdout.cells, columns[0])])
        job = self._job(model.to(self.last_layer.device), texts, held_out)
        return job, replace(metadata, describe=lambda own: f"{name}: {own}")
