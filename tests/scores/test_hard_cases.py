import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import mia
from mia.scores.inverse import invert_hessian
from mia.scores.problem import Problem
from mia.scores.records import check_records
from mia.scores.removal import Removal

HESSIAN = ["leverage", "influence", "newton", "attack_accuracy"]


@pytest.mark.parametrize(
    "change",
    [
        lambda x: torch.cat([x, 0 * x[:, :2]], 1),
        lambda x: torch.cat([x, 0 * x[:, :1] + 7], 1),
        lambda x: torch.cat([x, x[:, :2], x.sum(1, keepdim=True)], 1),
        lambda x: x * torch.tensor([1e-9, 1, 1e9], dtype=x.dtype),
        lambda x: x + 1e7,
    ],
    ids=["dead", "constant", "duplicate", "badly scaled", "far from zero"],
)
def test_without_a_ridge_only_the_span_of_the_features_matters(make_case, kind, change):
    x, z, y = make_case(kind, records=60).arrays()
    clean = mia.score(x, z, y, ridge=0, scores=HESSIAN)
    assert_allclose(mia.score(change(x), z, y, ridge=0, scores=HESSIAN), clean, rtol=1e-5)


@pytest.mark.parametrize("kind", [("logit", 1), ("softmax", 4)])
def test_more_features_than_records(make_case, kind):
    case = make_case(kind, records=12, features=20, ridge=0.05)
    gradient = case.gradients(case.loss)[3]
    newton = gradient @ case.without(3).inverse_hessian() @ gradient
    assert case.score()["newton"][3] == pytest.approx(float(newton), rel=1e-6)


def test_a_leverage_of_one_is_finite_and_warned_about(make_case):
    case = make_case(("regression", 1), records=10, features=20, ridge=0.1)
    with pytest.warns(UserWarning, match="10 records .* row 0.* leverage of 1"):
        table = case.score(ridge=0)
    assert np.isfinite(table).all(axis=None)
    assert_allclose(table["leverage"], 1)


def test_a_record_that_is_alone_is_warned_about_even_if_fitted_exactly():
    x, y = np.c_[np.arange(9), np.arange(9) == 4], np.arange(9) % 3 + 0.5
    with pytest.warns(UserWarning, match="1 records .* row 4"):
        mia.score(x, np.where(x[:, 1], y, 1), y, ridge=0)


@pytest.mark.parametrize(("features", "method"), [(5, "exact"), (6, "kronecker")])
def test_the_method_changes_at_the_stated_side(make_case, monkeypatch, features, method):
    monkeypatch.setattr("mia.scores.inverse.EXACT_SIDE", 12)
    assert make_case(("softmax", 3), features=features).score().attrs["method"] == method


@pytest.mark.parametrize("kind", [("logit", 1), ("softmax", 4)])
@pytest.mark.parametrize("ridge", [0, 0.1])
def test_logits_of_a_thousand(make_case, kind, ridge):
    x, z, y = make_case(kind, records=60).arrays()
    hot = torch.eye(max(2, z.shape[1]))[y][:, -z.shape[1] :]
    z[0], z[1] = 1000 * (2 * hot[0] - 1), -1000 * (2 * hot[1] - 1)
    table = mia.score(x, z, y, ridge=ridge)
    assert np.isfinite(table).all(axis=None)
    assert table["loss"][0] == table["newton"][0] == 0
    assert table["loss"][1] >= 1000 and table["influence"][1] > table["influence"].median()


@pytest.mark.parametrize("ridge", [0, 0.1])
@pytest.mark.parametrize("absent", [0, 3])
def test_a_class_with_no_record_changes_nothing(make_case, ridge, absent):
    x, z, y = make_case(("softmax", 3), records=60).arrays()
    wider = np.insert(z.numpy(), absent, -60, axis=1)
    table = mia.score(x, wider, y + (y >= absent), ridge=ridge, scores=HESSIAN)
    assert_allclose(table, mia.score(x, z, y, ridge=ridge, scores=HESSIAN), rtol=1e-5)


@given(st.integers(0, 10**6), st.integers(1, 6), st.integers(1, 40), st.floats(1e-3, 10))
def test_order_of_scores_and_of_records(seed, outputs, features, ridge):
    rng = np.random.default_rng(seed)
    x, z = rng.normal(size=(30, features)), 3 * rng.normal(size=(30, outputs))
    y, order = rng.integers(max(2, outputs), size=30), rng.permutation(30)
    table = mia.score(x, z, y, ridge=ridge)
    # The published column is held at the influence or above, so the value before that is tested.
    problem = Problem(check_records(x, z, y, None, "classification"), torch.device("cpu"), ridge)
    removal = Removal(invert_hessian(problem).hessian, next(problem.chunks("")), None)
    assert (removal.influence > 0).all()
    assert (removal.newton >= removal.influence * (1 - 1e-9)).all()
    assert_allclose(table["newton"], removal.newton, rtol=1e-9)
    assert table["attack_accuracy"].between(0.5, 1).all()
    assert table["true_positive_rate"].between(0.01, 1).all()
    shuffled = mia.score(x[order], z[order], y[order], ridge=ridge)
    assert_allclose(shuffled, table.iloc[order], rtol=1e-5, atol=1e-9)


def test_many_chunks_and_a_memory_map_give_the_same(make_case, kind, tmp_path):
    x, z, y = (np.tile(a, (700, 1)[: a.ndim]) for a in make_case(kind).arrays())
    np.save(tmp_path / "x.npy", x)
    names = ["leverage", "influence"]
    table = mia.score(np.load(tmp_path / "x.npy", mmap_mode="r"), z, y, ridge=210, scores=names)
    assert_allclose(700 * table[-24:], make_case(kind).score(scores=names), rtol=1e-7)


def test_containers_precision_and_index(make_case):
    x, z, y = make_case(("softmax", 3)).arrays()
    x, z = x.float(), z.float()
    expected, before = mia.score(x.double(), z.double(), y, ridge=1), x.clone()
    frame = pd.DataFrame(x.numpy(), index=[f"r{i}" for i in range(len(x))])
    table = mia.score(frame, z.requires_grad_(), np.eye(3)[y], ridge=1)
    assert table.index.equals(frame.index) and torch.equal(x, before)
    assert_allclose(table, expected)
    assert table.attrs == {"task": "classification", "ridge": 1.0, "method": "exact"}
    assert list(mia.score(x, z, y, scores=["newton", "loss"])) == ["newton", "loss"]
