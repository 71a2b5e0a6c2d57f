"""The estimator for refits and shadow models, on signals whose true accuracies are known."""

import numpy as np
import pytest
from audit_cases.signals import shifted
from note_kinds import noted
from scipy.special import expit, ndtr

import mia
from mia_audit.evidence.posterior import posterior
from mia_audit.evidence.separation import separations
from mia_audit.notes import Kind

from_signals = mia.Audit.from_signals


def refitted(shifts, refits, seed=0, **options):
    everyone = np.arange(len(shifts))

    def train(rows, seed):
        noise = np.random.default_rng(seed).normal(size=len(shifts))
        return noise + shifts * np.bincount(rows, minlength=len(shifts))

    model = train(everyone, 1000 + seed)
    options |= {"train": train, "signal": np.take, "refits": refits, "seed": seed}
    return mia.audit(model, everyone, **options)


def test_the_posterior_holds_known_distances_and_improves_on_its_prior():
    rng = np.random.default_rng(0)
    truth = rng.lognormal(-1, 0.9, 5000)
    guesses = truth * rng.lognormal(0, 0.5, 5000)
    members = (np.arange(90) < 60)[:, None].repeat(5000, 1).astype(np.int8)
    seen = separations(rng.normal(size=members.shape) + truth * members, members)
    estimate, low, high = posterior(seen, guesses)
    covered, top = (low <= truth) & (truth <= high), estimate.argsort()[-200:]
    assert 0.85 < covered.mean() < 0.97 and covered[top].mean() > 0.8
    errors = [np.abs(ndtr(each / 2) - ndtr(truth / 2)).mean() for each in (estimate, guesses)]
    assert errors[0] < 0.9 * errors[1]


@pytest.mark.parametrize("refits", [8, 9, 20, 64])
def test_intervals_hold_the_truth_with_any_number_of_refits(refits):
    shifts = np.random.default_rng(0).lognormal(-0.5, 0.5, 1000)
    table, truth = refitted(shifts, refits).table, ndtr(shifts / 2)
    assert ((table["accuracy_low"] <= truth) & (truth <= table["accuracy_high"])).mean() > 0.85
    assert table["attack_accuracy"].mean() == pytest.approx(truth.mean(), abs=0.04)


@pytest.mark.parametrize("seed", range(5))
def test_a_shift_of_twenty_times_the_others_comes_first_after_two_refits(seed):
    shifts = np.where(np.arange(200) == 77, 10, 0.5)
    assert refitted(shifts, 2, seed).top(1).index[0] == 77


def test_the_largest_of_many_noisy_scores_is_not_exposed_and_a_lone_record_is_not_cleared():
    members = (np.arange(66) >= 22)[:, None].repeat(50_000, 1)
    noise = np.random.default_rng(0).standard_t(4, size=members.shape)
    noise[22:, 0] = 3 + noise[22:, 0] / 2**0.5
    table = from_signals(noise, members).table
    assert table["accuracy_low"][1:].max() < 0.75 < table["accuracy_high"][0]


def test_a_person_who_is_exposed_by_a_few_of_many_records_is_not_cleared():
    shifts = np.r_[np.full(10, 0.8), np.full(2990, 0.01)]
    first = refitted(shifts, 96, person=np.arange(3000) // 60).people.iloc[0]
    assert first["accuracy_high"] > 0.8  # the best attack has Φ(0.8 √10 / 2) = 0.9


def test_ten_models_measure_a_small_leak():
    table, truth = from_signals(*shifted(10, np.full(3000, 0.35))).table, ndtr(0.35 / 2)
    assert table["attack_accuracy"].mean() == pytest.approx(truth, abs=0.015)
    assert (table["accuracy_high"] >= truth).mean() > 0.9


@pytest.mark.parametrize("seed", range(4))
def test_a_record_that_few_models_lack_is_not_cleared(seed):
    signals, members = shifted(256, np.full(300, 0.2), seed)
    assert from_signals(signals, members).check()
    members[:, 0] = np.arange(256) >= 4
    assert not from_signals(signals, members).check()


def test_probabilities_that_round_to_one_measure_nothing():
    logits, members = shifted(256, np.full(300, 0.2))
    logits[:, :5] += 30
    audit = from_signals(expit(logits).astype("f"), members)
    assert audit.table["attack_accuracy"].isna().tolist() == [True] * 5 + [False] * 295
    assert audit.check().outcome == "undecided"
    assert "from logits" in noted(audit, Kind.SATURATED, "caveats")
