"""The last layer and the penalty that are read from an estimator, against refitting it."""

import numpy as np
import pandas as pd
import pytest
from audit_cases.real import DIABETES, PROGRESS
from note_kinds import noted
from sklearn import linear_model as linear
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.utils import compute_sample_weight

import mia
from mia_audit.notes import Kind

RNG = np.random.default_rng(0)
X = RNG.normal(size=(90, 4))
VALUES = X @ [1, -1, 0.5, 0] + RNG.normal(size=90)
NAMES = np.array(["z", "a", "m"])[np.digitize(VALUES, [-1, 0.3])]


@pytest.mark.parametrize(
    "model", [linear.LinearRegression(), linear.Ridge(7), linear.Ridge(7, fit_intercept=False)]
)
def test_the_exact_gap_is_that_of_refitting(model):
    table = mia.audit(model.fit(X, VALUES), X, VALUES, refits=0).table
    without = clone(model).fit(X[1:], VALUES[1:])
    gap = (without.predict(X[:1])[0] - VALUES[0]) ** 2 - table["loss"][0]
    assert table["exact_gap"][0] == pytest.approx(gap)


@pytest.mark.parametrize("labels", [NAMES, NAMES == "a"])
@pytest.mark.parametrize("weighted", [False, True])
def test_influence_is_that_of_reweighting_with_the_estimators_own_penalty(labels, weighted):
    by_class = {labels[0].item(): 3.0} if weighted else None
    model = linear.LogisticRegression(
        C=0.2, class_weight=by_class, solver="newton-cholesky", tol=1e-12
    )

    def loss(weight):
        fit = clone(model).fit(X, labels, sample_weight=np.r_[weight, np.ones(89)])
        return -fit.predict_log_proba(X[:1])[0, list(fit.classes_).index(labels[0])]

    table = mia.audit(model.fit(X, labels), X, labels, refits=0).table
    assert table["influence"][0] == pytest.approx((loss(0.999) - loss(1.001)) / 0.002, rel=1e-4)
    assert table["prediction"].tolist() == model.predict(X).tolist()


@pytest.mark.parametrize("ratio", [1.0, 0.4])
def test_a_lassos_gap_is_that_of_refitting_while_its_zeros_stay(ratio):
    def fit(rows):  # the penalty on the summed loss stays as it is
        model = linear.ElasticNet(
            18 / ratio / len(X[rows]), l1_ratio=ratio, tol=1e-14, max_iter=10**5
        )
        return model.fit(np.c_[X, X[::-1]][rows], VALUES[rows])

    wide, whole, without = np.c_[X, X[::-1]], fit(slice(None)), fit(slice(1, None))
    assert not whole.coef_.all() and (np.sign(whole.coef_) == np.sign(without.coef_)).all()
    gap = [(model.predict(wide[:1])[0] - VALUES[0]) ** 2 for model in (without, whole)]
    table = mia.audit(whole, wide, VALUES, refits=0).table
    assert table["exact_gap"][0] == pytest.approx(gap[0] - gap[1], rel=1e-6)


@pytest.mark.parametrize("scaling", [1.0, 0.3])
def test_liblinears_influence_is_that_of_reweighting(scaling):
    model = linear.LogisticRegression(C=0.2, solver="liblinear", tol=1e-12)
    model, labels = model.set_params(intercept_scaling=scaling), VALUES > 1

    def loss(weight):
        fit = clone(model).fit(X, labels, sample_weight=np.r_[weight, np.ones(89)])
        return -fit.predict_log_proba(X[:1])[0, int(labels[0])]

    table = mia.audit(model.fit(X, labels), X, labels, refits=0).table
    assert table["influence"][0] == pytest.approx((loss(0.99) - loss(1.01)) / 0.02, rel=1e-3)


def test_an_elastic_nets_ridge_is_what_its_fit_is_stationary_at():
    options = {"l1_ratio": 0.3, "max_iter": 3000, "random_state": 0}
    model = linear.LogisticRegression(C=1 / 9, solver="saga", tol=1e-10, **options)
    if "penalty" in model.get_params() and model.penalty == "l2":  # before scikit-learn 1.8
        model.set_params(penalty="elasticnet")
    weights = model.fit(X, VALUES > 0).coef_[0, :2]
    gradient = (model.predict_proba(X)[:, 1] - (VALUES > 0)) @ X[:, :2]
    ridge = mia.audit(model, X, VALUES > 0, refits=0).info["ridge"]
    np.testing.assert_allclose(-gradient, ridge * weights + 2.7 * np.sign(weights), rtol=0.02)


