import mpmath
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from mia.theory import asymptotic_gap, expected_gap, loss_cdf, true_positive_rate
from mia_book.analysis.simulation import Regression

NAMES = ("dof", "leverage", "error", "noise")


def record(*values):
    return dict(zip(NAMES, values, strict=True))


@pytest.mark.parametrize(
    "values", [(30, 12, 2, 1.5), (900, 100, 3, 1), (10, 5, 0, 1), (3, 1e-6, 0, 1), (3, 1e4, 1e3, 2)]
)
def test_gap_matches_high_precision_quadrature(values):
    k, h, error, noise = map(mpmath.mpf, values)

    def integrand(v):
        density = v ** (k / 2 - 1) * mpmath.exp(-v / 2) / 2 ** (k / 2) / mpmath.gamma(k / 2)
        return density * (error**2 + noise**2 * h / v) * (1 - (v / (v + h)) ** 2)

    with mpmath.workdps(30):
        wanted = mpmath.quad(integrand, sorted([0, 1e-6, 1e-3, h, k / 2, k, 2 * k, mpmath.inf]))
    assert expected_gap(**record(*values)) == pytest.approx(float(wanted), rel=1e-9)


@pytest.mark.parametrize("dof", [1e7, 1e10, 1e15])
def test_gap_meets_its_expansion_for_huge_samples(dof):
    case = record(dof, 12, np.array([0.5, 1e6]), 1.5)
    np.testing.assert_allclose(expected_gap(**case), asymptotic_gap(**case), rtol=1e-9)


@pytest.mark.parametrize("values", [(100, 100, 3, 1), (100, 20, 0, 1), (5000, 40, 4, 0.5)])
def test_threshold_curve_matches_the_noncentral_chi_square(values):
    k, h, error, noise = values
    law, rates = stats.ncx2(1, error**2 * k / (noise**2 * h)), np.logspace(-6, -0.1, 9)
    wanted = law.cdf(law.ppf(rates) * (1 + h / k) ** 2)
    np.testing.assert_allclose(true_positive_rate(rates, **record(*values)), wanted, rtol=1e-6)


@pytest.mark.parametrize("values", [(100, 100, 3, 1), (100, 60, 1.5, 1), (50, 200, 5, 1)])
def test_optimal_curve_matches_sorting_a_grid_by_likelihood_ratio(values):
    k, h, error, noise = values
    spread = noise * (h / k) ** 0.5
    edges = np.linspace(0, error + 7 * spread, 200_001)
    other, member = (
        np.diff(stats.foldnorm(error / spread, scale=spread * c).cdf(edges))
        for c in (1, k / (k + h))
    )
    order, rates = np.argsort(-member / other), [1e-6, 1e-3, 0.01, 0.3]
    wanted = np.interp(rates, np.r_[0, other[order].cumsum()], np.r_[0, member[order].cumsum()])
    ours = true_positive_rate(rates, **record(*values), test="optimal")
    assert ours[1] > 1.01 * true_positive_rate(rates[1], **record(*values))
    np.testing.assert_allclose(ours, wanted, rtol=1e-4)


def test_curves_reach_the_two_gaussian_limit():
    case = record(1e14, 1e2, 1e6, 1)  # a distance of 1
    for options in ({}, {"test": "optimal"}, {"finite_sample": True}):
        wanted = stats.norm.cdf(stats.norm.ppf(1e-6) + 1)
        assert true_positive_rate(1e-6, **case, **options) == pytest.approx(wanted, rel=1e-6)


@given(st.integers(3, 10**9), st.floats(0, 1e6), st.floats(-1e4, 1e4), st.floats(1e-3, 1e3))
def test_curves_are_ordered_and_rise_from_0_to_1(dof, leverage, error, noise):
    rates, case = np.array([0, 1e-6, 1e-3, 0.5, 1]), record(dof, leverage, error, noise)
    plain, best = (true_positive_rate(rates, **case, test=t) for t in ("threshold", "optimal"))
    assert (plain[0], plain[-1]) == (0, 1)
    assert (np.diff(best) >= -1e-12).all()
    assert (best >= plain * (1 - 1e-6)).all()


def test_finite_sample_laws_match_refitting_where_the_approximation_fails():
    model = Regression(n=8, p=5, noise=1, correlation=0.5, leverage=6, error=2)
    draws = model.simulate(20_000, 0)
    cut = np.quantile(draws.outside**2, 0.2)
    found = np.mean(draws.inside**2 < cut)
    assert abs(true_positive_rate(0.2, **model.quantities) - found) > 0.03
    exact = {**model.quantities, "finite_sample": True}
    assert true_positive_rate(0.2, **exact) == pytest.approx(found, abs=0.012)
    assert loss_cdf(cut, **exact, member=True) == pytest.approx(found, abs=0.012)


@pytest.mark.parametrize("values", [(2, 1, 1, 1), (9, -1, 1, 1), (9, 1, np.nan, 1), (9, 1, 1, 0)])
def test_impossible_quantities_are_refused(values):
    with pytest.raises(ValueError, match="(dof|leverage|error|noise) must be"):
        expected_gap(**record(*values))


def test_too_few_records_are_refused_with_the_reason():
    with pytest.raises(ValueError, match="mean loss is infinite"):
        Regression(n=7, p=5, noise=1, correlation=0, leverage=1, error=1)
