"""The estimators and the data sets on which refits are held against LiRA."""

import warnings
from typing import Any

import numpy as np
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, SVR

from mia._extras import require
from mia.auditing.models.cloning import Cloning
from mia.auditing.models.data import Data
from mia.auditing.models.labels import label
from mia.auditing.models.predictions import PredictingModel
from mia.training.datasets import load_dataset

FAMILIES = {
    "linear": "Linear",
    "neighbours": "Neighbours",
    "svm": "SVM",
    "xgboost": "XGBoost",
    "forest": "Forest",
    "lightgbm": "LightGBM",
    "mlp": "MLP",
}
DATA = {"california": "California", "survey": "Survey", "digits": "Digits", "sst2": "SST-2"}
HELD_OUT = ("lightgbm", "mlp", "sst2")  # no choice in the estimator was made on these
_QUICK_MLP = {"hidden_layer_sizes": (32,), "learning_rate_init": 0.01, "max_iter": 40}
_SCIKIT: dict[str, tuple[tuple[Any, Any], dict[str, Any]]] = {
    "linear": ((LogisticRegression, Ridge), {"max_iter": 1000}),
    "neighbours": ((KNeighborsClassifier, KNeighborsRegressor), {}),
    "svm": ((SVC, SVR), {}),
    "forest": ((RandomForestClassifier, RandomForestRegressor), {}),
    "mlp": ((MLPClassifier, MLPRegressor), _QUICK_MLP),
}


def pool(name: str, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Up to `size` records of a data set, drawn at random."""
    if name == "survey":
        answers = require("statsmodels.datasets.fair", "families").load_pandas()
        inputs, targets = answers.exog.to_numpy(), 1 * (answers.endog.to_numpy() > 0)
    elif name == "insurance":  # whether someone saw a doctor in a year of the RAND experiment
        years = require("statsmodels.datasets.randhie", "families").load_pandas()
        inputs, targets = years.exog.to_numpy(), 1 * (years.endog.to_numpy() > 0)
    else:
        dataset = load_dataset(name)
        inputs, targets = dataset.inputs, dataset.targets
    rows = np.random.default_rng(0).permutation(len(targets))[:size]
    return inputs[rows], targets[rows]


def estimator(family: str, data: str) -> Any:
    """A family's estimator for a data set, on one thread. All but the MLP have their defaults."""
    kinds, options = _SCIKIT.get(family) or _boosting(family)
    final = kinds[data == "california"](**options)
    if data == "sst2":
        return make_pipeline(TfidfVectorizer(), final)
    return make_pipeline(StandardScaler(), final)


def _boosting(family: str) -> tuple[tuple[Any, Any], dict[str, Any]]:
    library = require(family, "families")
    if family == "xgboost":
        return (library.XGBClassifier, library.XGBRegressor), {"n_jobs": 1}
    return (library.LGBMClassifier, library.LGBMRegressor), {"n_jobs": 1, "verbose": -1}


def shadow_signals(
    family: str, data: str, size: int, count: int, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Models × records: the signals of `count` models on halves of the pool, and their members."""
    inputs, targets = pool(data, size)
    train, records = Cloning(estimator(family, data), inputs, targets, None), Data(inputs, targets)
    generator = np.random.default_rng(seed)
    members = generator.permuted(np.tile(np.arange(len(targets)) % 2 == 0, (count, 1)), axis=1)
    with warnings.catch_warnings(action="ignore"):  # the MLP is not meant to converge
        models = (train(np.flatnonzero(row), int(generator.integers(2**31))) for row in members)
        signals = [label(PredictingModel(each).read(records)).watched()[:, 0] for each in models]
    return np.array(signals), members