def test_a_ridge_classifiers_gap_is_that_of_refitting_its_squared_loss():
    model, signs = linear.RidgeClassifier(3).fit(X, NAMES), 2 * (np.unique(NAMES) == NAMES[0]) - 1
    fits = clone(model).fit(X[1:], NAMES[1:]), model
    without, within = (np.square(fit.decision_function(X[:1]) - signs).sum() for fit in fits)
    assert mia.audit(model, X, NAMES, refits=0).table["exact_gap"][0] == pytest.approx(
        without - within
    )


def test_balanced_classes_weigh_as_in_scikit_learn():
    model = linear.LogisticRegression(class_weight="balanced").fit(X, NAMES)
    weights = compute_sample_weight("balanced", NAMES)
    arrays = X, model.decision_function(X), model.classes_.searchsorted(NAMES)
    wanted = mia.score(*arrays, ridge=1, sample_weight=weights)
    np.testing.assert_allclose(mia.audit(model, X, NAMES, refits=0).table[wanted.columns], wanted)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_pipeline_on_a_data_frame():
    frame = pd.DataFrame({"size": X[:, 0], "kind": NAMES}, index=np.arange(90)[::-1] * 7)
    columns = make_column_transformer((OneHotEncoder(), ["kind"]), (StandardScaler(), ["size"]))
    model = make_pipeline(columns, linear.Ridge(2)).fit(frame, VALUES)
    table = mia.audit(model, frame.assign(price=VALUES), "price", groups="kind", refits=0).table
    wanted = mia.score(columns.transform(frame), model.predict(frame), VALUES, ridge=2)
    # The encoder learned from the records, so one model gives the scores but no rates.
    wanted = wanted.drop(columns=["attack_accuracy", "true_positive_rate"])
    np.testing.assert_allclose(table[wanted.columns], wanted)
    assert table.index.equals(frame.index) and table["group"].tolist() == NAMES.tolist()


def test_what_cannot_be_audited_is_refused_with_the_reason():
    with pytest.raises(ValueError, match="RandomForestClassifier does not end in a linear layer"):
        mia.audit(RandomForestClassifier(2).fit(X, NAMES), X, NAMES, refits=0)
    with pytest.raises(ValueError, match="not fitted"):
        mia.audit(linear.Ridge(), X, VALUES)
    with pytest.raises(ValueError, match="'new' in row 0"):
        mia.audit(linear.LogisticRegression().fit(X, NAMES), X, ["new", *NAMES[1:]])


def test_lassos_with_no_weights_or_several_outputs():
    table = mia.audit(linear.Lasso(100).fit(DIABETES, PROGRESS), DIABETES, PROGRESS, refits=0).table
    np.testing.assert_allclose(table["leverage"], 1 / len(DIABETES))
    both = np.c_[PROGRESS, 500 * DIABETES["bmi"]]
    for model in (linear.Lasso(0.5), linear.MultiTaskLasso(0.5)):
        audit = mia.audit(model.fit(DIABETES, both), DIABETES, both, refits=0)
        assert "of the 10 features" in noted(audit, Kind.EARLIER_LAYERS)


def test_what_is_not_one_layer_under_one_loss_needs_refits():
    class AgainstTheRest(linear.LogisticRegression):
        def predict_proba(self, inputs):
            chances = 1 / (1 + np.exp(-self.decision_function(inputs)))
            return chances / chances.sum(1, keepdims=True)

    classes = np.digitize(VALUES, [-1, 1])
    noise = VALUES - linear.LinearRegression().fit(X, VALUES).predict(X)
    both = np.c_[VALUES, noise]  # which need different alphas
    for model, targets, cause in (
        (AgainstTheRest(), classes, "does not predict by one linear"),
        (OneVsRestClassifier(linear.LogisticRegression()), classes, "does not end in a linear"),
        (linear.RidgeCV([0.1, 1e3], alpha_per_target=True), both, "one alpha per output"),
    ):
        with pytest.raises(ValueError, match=cause):
            mia.audit(model.fit(X, targets), X, targets, refits=0)
        assert mia.audit(model, X, targets, refits=2).info["estimator"] == "halves"
