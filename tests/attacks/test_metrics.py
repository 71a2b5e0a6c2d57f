from itertools import permutations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import softmax
from scipy.stats import norm, spearmanr
from sklearn.metrics import roc_curve

from mia.attacks import roc, spearman, top_k_recall, tpr_at_fpr
from mia.attacks.signals import margin

ranking = st.lists(st.integers(0, 2), min_size=4, max_size=4)


@given(ranking, ranking, st.integers(1, 4), st.integers(1, 4))
def test_recall_is_the_mean_over_every_tie_break(truth, scores, wanted, given):
    def tops(values, count):
        return [set(sorted(p, key=lambda i: -values[i])[:count]) for p in permutations(range(4))]

    shares = [len(a & b) / wanted for a in tops(truth, wanted) for b in tops(scores, given)]
    assert top_k_recall(truth, scores, wanted / 4, given / 4) == pytest.approx(np.mean(shares))


def test_spearman_is_the_correlation_of_ranks():
    assert spearman([1, 2, 3, 4], [1, 100, 10, 1000]) == pytest.approx(0.8)
    with pytest.warns(UserWarning, match="constant"):
        assert spearman([1, 2], [3, 3]) == 0
    with pytest.raises(ValueError, match="scores is NaN at position 1"):
        spearman([1, 2], [3, np.nan])


def test_rates_and_spearman_match_the_libraries_with_ties():
    rng = np.random.default_rng(0)
    members = rng.random(500) < 0.3
    scores, other = (rng.normal(size=(2, 500)) + members).round(1)
    for values in (scores, scores + rng.normal(size=500)):
        false, true, _ = roc_curve(members, values, drop_intermediate=False)
        for rates in (false, rng.random(5), 0, 1, false[29]):
            assert_allclose(tpr_at_fpr(values, members, rates), np.interp(rates, false, true))
    assert spearman(scores, other) == pytest.approx(spearmanr(scores, other).statistic)


def test_roc_of_two_gaussians():
    rng = np.random.default_rng(0)
    members = rng.random(400_000) < 0.5
    scores, rates = rng.normal(size=len(members)) + 2 * members, np.array([1e-3, 1e-2, 0.5])
    assert_allclose(tpr_at_fpr(scores, members, rates), norm.sf(norm.isf(rates) - 2), rtol=0.1)
    false, true = roc(scores, members)
    assert np.trapezoid(true, false) == pytest.approx(norm.cdf(2**0.5), abs=0.002)
    assert_allclose(tpr_at_fpr(0 * scores, members, rates), rates)


def test_margin_is_the_log_odds_of_the_label_and_survives_large_logits():
    logits, labels = np.array([[1.0, 2, 0], [0, 1, 3]]), np.array([1, 0])
    p = softmax(logits, 1)[[0, 1], labels]
    assert_allclose(margin(logits, labels), np.log(p / (1 - p)))
    assert_allclose(margin(1000 * logits, labels), [1000, -3000])
