"""Whether an audit finds the secrets that were planted in a language model's texts."""

from pathlib import Path

import joblib
import numpy as np

from mia.auditing.models.data import Data
from mia.auditing.models.language import CausalModel
from mia.training.store import read_arrays, write_arrays
from mia_book.studies.language_cases import Recipe


def half(recipe: Recipe, seed: int) -> np.ndarray:
    """Mark a random half of the pool."""
    return np.random.default_rng([2, seed]).permutation(2 * recipe.records) % 2 == 0


def shadow_chances(recipe: Recipe, seed: int, store: Path) -> list[np.ndarray]:
    """Return a shadow model's log-probability of each token of each text of the pool."""
    path = store / "language" / f"{joblib.hash((repr(recipe), recipe.tokens, seed))}.npz"
    if not (kept := read_arrays(path)):
        model = recipe.train(recipe.tokens, None, np.flatnonzero(half(recipe, seed)), seed)
        texts = CausalModel(model, None, 32, None, with_base=False).read(Data(recipe.tokens)).texts
        write_arrays(path, *(kept := ({"all": np.concatenate([t.chances for t in texts])}, {})))
    ends = np.cumsum([len(ids) - 1 for ids in recipe.tokens["input_ids"]])
    return np.split(kept[0]["all"], ends[:-1])
