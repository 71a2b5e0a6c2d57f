"""Few refits: models on complementary halves, which only order the records."""

import numpy as np
import pandas as pd
import pytest
from audit_cases.noisy import X, Y, bayes
from audit_cases.people import OUTCOME, PERSON
from audit_cases.people import X as VISITS
from shadow_attack import attack_clones, halves
from sklearn.ensemble import ExtraTreesClassifier, RandomForestRegressor
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB

import mia
from mia.attacks import spearman
from mia_audit.refits.halves import with_unseen


@pytest.mark.parametrize("refits", [2, 3, 7])
def test_a_forests_order_follows_a_real_attack_and_has_no_numbers(refits, tmp_path):
    targets = X[:, 0] + np.random.default_rng(0).standard_t(3, len(X))
    forest = RandomForestRegressor(10, random_state=0)
    real = attack_clones(forest, X, targets, halves(48, len(X)), lambda m: targets - m.predict(X))
    given = real.model, X[real.own], targets[real.own]
    audit = mia.audit(*given, refits=refits, release="predictions")
    assert spearman(real.measured, audit.table["separation"]) > 0.4
    assert audit.table["attack_accuracy"].isna().all() and not audit.check(accept_too_low=True)
    assert audit.info["refits"] == refits and "refits=64" in audit.check().reason
    assert "surprising target" in set(audit.table["reason"]) and not audit.info["caveats"]
    audit.save(tmp_path / "audit.json")
    pd.testing.assert_frame_equal(mia.Audit.load(tmp_path / "audit.json").top(), audit.top())


def test_halves_keep_people_whole_and_every_class_and_put_a_class_of_one_first():
    labels = np.where(PERSON == 7, 2, 1 * (OUTCOME > 0))
    seen = []

    def train(rows, seed):
        seen.append(rows)
        return ExtraTreesClassifier(5, random_state=seed).fit(VISITS[rows], labels[rows])

    model = train(np.arange(len(labels)), 0)
    options = {"person": PERSON, "train": train, "release": "predictions"}
    audit = mia.audit(model, VISITS, labels, refits=2, **options)
    first, second = (set(PERSON[rows]) for rows in seen[1:])
    assert first & second == {7} and first | second == set(PERSON)
    assert sum(map(len, seen[1:])) == len(labels) + np.sum(PERSON == 7)
    assert audit.people["separation"].idxmax() == 7


def test_halves_that_show_nothing_leave_an_order_as_it_is():
    order, noise = np.random.default_rng(0).normal(size=(2, 2000))
    assert spearman(order, with_unseen(order, noise)) > 0.999
    assert spearman(order, with_unseen(order, -order)) == pytest.approx(1)


def test_a_training_that_ignores_its_rows_is_refused_or_named():
    model = bayes(slice(None), 0)
    with pytest.raises(ValueError, match="very same signals"):
        mia.audit(model, X, Y, refits=2, train=lambda rows, seed: model)

    def on_all(rows, seed):
        return GaussianNB(var_smoothing=seed / 2**31).fit(X, Y)

    assert "no_shift" in mia.audit(model, X, Y, refits=2, train=on_all).info["note_kinds"]


def test_few_refits_leave_derived_accuracies_alone_and_can_test_nothing():
    model = LogisticRegression().fit(X, Y)
    few = mia.audit(model, X, Y, refits=4)
    assert few.table.equals(mia.audit(model, X, Y, refits=0).table) and few.info["refits"] == 0
    assert "too_few_refits" in few.info["note_kinds"]
    with pytest.raises(ValueError, match="Pass 8 or more"):
        mia.verify(model, X, Y, refits=4)
    with pytest.raises(ValueError, match="Pass 8 or more"):  # or a false claim would pass
        mia.audit(bayes(slice(None), 0), X, Y, refits=4, epsilon=0.1)
