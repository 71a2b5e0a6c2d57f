import numpy as np
import pytest
from scipy.special import expit, softmax

import mia

RNG = np.random.default_rng(0)
X, W, Y = RNG.normal(size=(30, 4)), RNG.normal(size=(4, 3)), RNG.integers(3, size=30)
GOOD = {"features": X, "outputs": X @ W, "targets": Y}


def spoiled(array, value):
    copy = array.astype(object if isinstance(value, str) else float)
    copy[7], copy[20] = value, value
    return copy


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"features": spoiled(X, np.nan)}, "features holds nan in row 7"),
        ({"outputs": spoiled(X @ W, -np.inf)}, "outputs holds -inf in row 7"),
        ({"targets": spoiled(Y, np.nan)}, "targets holds nan in row 7"),
        ({"sample_weight": spoiled(Y, np.inf)}, "sample_weight holds inf in row 7"),
        ({"sample_weight": spoiled(Y, -1)}, "sample_weight is negative in row 7"),
        ({"features": spoiled(X, "a")}, "features holds 'a' in row 7"),
        ({"targets": Y[:25]}, "targets has 25 rows and features has 30, so row 25"),
        ({"outputs": (X @ W)[:9]}, "outputs has 9 rows"),
        ({"targets": spoiled(Y, 3)}, "targets holds 3 in row 7, but outputs has 3 classes"),
        ({"targets": spoiled(Y, -1)}, "targets holds -1 in row 7"),
        ({"targets": spoiled(Y, 0.5)}, "targets holds 0.5 in row 7"),
        ({"outputs": softmax(X @ W, 1)}, "outputs looks like probabilities, in row 0"),
        ({"outputs": expit(X[:, 0]), "targets": Y % 2}, "outputs looks like probabilities"),
        ({"features": X[:0], "outputs": [], "targets": []}, "features is empty"),
        ({"features": X[..., None]}, r"features has shape \(30, 4, 1\)"),
        ({"features": X * 1e200, "ridge": 1}, "features are too large"),
        ({"outputs": X[:, 0]}, "Cannot tell the task"),
        ({"task": "ranking"}, "task must be one of"),
        ({"ridge": -1}, "ridge must be"),
        ({"fpr": 1}, "fpr must be a fraction"),
        ({"label_smoothing": 1}, "label_smoothing must be"),
        ({"scores": ["exact_gap"]}, "not a choice for classification"),
        ({"head_weight": W}, r"Pass outputs × features, \(3, 4\)"),
        ({"device": "cuda:99"}, "is not available"),
        ({"device": "abacus"}, "is not a device"),
        ({"features": np.broadcast_to(1.0, (30, 10**6))}, "past the limit"),
    ],
)
def test_bad_input_is_named(change, message):
    with pytest.raises((ValueError, TypeError), match=message):
        mia.score(**{**GOOD, **change})
