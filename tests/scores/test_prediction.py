"""The inferred ridge, the predicted success of the attack, and the Kronecker approximation."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.datasets import load_digits
from sklearn.linear_model import BayesianRidge, LogisticRegression, Ridge

import mia
from mia.attacks import lira, success_rate, top_k_recall
from mia.auditing.layer import LastLayer
from mia.auditing.scoring import Options, signal_law
from mia.scores.api import make_problem
from mia.scores.exposure import accuracy, learned_gain, true_positive_rate
from mia.scores.hessian import feature_gram
from mia.scores.inputs import check_records
from mia.scores.ridge import infer_ridges


@pytest.mark.parametrize("with_weights", [True, False])
def test_auto_finds_the_penalty_of_a_converged_fit(make_case, kind, with_weights):
    case = make_case(kind, ridge=0.7, weighted=True)
    table = case.score(ridge="auto", head_weight=case.theta[1:].T if with_weights else None)
    assert table.attrs["ridge"] == pytest.approx(0.7, rel=1e-6)


def regression(records, features, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(records, features))
    return x, x @ rng.normal(size=features) / features**0.5 + rng.standard_t(5, records)


def test_evidence_is_that_of_bayesian_ridge():
    x, y = regression(2000, 30)
    model = BayesianRidge(tol=1e-10).fit(x, y)
    records = check_records(x, model.predict(x), y, None, "regression")
    problem = make_problem(records, True, 0, "cpu")
    ridges = infer_ridges(problem, feature_gram(problem), torch.tensor(model.coef_[:, None]))
    assert ridges.evidence == pytest.approx(model.lambda_ / model.alpha_, rel=2e-3)


def test_the_unit_of_y_changes_nothing_in_an_unconverged_fit():
    x, y = regression(200, 8)
    outputs = x @ np.linspace(-1, 1, 8)
    one, other = (mia.score(x, unit * outputs, unit * y) for unit in (1, 1e4))
    assert one.attrs["ridge"] == pytest.approx(other.attrs["ridge"])
    np.testing.assert_allclose(one["attack_accuracy"], other["attack_accuracy"])


def test_half_precision_outputs_are_reported():
    x, y = regression(100, 4)
    with pytest.warns(UserWarning, match="half precision"):
        mia.score(x, Ridge().fit(x, y).predict(x).astype(np.float16), y)


@pytest.mark.parametrize("kind", [("regression", 1), ("logit", 1), ("softmax", 4)])
def test_shift_and_spread_match_a_sum_over_pairs(make_case, kind):
    case = make_case(kind, smoothing=0.1 * (kind[0] != "regression"))
    losses, signals = case.gradients(case.loss), case.gradients(case.signal)
    inverses = torch.stack([case.without(i).inverse_hessian() for i in range(len(losses))])
    steps = torch.einsum("jab,jb->ja", inverses, losses)
    table = case.score()
    slack = torch.tensor((table["influence"] / table["newton"]).to_numpy())
    moves = signals @ steps.T  # of signal i, when record j is removed
    variances = (moves.square() * slack / (1 + slack)).fill_diagonal_(0).sum(1)
    features, outputs, targets = (array.numpy() for array in case.arrays())
    task = "regression" if case.regression else "classification"
    options = Options(task, case.ridge, case.smoothing)
    law = signal_law(LastLayer(features, outputs, ""), targets, options)
    np.testing.assert_allclose(law["shift"], moves.diagonal().abs(), rtol=1e-6)
    np.testing.assert_allclose(law["spread_in"], variances.sqrt(), rtol=1e-6)


@given(st.floats(0, 5), st.floats(0.2, 1))
def test_success_matches_a_test_on_a_fine_grid(distance, ratio):
    edges = np.linspace(-8, 12, 40_001)
    other, member = np.diff(stats.norm.cdf(edges)), np.diff(stats.norm.cdf(edges, distance, ratio))
    order = np.argsort(np.arctan2(other, member))
    power = np.interp(0.01, other[order].cumsum(), member[order].cumsum())
    pair = np.array([distance]), np.array([ratio])
    assert accuracy(*pair)[0] == pytest.approx(np.maximum(other, member).sum() / 2, abs=1e-5)
    assert true_positive_rate(*pair, 0.01)[0] == pytest.approx(power, abs=1e-4)


@pytest.mark.parametrize("features", [10, 100])
def test_predicted_accuracy_is_near_what_lira_achieves(features):
    x, y = regression(300, features)
    members = np.random.default_rng(1).permuted(np.tile([True, False], (400, 150)), axis=1)
    residuals = np.array([y - Ridge().fit(x[m], y[m]).predict(x) for m in members])
    own = members[0]
    measured = success_rate(lira(residuals, members), members)[own]
    predicted = mia.score(x[own], (y - residuals[0])[own], y[own])["attack_accuracy"].to_numpy()
    thirds = np.array_split(np.argsort(predicted), 3)
    assert measured[thirds[2]].mean() > measured[thirds[0]].mean() + 0.04
    for third in thirds:
        assert predicted[third].mean() == pytest.approx(measured[third].mean(), abs=0.03)


def test_gain_is_the_gap_over_the_shift_and_1_without_a_gap():
    inside, outside = np.random.default_rng(0).normal(size=(2, 40_000))
    shift = np.full(len(inside), 0.1)
    assert learned_gain(shift, inside + 0.5, outside)[0] == pytest.approx(5, abs=0.3)
    assert learned_gain(shift, inside - 0.5, outside)[0] == 1


def test_kronecker_finds_the_exact_top_and_says_what_it_is():
    x, y = load_digits(return_X_y=True)
    model = LogisticRegression(max_iter=500).fit(x / 16, y)
    exact, rough = (mia.audit(model, x / 16, y, method=m) for m in ("exact", "kronecker"))
    assert not np.allclose(exact.table["newton"], rough.table["newton"])
    assert top_k_recall(exact.table["newton"], rough.table["newton"]) >= 0.9
    assert "Kronecker" in repr(rough) and "Kronecker" not in repr(exact)


@pytest.mark.parametrize("method", ["exact", "kronecker"])
def test_no_tensor_is_made_on_the_default_device(make_case, kind, method):
    """Such a tensor would stay on the CPU in a GPU run. Here it is on "meta", and fails."""
    case = make_case(kind)
    features, outputs, targets = (array.numpy() for array in case.arrays())
    options = Options("regression" if case.regression else "classification", method=method)
    wanted = signal_law(LastLayer(features, outputs, ""), targets, options)
    with torch.device("meta"):
        law = signal_law(LastLayer(features, outputs, ""), targets, options)
    np.testing.assert_array_equal(law["spread_out"], wanted["spread_out"])


@pytest.mark.gpu
def test_the_gpu_agrees_with_the_cpu(make_case, kind):
    case = make_case(kind)
    np.testing.assert_allclose(case.score(device="cuda"), case.score(device="cpu"), rtol=1e-7)
