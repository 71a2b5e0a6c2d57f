"""The model store: one file per trained model, written whole or not at all."""

import hashlib
import json
import warnings
import zipfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from filelock import BaseFileLock, FileLock

from mia._files import cache_folder, replacing
from mia.training.recipe import ModelId, Recipe

FORMAT = 1
_WEIGHT = "weights/"


@dataclass(eq=False)
class Trained:
    """What is kept of one model."""

    outputs: np.ndarray  # pool × outputs
    weights: dict[str, np.ndarray] = field(default_factory=dict)  # targets only
    epoch_losses: np.ndarray | None = None  # targets only: epochs × members
    facts: dict[str, Any] = field(default_factory=dict)  # seconds, hardware, precision


def default_store() -> Path:
    """Return the store that runs share unless told otherwise."""
    return cache_folder() / "store"


def write_arrays(path: Path, arrays: dict[str, Any], facts: dict[str, Any]) -> None:
    """Write arrays and JSON facts as one versioned .npz file."""
    with replacing(path) as scratch, scratch.open("wb") as file:
        np.savez(file, facts=json.dumps({"format": FORMAT, **facts}), **arrays)


def read_arrays(path: Path) -> tuple[dict[str, np.ndarray], dict[str, Any]] | None:
    """Read what `write_arrays` wrote. None if the file is missing or, with a warning, damaged."""
    if not path.exists():
        return None
    try:
        with zipfile.ZipFile(path) as archive:
            # NumPy can stop short of a member's end, where its CRC is checked.
            if (member := archive.testzip()) is not None:
                raise ValueError(f"{member} fails its checksum")
        with np.load(path, allow_pickle=False) as file:
            arrays = dict(file)
        facts = json.loads(str(arrays.pop("facts")))
    except (zipfile.BadZipFile, ValueError, KeyError, EOFError, OSError, RuntimeError) as error:
        warnings.warn(f"{path} is damaged ({error}) and will be computed again.", stacklevel=2)
        return None
    if (version := facts.pop("format")) > FORMAT:
        raise ValueError(
            f"{path} has store format {version}, and this release reads up to {FORMAT}. "
            "Upgrade, or use another store."
        )
    return arrays, facts


class ModelFolder:
    """The part of a store that holds the models of one recipe and pool."""

    def __init__(self, store: Path, recipe: Recipe, fingerprint: str) -> None:
        self._identity = {"recipe": recipe.as_mapping(), "fingerprint": fingerprint}
        key = hashlib.sha256(json.dumps(self._identity, sort_keys=True).encode()).hexdigest()
        self.path = store / "models" / key[:20]

    def file(self, model: ModelId) -> Path:
        """Return the path of `model`'s file."""
        return self.path / f"seed{model.seed}-{model.role}-{model.number:04}.npz"

    def claim(self, model: ModelId) -> BaseFileLock:
        """Return a lock that tells other runs that `model` is in training, while this one lives."""
        self.path.mkdir(parents=True, exist_ok=True)
        return FileLock(self.file(model).with_suffix(".lock"))

    def save(self, model: ModelId, trained: Trained) -> None:
        """Keep `trained` as `model`."""
        arrays = {_WEIGHT + name: value for name, value in trained.weights.items()}
        arrays["outputs"] = trained.outputs
        if trained.epoch_losses is not None:
            arrays["epoch_losses"] = trained.epoch_losses
        write_arrays(self.file(model), arrays, {**trained.facts, **self._identity, "id": model})

    def load(self, model: ModelId) -> Trained | None:
        """Return the stored model, or None if it has to be trained."""
        if (stored := read_arrays(self.file(model))) is None:
            return None
        arrays, facts = stored
        expected = {**self._identity, "id": list(model)}
        stated = {name: facts.pop(name, None) for name in expected}
        if stated != expected or "outputs" not in arrays:
            message = f"{self.file(model)} holds another model and will be computed again."
            warnings.warn(message, stacklevel=2)
            return None
        weights = {n.removeprefix(_WEIGHT): a for n, a in arrays.items() if n.startswith(_WEIGHT)}
        return Trained(arrays["outputs"], weights, arrays.get("epoch_losses"), facts)
