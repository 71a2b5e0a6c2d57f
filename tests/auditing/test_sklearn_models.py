import numpy as np
import pandas as pd
import pytest
from sklearn import linear_model as linear
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import mia

RNG = np.random.default_rng(0)
X = RNG.normal(size=(90, 4))
VALUES = X @ [1, -1, 0.5, 0] + RNG.normal(size=90)
NAMES = np.array(["z", "a", "m"])[np.digitize(VALUES, [-1, 0.3])]


@pytest.mark.parametrize(
    "model", [linear.LinearRegression(), linear.Ridge(7), linear.Ridge(7, fit_intercept=False)]
)
def test_the_exact_gap_is_that_of_refitting(model):
    table = mia.audit(model.fit(X, VALUES), X, VALUES).table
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

    table = mia.audit(model.fit(X, labels), X, labels).table
    assert table["influence"][0] == pytest.approx((loss(0.999) - loss(1.001)) / 0.002, rel=1e-4)
    assert table["prediction"].tolist() == model.predict(X).tolist()


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_an_mlps_loss_is_its_own():
    classifier = MLPClassifier((7, 5), max_iter=30, random_state=0).fit(X, NAMES)
    chances = classifier.predict_proba(X)[np.arange(90), classifier.classes_.searchsorted(NAMES)]
    np.testing.assert_allclose(mia.audit(classifier, X, NAMES).table["loss"], -np.log(chances))
    regressor = MLPRegressor(hidden_layer_sizes=(7,), max_iter=30, random_state=0).fit(X, VALUES)
    squares = (regressor.predict(X) - VALUES) ** 2
    np.testing.assert_allclose(mia.audit(regressor, X, VALUES).table["loss"], squares)


def test_a_pipeline_on_a_data_frame():
    frame = pd.DataFrame({"size": X[:, 0], "kind": NAMES}, index=np.arange(90)[::-1] * 7)
    columns = make_column_transformer((OneHotEncoder(), ["kind"]), (StandardScaler(), ["size"]))
    model = make_pipeline(columns, linear.Ridge(2)).fit(frame, VALUES)
    table = mia.audit(model, frame.assign(price=VALUES), "price", groups="kind").table
    wanted = mia.score(columns.transform(frame), model.predict(frame), VALUES, ridge=2)
    np.testing.assert_allclose(table[wanted.columns], wanted)
    assert table.index.equals(frame.index) and table["group"].tolist() == NAMES.tolist()


def test_what_cannot_be_audited_is_refused_with_the_reason():
    with pytest.raises(TypeError, match="RandomForestClassifier does not end in a linear layer"):
        mia.audit(RandomForestClassifier(2).fit(X, NAMES), X, NAMES)
    with pytest.raises(ValueError, match="not fitted"):
        mia.audit(linear.Ridge(), X, VALUES)
    with pytest.raises(ValueError, match="'new' in row 0"):
        mia.audit(linear.LogisticRegression().fit(X, NAMES), X, ["new", *NAMES[1:]])
