"""Refits that are unlike the user's model are noticed, and mere noise is not taken for that."""

import numpy as np
import pytest
from audit_cases import real
from audit_cases.recipes import QUIET, X, Y, rates
from lightgbm import LGBMClassifier
from note_kinds import noted
from sklearn import ensemble
from sklearn.ensemble import ExtraTreesRegressor, RandomForestClassifier
from xgboost import XGBClassifier

import mia
from mia_audit.notes import Kind

WEIGHTS = 1 + np.random.default_rng(1).random(300)


def assert_other_recipe(audit):
    assert "train=" in noted(audit, Kind.REFITS_UNLIKE, "caveats")
    revealed = int(audit.table["revealed"].sum())  # by the numbers that boosted trees keep
    assert {audit.check(above, revealed).outcome for above in (0.99, 0.51)} == {"undecided"}
    assert audit.info["refits"] == 8 and audit.table["attack_accuracy"].isna().all()


@pytest.mark.parametrize(
    ("model", "arguments"),
    [
        (RandomForestClassifier(20, min_samples_leaf=5), {"sample_weight": 1 + 9 * Y}),
        (LGBMClassifier(n_estimators=20, **QUIET), {"sample_weight": list(WEIGHTS)}),
        (XGBClassifier(n_estimators=5, n_jobs=1), {"base_margin": 3.0 - 6 * Y}),
    ],
    ids=["forest", "lightgbm", "xgboost"],
)  # fmt: skip
def test_what_went_through_fit_is_missed_until_it_is_passed(model, arguments):
    np.random.seed(0)  # noqa: NPY002 - the forest has no seed
    model.fit(X, Y, **arguments)
    assert_other_recipe(mia.audit(model, X, Y))

    def train(rows, seed):
        own = {k: np.asarray(v)[rows] for k, v in arguments.items()}
        return type(model)(**model.get_params() | {"random_state": seed}).fit(
            X[rows], Y[rows], **own
        )

    assert rates(model, X, Y, fit_params=arguments).equals(rates(model, X, Y, train=train))


def test_a_continued_model_cannot_pass_and_its_start_is_refused_as_an_argument():
    first = LGBMClassifier(min_child_samples=3, **QUIET).fit(X, Y)
    model = LGBMClassifier(n_estimators=2, num_leaves=2, **QUIET).fit(
        X, Y, init_model=first.booster_
    )
    assert_other_recipe(mia.audit(model, X, Y))
    with pytest.raises(ValueError, match="keep all that init_model has learned"):
        mia.audit(model, X, Y, fit_params={"init_model": first.booster_})


@pytest.mark.parametrize(("trained", "refitted"), [(2, 20), (20, 2)])
def test_a_stale_function_is_found_in_either_direction(trained, refitted):
    def train(rows, seed, leaf=refitted):
        return RandomForestClassifier(10, min_samples_leaf=leaf, random_state=seed).fit(
            X[rows], Y[rows]
        )

    assert_other_recipe(mia.audit(train(slice(None), 0, trained), X, Y, train=train))


def test_an_unseeded_model_on_reordered_rows_raises_no_alarm():
    np.random.seed(0)  # noqa: NPY002
    for seed in range(5):
        order = np.random.default_rng(seed).permutation(300)
        model = RandomForestClassifier(5).fit(X[order], Y[order])
        assert mia.audit(model, X, Y, refits=8, seed=seed).info["recipe_matches"]


@pytest.mark.parametrize("seed", range(7))
def test_a_model_that_fits_every_record_to_rounding_matches_its_recipe(seed):
    model = ExtraTreesRegressor(5, random_state=seed).fit(X, targets := 1000 * np.sin(X[:, 0]))
    assert mia.audit(model, X, targets, refits=8).info["recipe_matches"]


def test_records_that_the_model_never_saw_are_a_caveat():
    model = ensemble.RandomForestRegressor(20, random_state=0).fit(real.X[::2], real.Y[::2])
    assert noted(mia.audit(model, real.X[1::2], real.Y[1::2]), Kind.REFITS_UNLIKE, "caveats")


def test_test_data_that_is_passed_by_mistake_does_not_pass():
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(2000, 6))
    labels = 1 * (inputs[:, 0] + inputs[:, 1] + rng.normal(size=2000) > 0)
    model = RandomForestClassifier(15, min_samples_leaf=20, max_samples=0.3, random_state=0)
    model.fit(inputs[:1000], labels[:1000])
    own, other = (
        mia.audit(model, inputs[rows], labels[rows], refits=48, release="predictions")
        for rows in (slice(1000), slice(1000, None))
    )
    assert own.check(0.9) and not other.check(0.9)
    assert "test data" in noted(other, Kind.NOT_ITS_RECORDS, "too_low")
