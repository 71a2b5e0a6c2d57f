"""By default refits go on until the gate can decide, on models whose truth is known."""

import numpy as np
import pytest
from audit_cases import real
from audit_cases.noisy import X, Y, bayes
from shadow_attack import attack_clones, halves
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier

import mia
from mia_audit.refits import stopping
from mia_book.studies.gate_simulation import simulated_audit


@pytest.mark.parametrize(("worst", "outcome"), [(0.55, "pass"), (0.99, "fail")])
def test_one_record_decides_a_simulated_audit(worst, outcome):
    assert simulated_audit(500, worst, 0).check().outcome == outcome


def test_a_safe_model_passes_by_default_but_never_on_eight_refits(safe):
    assert safe.check() and 48 <= safe.info["refits"] <= 128
    table = safe.table
    assert table["attack_accuracy"].between(table["accuracy_low"], table["accuracy_high"]).all()
    quick = mia.audit(bayes(slice(None), 0), X, Y, refits=8)
    verdict = quick.check(0.99)
    assert verdict.outcome == "undecided" and not verdict and quick.info["refits"] == 8
    assert "refits=64, which takes about" in verdict.reason
    assert quick.check(0.99, accept_too_low=True) and not quick.check(0.5, accept_too_low=True)


def test_a_few_far_records_fail_the_gate_and_are_named(rare):
    verdict = mia.audit(*rare).check()
    assert verdict.outcome == "fail" and {0, 1, 2} <= set(verdict.exposed)


def test_a_failed_audit_goes_on_only_while_refits_are_cheap(monkeypatch):
    model = DecisionTreeClassifier(random_state=0).fit(X, Y)
    audit = mia.audit(model, X, Y)
    assert audit.check().outcome == "fail" and 32 < audit.info["refits"] <= stopping.MOST_TO_LIST
    monkeypatch.setattr(stopping, "CHEAP_SECONDS", 0)
    audit = mia.audit(model, X, Y)
    # In the first round of 8, only two refits lack each record, and no lower end reaches 0.75.
    assert audit.check().outcome == "fail" and audit.info["refits"] <= 32


def test_a_failed_audit_names_no_record_that_a_real_attack_finds_safe():
    rng = np.random.default_rng(3)
    inputs = rng.standard_t(3, size=(1200, 8))
    labels = 1 * (inputs[:, 0] + rng.normal(size=1200) > 0)

    def margins(model):
        return np.diff(model.predict_joint_log_proba(inputs))[:, 0] * (2 * labels - 1)

    real = attack_clones(GaussianNB(), inputs, labels, halves(300, 1200), margins)
    audit = mia.audit(real.model, inputs[real.own], labels[real.own], release="predictions")
    verdict = audit.check()
    assert verdict.outcome == "fail" and real.measured[verdict.exposed].min() > 0.6
    assert set(verdict.surely_exposed) <= set(verdict.exposed)
    assert set(verdict.exposed) - set(verdict.surely_exposed) <= set(verdict.possibly_exposed)
    top = audit.top(30)
    assert top["attack_accuracy"].mean() == pytest.approx(real.measured[top.index].mean(), abs=0.05)


def test_a_risk_on_the_limit_is_said_to_be_undecidable():
    audit = simulated_audit(100, 0.78, 0)
    assert audit.check().outcome == "undecided" and audit.info["refits"] == 256
    assert "unlikely to decide" in audit.check().reason


def test_refits_narrow_a_linear_models_intervals_and_keep_its_estimates():
    model = LogisticRegression().fit(X, Y)
    alone, more = (mia.audit(model, X, Y, refits=n, above=0.6) for n in (0, "auto"))
    assert alone.check().above == 0.6 and alone.check().outcome == "undecided" and alone.check(0.75)
    assert more.info["refits"] >= 32 and more.info["evidence"] == "measured"
    same = more.table["true_positive_rate"] == alone.table["true_positive_rate"]
    assert same.mean() > 0.95


def test_auto_stops_before_a_round_that_would_take_too_long(monkeypatch):
    monkeypatch.setattr(stopping, "MOST_SECONDS", 0)
    model = bayes(slice(None), 0)
    hurried, asked = (mia.audit(model, X, Y, refits=n).info for n in ("auto", 40))
    assert (hurried["refits"], hurried["evidence"], asked["refits"]) == (2, "ranked", 40)
    assert mia.audit(model, X, Y, epsilon=1.0).info["refits"] == 8  # which halves could not test


def test_nothing_is_trained_where_one_model_answers_or_it_is_forbidden():
    calls = []
    model = make_pipeline(StandardScaler(), Ridge()).fit(real.X, real.Y)
    assert (
        mia.audit(model, real.X, real.Y, train=lambda *given: calls.append(given)).info["refits"]
        == 0
    )
    with pytest.raises(ValueError, match="leave out refits=0"):
        mia.audit(
            KNeighborsRegressor().fit(real.X, real.Y), real.X, real.Y, refits=0, train=calls.append
        )
    assert not calls
    for bad in (1, -8, 8.0, "many", True):
        with pytest.raises(ValueError, match="refits must be"):
            mia.audit(model, real.X, real.Y, refits=bad)
