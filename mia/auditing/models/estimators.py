"""What every estimator in scikit-learn's style has: steps, named inputs, and clones."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import sklearn
import torch
from scipy import sparse
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing  # public, despite its name
from sklearn.utils.validation import check_is_fitted

from mia.auditing.models.data import Data, is_hugging_face_dataset


def parts(model: Any) -> tuple[list[Any], Any]:
    """Return a model's transformers, and its final estimator."""
    model = getattr(model, "best_estimator_", model)
    if not isinstance(model, Pipeline):
        return [], model
    inner, final = parts(model[-1])
    steps = [step for _, step in model.steps[:-1] if step not in (None, "passthrough")]
    return steps + inner, final


def estimator_inputs(estimator: Any, data: Data) -> tuple[Data, Any, Callable[[int], Any]]:
    """Return `data` with its targets apart, the estimator's inputs, and a lookup by row."""
    if is_hugging_face_dataset(data.inputs):
        data = replace(data, inputs=data.inputs.to_pandas())
    data, final = data.with_targets_apart(), parts(estimator)[1]
    try:
        if isinstance(final, sklearn.base.BaseEstimator):
            check_is_fitted(final)
    except NotFittedError as error:
        message = f"The {type(final).__name__} is not fitted. Call its fit first."
        raise ValueError(message) from error
    names = getattr(estimator, "feature_names_in_", None)
    inputs = shown = data.model_inputs()
    if isinstance(inputs, pd.DataFrame) and names is not None:
        shown = data.inputs
        # XGBoost keeps names as text, and LightGBM also replaces their spaces.
        columns = {str(name).replace(" ", "_"): name for name in shown}
        columns |= {str(name): name for name in shown}
        if absent := [name for name in names if name not in columns]:
            raise ValueError(f"data lacks the columns {absent}, which the model was fitted on.")
        inputs = shown[[columns[name] for name in names]]
    inputs, shown = (each.tocsr() if sparse.issparse(each) else each for each in (inputs, shown))
    if not (inputs.shape[0] if hasattr(inputs, "shape") else len(inputs)):
        raise ValueError("data is empty. Pass the records that the model was trained on.")
    return data, inputs, getattr(shown, "iloc", shown).__getitem__


def hidden_from_clones(estimator: Any) -> str:
    """Return why clones cannot stand for a model, or "".

    A fitted part that every clone keeps would seem to leak nothing.
    """
    kind = type(estimator).__name__
    if not hasattr(estimator, "get_params"):
        return f"A {kind} cannot be cloned."
    for name, value in {"itself": estimator, **estimator.get_params()}.items():
        is_network = isinstance(value, torch.nn.Module) and not name.split("__")[-1].endswith("_")
        is_prefit = (isinstance(value, str) and value == "prefit") or (
            name.endswith("prefit") and value is True
        )
        if isinstance(value, FrozenEstimator) or is_prefit:
            return f"A clone of this {kind} would keep a part that is already fitted ({name})."
        if is_network and list(value.parameters()):
            return f"A clone of this {kind} would keep the weights of {name}, which is no class."
    return ""


def _weight_argument(estimator: Any) -> str:
    """Return the name under which `fit` passes sample weights to the final estimator."""
    if sklearn.get_config()["enable_metadata_routing"]:
        return "sample_weight"
    if isinstance(estimator, Pipeline):
        return f"{estimator.steps[-1][0]}__{_weight_argument(estimator[-1])}"
    is_search = hasattr(estimator, "param_grid") or hasattr(estimator, "param_distributions")
    return _weight_argument(estimator.estimator) if is_search else "sample_weight"


@dataclass(frozen=True)
class Cloning:
    """A trainer that fits clones of an estimator."""

    blank: Any
    inputs: Any
    targets: Any
    weights: np.ndarray | None

    @classmethod
    def of(cls, estimator: Any, data: Data) -> "Cloning":
        """Make the trainer from a fitted estimator, and the records that it was fitted on."""
        data, inputs, _ = estimator_inputs(estimator, data)
        return cls(sklearn.clone(estimator), inputs, data.targets, data.trained_weights)

    def __call__(self, rows: np.ndarray, seed: int) -> Any:
        model = sklearn.clone(self.blank)
        seeds = [
            name
            for name, value in model.get_params().items()
            if name.split("__")[-1] == "random_state" and not isinstance(value, str)  # "deprecated"
        ]
        model.set_params(**dict.fromkeys(seeds, seed))
        weights = {} if self.weights is None else {_weight_argument(model): self.weights[rows]}
        with torch.random.fork_rng([]):  # skorch draws from the global generator
            torch.default_generator.manual_seed(seed)
            given = (self.inputs,) if self.targets is None else (self.inputs, self.targets)
            model.fit(*(_safe_indexing(each, rows) for each in given), **weights)
        return model
