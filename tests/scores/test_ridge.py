"""Inferring the ridge, and recovering the weights that it is inferred from."""

import numpy as np
import pytest
import torch
from sklearn.linear_model import BayesianRidge, Ridge

import mia
from mia.scores.hessian import feature_gram
from mia.scores.problem import Problem
from mia.scores.records import check_records
from mia.scores.ridge import EARLY_STOPPING, infer_ridge
from mia.scores.weights import head_weights


@pytest.mark.parametrize("with_weights", [True, False])
def test_auto_finds_the_penalty_of_a_converged_fit(make_case, kind, with_weights):
    case = make_case(kind, ridge=0.7, weighted=True)
    table = case.score(ridge="auto", head_weight=case.theta[1:].T if with_weights else None)
    assert table.attrs["ridge"] == pytest.approx(0.7, rel=1e-6)


def regression(records, features, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(records, features))
    return x, x @ rng.normal(size=features) / features**0.5 + rng.standard_t(5, records)


def test_evidence_is_that_of_bayesian_ridge(monkeypatch):
    monkeypatch.setattr("mia.scores.ridge.STATIONARY", -1)
    x, y = regression(2000, 30)
    model = BayesianRidge(tol=1e-10).fit(x, y)
    records = check_records(x, model.predict(x), y, None, "regression")
    problem = Problem(records, torch.device("cpu"))
    ridge = infer_ridge(problem, feature_gram(problem), torch.tensor(model.coef_[:, None]))
    assert ridge / EARLY_STOPPING == pytest.approx(model.lambda_ / model.alpha_, rel=2e-3)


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


def test_auto_survives_sorted_records_twin_features_and_an_unfitted_intercept():
    x, y = regression(40_000, 3)
    x, y = np.c_[x, 3 * x[:, 0], 0 * y][y.argsort()], np.sort(y)
    outputs = Ridge(4000).fit(x, y).predict(x) + 0.1
    assert mia.score(x, outputs, y).attrs["ridge"] == pytest.approx(4000, rel=1e-6)


def test_outputs_that_no_head_could_give_are_reported():
    x, y = regression(40_000, 3)
    x = x[x.sum(1).argsort()]
    assert mia.score(x, x.sum(1), y).attrs["ridge"] > 0
    with pytest.warns(UserWarning, match="not a linear function"):
        mia.score(x, x.sum(1) + 1e-3 * x[:, 0] ** 2, y)


def test_a_softmax_heads_evidence_counts_the_parameters_that_the_data_determine(make_case):
    case = make_case(("softmax", 4), records=600, features=6)
    case.theta = case.theta / 10  # the classes are then nearly alike
    problem = case.problem(head_weight=case.theta[1:].T)
    case.ridge = infer_ridge(problem, feature_gram(problem), head_weights(problem)) / EARLY_STOPPING
    determined = 24 - case.ridge * float(case.inverse_hessian().diagonal()[4:].sum())
    assert float(case.ridge * case.theta[1:].square().sum()) == pytest.approx(determined, rel=0.03)


@pytest.mark.parametrize(("left", "stationary"), [(0.007, True), (0.014, False)])
def test_a_fit_is_stationary_while_its_newton_decrement_per_parameter_is_small(left, stationary):
    x, y = regression(400, 6)
    x, ridge = x - x.mean(0), 200
    hessian, model = x.T @ x + ridge * np.eye(6), Ridge(ridge).fit(x, y)
    noise = np.square(y - model.predict(x)).mean()
    parameters = np.trace(np.linalg.solve(hessian, x.T @ x))
    aside = np.linalg.solve(hessian, np.linalg.svd(model.coef_[None]).Vh[1])
    aside *= np.sqrt(left * parameters * noise / (aside @ hessian @ aside))
    found = mia.score(x, model.predict(x) + x @ aside, y).attrs["ridge"]
    assert (found == pytest.approx(ridge, rel=0.01)) == stationary


def test_without_a_ridge_an_unconverged_fit_needs_no_weights(make_case, kind):
    case = make_case(kind, ridge=0.0, records=60)
    case.theta = 0.6 * case.theta
    wanted = case.score(converged=False, head_weight=case.theta[1:].T)
    np.testing.assert_allclose(case.score(converged=False), wanted)
