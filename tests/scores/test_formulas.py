"""Every column against an answer that was reached another way."""

from dataclasses import replace

import numpy as np
import pytest
import statsmodels.api as sm
import torch
from numpy.testing import assert_allclose
from scipy.stats import entropy
from torch.func import grad
from torch.utils.data import DataLoader, TensorDataset

import mia


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("ridge", [0.0, 0.3])
def test_columns_match_dense_autodiff(make_case, kind, ridge, weighted):
    smoothing = 0.1 * (kind[0] != "regression" and (weighted or not ridge))
    case = make_case(kind, ridge=ridge, weighted=weighted, smoothing=smoothing)
    table, gradients = case.score(), case.gradients(case.loss)
    assert_allclose(table["loss"], case.loss(case.theta, case.x, case.y))
    assert_allclose(table["gradient_norm"], gradients.norm(dim=1))
    influence = case.weights * ((gradients @ case.inverse_hessian()) * gradients).sum(1)
    assert_allclose(table["influence"], influence, rtol=1e-6)
    for i in range(0, len(table), 5):
        newton = case.weights[i] * gradients[i] @ case.without(i).inverse_hessian() @ gradients[i]
        assert newton > 1.01 * influence[i]
        assert table["newton"][i] == pytest.approx(float(newton), rel=1e-6)


def test_newton_step_of_a_model_that_has_not_converged(make_case, kind):
    case = make_case(kind, weighted=True)
    case = replace(case, theta=0.6 * case.theta)
    table, gradients = case.score(converged=False), case.gradients(case.loss)
    assert not np.allclose(table["newton"], case.score()["newton"], rtol=0.1)
    for i in range(0, len(table), 5):
        rest = case.without(i)
        step = -rest.inverse_hessian() @ grad(rest.objective)(case.theta).flatten()
        assert table["newton"][i] == pytest.approx(float(gradients[i] @ step), rel=1e-6)


@pytest.mark.parametrize("outputs", [1, 3])
@pytest.mark.parametrize(("features", "ridge"), [(3, 0.0), (3, 2.0), (40, 0.01)])
def test_exact_gap_is_the_change_in_loss_on_refitting(make_case, outputs, features, ridge):
    case = make_case(("regression", outputs), features=features, ridge=ridge, weighted=True)
    table = case.score()
    assert features < 24 or table["leverage"].min() > 0.99
    for i in range(0, len(table), 4):
        gap = case.loss(case.without(i).fitted().theta, case.x[i], case.y[i]) - table["loss"][i]
        assert table["exact_gap"][i] == pytest.approx(float(gap), rel=1e-6)


@pytest.mark.parametrize("kind", [("logit", 1), ("softmax", 3)])
def test_newton_is_closer_to_refitting_than_influence(make_case, kind):
    case = make_case(kind, records=150)
    top = case.score().nlargest(5, "newton")
    refits = [case.without(i).fitted(4).theta for i in top.index]
    losses = [
        float(case.loss(t, case.x[i], case.y[i])) for t, i in zip(refits, top.index, strict=True)
    ]
    gaps = np.array(losses) - top["loss"]
    assert_allclose(top["newton"], gaps, rtol=0.25)
    assert ((top["newton"] - gaps).abs() < (top["influence"] - gaps).abs()).all()


def test_least_squares_matches_statsmodels(make_case):
    case = make_case(("regression", 1), ridge=0)
    fit = sm.OLS(case.y.numpy(), sm.add_constant(case.x.numpy())).fit()
    table, measures = case.score(), fit.get_influence()
    assert_allclose(table["leverage"], measures.hat_matrix_diag)
    assert_allclose(table["exact_gap"], measures.resid_press**2 - fit.resid**2)


def test_logistic_regression_matches_statsmodels(make_case):
    case = make_case(("logit", 1), records=60, ridge=0)
    design = sm.add_constant(case.x.numpy())
    fit = sm.GLM(case.y.numpy(), design, sm.families.Binomial()).fit(tol=1e-13)
    table, measures = case.score(), fit.get_influence()
    assert_allclose(table["leverage"], measures.hat_matrix_diag, rtol=1e-5)
    cook = table["newton"] / (1 - table["leverage"]) / design.shape[1]
    assert_allclose(cook, measures.cooks_distance[0], rtol=1e-5)


@pytest.mark.parametrize("classes", [2, 4])
def test_softmax_matches_laplace_torch(classes):
    from laplace import Laplace

    x, y = torch.randn(40, 5, dtype=torch.float64), torch.randint(classes, (40,))
    head = torch.nn.Linear(5, classes, bias=False).double()
    model = torch.nn.Sequential(torch.nn.Identity(), head)
    fitted = Laplace(model, "classification", "last_layer", "full", prior_precision=0.7)
    fitted.fit(DataLoader(TensorDataset(x, y), batch_size=16))
    blocks = fitted.functional_variance(fitted.backend.last_layer_jacobians(x)[0]).detach()
    p = head(x).softmax(1).detach()
    g, w = p - torch.eye(classes)[y], p.diag_embed() - p[:, None] * p[..., None]
    table = mia.score(x, head(x), y, ridge=0.7, intercept=False)
    assert_allclose(table["influence"], torch.einsum("ni,nij,nj->n", g, blocks, g), rtol=1e-6)
    assert_allclose(table["leverage"], torch.einsum("nij,nji->n", w, blocks), rtol=1e-6)
    assert_allclose(table["entropy"], entropy(p, axis=1))


def test_one_logit_equals_two_at_twice_the_ridge(make_case):
    x, z, y = make_case(("logit", 1)).arrays()
    one, two = mia.score(x, z, y, ridge=0.3), mia.score(x, torch.cat([-z, z], 1) / 2, y, ridge=0.6)
    assert_allclose(one.drop(columns="gradient_norm"), two.drop(columns="gradient_norm"))


@pytest.mark.gpu
def test_gpu_matches_cpu(make_case, kind):
    case = make_case(kind, records=200, weighted=True)
    options = {"ridge": "auto", "converged": False}
    assert_allclose(case.score(device="cuda", **options), case.score(device="cpu", **options), 1e-6)
