"""Audits of trained networks, against LiRA and against samples with a known law."""

from functools import cache

import numpy as np
import pytest
import torch
from mia.auditing.exposure.contrast import contrast
from mia.auditing.exposure.network import TUNING, RoughLaw
from scipy.stats import norm
from sklearn.ensemble import RandomForestClassifier
from torch import nn

import mia
from mia.attacks import lira, spearman, success_rate
from mia.auditing.exposure.law import accuracy

RNG = np.random.default_rng(0)
TOKENS = torch.tensor(RNG.zipf(1.35, (800, 4)) % 1500)
LABELS = torch.tensor(RNG.normal(size=1500)[TOKENS].sum(1) + RNG.logistic(size=800) > 0).long()
MEMBERS = RNG.permuted(np.tile([True, False], (64, 400)), axis=1)
OWN = np.flatnonzero(MEMBERS[0])
DATA, HOLDOUT = ((TOKENS[side], LABELS[side]) for side in (MEMBERS[0], ~MEMBERS[0]))


def train(rows, seed):
    torch.manual_seed(seed)
    net = nn.Sequential(nn.EmbeddingBag(1500, 4), nn.Linear(4, 2))
    net[0].weight.data *= 0.1
    optimizer = torch.optim.Adam(net.parameters(), 0.03)
    for _ in range(25):
        optimizer.zero_grad()
        nn.functional.cross_entropy(net(TOKENS[rows]), LABELS[rows]).backward()
        optimizer.step()
    return net


@cache
def attacked():
    models = [train(mask, seed) for seed, mask in enumerate(MEMBERS)]
    margins = np.array([(m(TOKENS).diff()[:, 0] * (2 * LABELS - 1)).tolist() for m in models])
    return models[0], success_rate(lira(margins, MEMBERS), MEMBERS)[OWN]


def test_rare_words_are_found_and_their_level_is_near_liras():
    model, measured = attacked()
    result = mia.audit(model, DATA, holdout=HOLDOUT)
    predicted = result.table["attack_accuracy"].to_numpy()
    assert spearman(measured, predicted) > max(
        0.6, spearman(measured, result.table["newton"]) + 0.2
    )
    assert predicted.mean() == pytest.approx(measured.mean(), abs=0.03)
    # Where words are learned from scratch, the predictions vary less than the truth.
    for third in np.array_split(np.argsort(predicted), 3):
        assert predicted[third].mean() == pytest.approx(measured[third].mean(), abs=0.12)
    holders = np.bincount([token for row in DATA[0].tolist() for token in set(row)])
    unique = (holders[DATA[0]] == 1).any(1)
    named = (result.table["reason"] == "unique words").to_numpy()
    assert unique[named].all() and named[unique].mean() > 0.9


def test_the_words_are_shown_only_on_request(tmp_path):
    result = mia.audit(attacked()[0], DATA)
    for show in (False, True):
        result.save(page := tmp_path / "report.html", show_records=show)
        assert "holds words that no other record has" in page.read_text()
        assert ("of 0.weight" in page.read_text()) == show


@pytest.mark.parametrize("refits", [2, 4, 8])
def test_a_few_refits_stand_in_for_a_holdout(refits):
    (model, measured), seen = attacked(), []
    result = mia.audit(
        model, DATA, refits=refits, train=lambda r, s: seen.append(r) or train(OWN[r], s)
    )
    predicted = result.table["attack_accuracy"]
    partial = [rows for rows in seen if len(rows) < len(OWN)]  # the others check the recipe
    assert len(partial) == result.info["refits"] == refits
    assert spearman(measured, predicted) > 0.6
    assert -0.03 < predicted.mean() - measured.mean() < 0.1
    assert not any("Only the last layer" in note for note in result.info["notes"])


def test_a_small_holdout_is_a_caveat_and_a_large_one_is_not():
    def caveats(count):
        held_out = tuple(part[:count] for part in HOLDOUT)
        return " ".join(mia.audit(attacked()[0], DATA, holdout=held_out).info["caveats"])

    assert "too few held-out" in caveats(5) and "too few held-out" not in caveats(400)


def test_few_refits_are_refused_where_they_would_stand_alone():
    forest = RandomForestClassifier(2).fit(*DATA)
    with pytest.raises(ValueError, match="needs 8 or more"):
        mia.audit(forest, *DATA, refits=4)


def test_a_contrast_recovers_two_gaussians():
    inside, outside = RNG.normal(size=(2, 100_000))
    found = contrast(np.full(9, 0.1), 0.5 + 0.4 * inside, outside, True)
    assert (found.gain, found.narrowing) == pytest.approx((5, 0.4), rel=0.02)
    best = accuracy(np.array(0.5), np.array(0.4))
    assert norm.cdf(found.distance / 2) == pytest.approx(best, abs=0.005)
    swapped = contrast(np.full(9, 0.1), inside - 0.5, outside, True)
    assert swapped.gain == 1 and swapped.clarity < -3


def test_what_could_be_chance_is_shrunk():
    samples = RNG.normal(size=(500, 2, 50))
    found = [contrast(np.full(50, 0.1), a + 0.6, b, True) for a, b in samples]
    gains, errors = np.array([(each.gain, each.error) for each in found]).T
    raw = ((samples[:, 0] - samples[:, 1]).mean(1) + 0.6) / 0.1
    assert errors.mean() == pytest.approx(raw.std(), rel=0.1)
    assert ((gains >= 1) & (gains <= np.maximum(raw, 1))).all() and gains.mean() < raw.mean() - 0.5
    assert np.median([contrast(np.ones(1), a, b, True).distance for a, b in samples]) == 0


def test_a_rough_law_is_the_mean_over_what_the_distance_may_be():
    law = RoughLaw(np.array([0.1, 1.0, 3.0]), TUNING)
    factors = RNG.lognormal(-(TUNING.doubt**2) / 2, TUNING.doubt, 100_000)
    drawn = np.outer(law.distance, factors)
    expected = accuracy(drawn, 1 / (1 + TUNING.narrowing * drawn)).mean(1)
    np.testing.assert_allclose(law.success(0.01)["attack_accuracy"], expected, atol=0.005)
    many = RoughLaw(factors, TUNING).at_level(0.7)
    assert many.success(0.01)["attack_accuracy"].mean() == pytest.approx(0.7, abs=0.002)
