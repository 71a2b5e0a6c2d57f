"""Auditing a file: arrays from any framework, a table, or texts with a Hugging Face classifier."""

import math
import zipfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression, Ridge

from mia._devices import resolve_device
from mia._extras import require
from mia.auditing import sklearn_models, torch_models
from mia.auditing.batches import Batches
from mia.auditing.cells import as_text, typed
from mia.auditing.layer import LastLayer, Rows
from mia.auditing.result import Audit
from mia.auditing.scoring import Options, score_layer
from mia.auditing.sheets import find_column
from mia.auditing.tables import Table, design
from mia.scores.inputs import as_matrix, check_logits, check_size, slices

_REQUIRED = ("features", "outputs", "targets")
_OPTIONAL = ("head_weight", "sample_weight", "ids", "groups", "classes")
LARGEST_NPZ_BYTES = 2**36


def _header(member: Any) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    old = np.lib.format.read_magic(member) == (1, 0)
    return (np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0)(
        member
    )


def _read_array(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    """One array. A matrix is streamed, so that a large one goes to disk."""
    with archive.open(f"{name}.npy") as member:
        shape, by_column, dtype = _header(member)
        if dtype.hasobject:
            raise ValueError(
                f"{name} holds pickled Python objects, which are never loaded. Save it as numbers "
                "or with .astype(str)."
            )
        if len(shape) != 2 or 0 in shape:
            member.seek(0)
            return np.lib.format.read_array(member, allow_pickle=False)
        count, width = shape[::-1] if by_column else shape
        rows = Rows()
        for part in slices(count, max(1, 2**22 // width)):
            raw = member.read((part.stop - part.start) * width * dtype.itemsize)
            rows.add(np.frombuffer(raw, dtype).reshape(part.stop - part.start, width))
        return rows.array().T if by_column else rows.array()


def _read_npz(path: Path) -> dict[str, np.ndarray]:
    try:
        with zipfile.ZipFile(path) as archive:
            names = [name.removesuffix(".npy") for name in archive.namelist()]
            if absent := [name for name in _REQUIRED if name not in names]:
                raise ValueError(
                    f"{path.name} lacks {', '.join(absent)}; it holds {', '.join(names)}. Save it "
                    "with np.savez(path, features=..., outputs=..., targets=...)."
                )
            shapes = {}
            for name in _REQUIRED:
                with archive.open(f"{name}.npy") as member:
                    shapes[name] = _header(member)[0] or (1,)
            check_size(shapes["features"][0], *(math.prod(shapes[n][1:]) for n in _REQUIRED[:2]))
            if (size := sum(member.file_size for member in archive.infolist())) > LARGEST_NPZ_BYTES:
                raise ValueError(
                    f"{path.name} unpacks to {size:,} bytes, past the limit of "
                    f"{LARGEST_NPZ_BYTES:,}. Pass memory-mapped arrays to mia.score."
                )
            return {n: _read_array(archive, n) for n in (*_REQUIRED, *_OPTIONAL) if n in names}
    except (zipfile.BadZipFile, EOFError) as error:
        raise ValueError(
            f"{path.name} is not a whole .npz file ({error}). Save it again."
        ) from error


def audit_arrays(path: Path, options: Options) -> Audit:
    """Audit an .npz file of a last layer's features, outputs and targets."""
    arrays = _read_npz(path)
    features, outputs = (np.asarray(as_matrix(name, arrays[name])) for name in _REQUIRED[:2])
    for name in ("ids", "groups"):
        if name in arrays and arrays[name].shape != (len(features),):
            raise ValueError(f"{name} has shape {arrays[name].shape}. Give one value per record.")
    targets = arrays["targets"]
    labelled = targets.dtype.kind in "USb" or outputs.shape[1] > 1 or np.isin(targets, (0, 1)).all()
    if options.task == "classification" or (options.task == "auto" and labelled):
        check_logits(outputs)
    description = (
        f"the last layer in {path.name} ({features.shape[1]} features, {outputs.shape[1]} outputs)"
    )
    layer = LastLayer(features, outputs, description, arrays.get("head_weight"))
    options = replace(
        options, sample_weight=arrays.get("sample_weight"), classes=arrays.get("classes")
    )
    table, info = score_layer(layer, targets, options)
    if "groups" in arrays:
        table["group"] = arrays["groups"]
    table.index = (
        pd.Index(arrays["ids"], name="id") if "ids" in arrays else table.index.rename("record")
    )
    return Audit(table, info, features.__getitem__)


def _fitted_layer(table: Table, ridge: float | str) -> LastLayer:
    inputs, penalty = design(table), 1.0 if ridge == "auto" else float(ridge)
    if table.task == "regression":
        kind, model = "linear regression", Ridge(alpha=penalty)
    else:
        strength = 1 / penalty if penalty else np.inf
        kind, model = (
            "logistic regression",
            LogisticRegression(C=strength, tol=1e-8, max_iter=10_000),
        )
    layer = sklearn_models.extract(model.fit(inputs, table.targets), inputs, None)
    layer.description = f"a regularised {kind} ({inputs.shape[1]} features)"
    layer.notes.append(
        f"No model was given, so a {kind} with ridge {penalty:g} was fitted to the table. "
        "Another model would expose other records: audit your own with mia.audit."
    )
    return layer


def _text_layer(table: Table, name: str, column: str | None, options: Options) -> LastLayer:
    columns = [find_column(table.cells, column)] if column else table.inputs
    if len(columns) > 1:
        columns = [c for c in columns if as_text(table.cells[c]).str.contains(r"\w\W* \W*\w").any()]
    if len(columns) != 1:
        raise ValueError(
            f"Cannot tell which of {table.inputs} holds the texts. Name it with --text."
        )
    texts = as_text(table.cells[columns[0]])
    transformers = require("transformers", "transformers")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    model, loading = transformers.AutoModelForSequenceClassification.from_pretrained(
        name, use_safetensors=True, trust_remote_code=False, output_loading_info=True
    )
    if loading["missing_keys"]:
        raise ValueError(
            f"{name} has no trained classification head. Name a fine-tuned classifier."
        )
    model.to(resolve_device(options.device))
    layer, _ = torch_models.extract(model, Batches(texts, None, 32))
    layer.description = f"{name}: {layer.description}"
    if empty := int((texts == "").sum()):
        layer.notes.append(f"{empty} missing texts were scored as empty ones.")
    return layer


def audit_table(
    table: Table, options: Options, *, model: str | None, text: str | None, by: str | None
) -> Audit:
    """Audit a Hugging Face classifier on a table's texts, or else a model fitted to the table."""
    by = find_column(table.cells, by) if by else None
    layer = (
        _text_layer(table, model, text, options) if model else _fitted_layer(table, options.ridge)
    )
    layer.notes += table.notes
    scores, info = score_layer(layer, table.targets, replace(options, task=table.task))
    if by:
        groups = typed(by, table.cells[by], table.decimal)
        if groups.dtype.kind != "f" or groups.nunique() <= 30:
            groups = as_text(table.cells[by]).replace("", None)
        scores["group"], info["groups"] = groups.to_numpy(), by
    scores.index = table.ids
    return Audit(scores, info, table.cells.iloc.__getitem__)
