# %% [markdown]
# # How well can an attacker do?
#
# An attacker trades one mistake for another: the more members are to be caught, the more
# non-members are accused. The **trade-off curve** gives the true-positive rate at each
# false-positive rate $\alpha$. Its left end matters most, since an accusation that is seldom false
# is one that can be acted on.

# %% tags=["parameters"]
n: int = 105  # records, the attacked one included
p: int = 5  # features
noise: float = 1.0  # σ
correlation: float = 0.6  # of neighbouring features, which sets Σ
leverage: float = 100.0  # the record's population leverage
error: float = 3.0  # the record's structural error ε
fpr: float = 0.01  # the false-positive rate at which the tests are simulated
draws: int = 200_000  # simulated data sets
seed: int = 0  # of the simulation

# %%
import numpy as np
import pandas as pd
from matplotlib.colors import LogNorm
from scipy import optimize, stats

from mia.theory import expected_gap, loss_cdf, true_positive_rate
from mia.theory.tradeoff import best_interval
from mia_book.analysis.checks import Checks
from mia_book.analysis.simulation import Regression
from mia_book.drawing.display import say, show_checks, show_figure, show_formula, show_table
from mia_book.drawing.style import (
    BLACK,
    BLUE,
    GREY,
    MEMBER,
    NON_MEMBER,
    RED,
    colour_bar,
    panels,
    shades,
)

model, checks = Regression(n, p, noise, correlation, leverage, error), Checks()
record, k = model.quantities, n - p
if not 0 < fpr < 1:
    raise ValueError(f"fpr must be between 0 and 1, got {fpr}.")

# %% [markdown]
# ## The threshold test
#
# The simplest attack says "member" when the loss is small. $V$ has mean $k$ and a relative spread of
# $\sqrt{2/k}$, so for large $k$ we may put $V = k$.
#
# (corollary-3-3)=
# :::{prf:corollary} 3.3
# :label: box-corollary-3-3
# :nonumber:
#
# Put $V = k$ and $c = k/(k + \bar h)$, and let $F$ be the distribution function of $\ell_-$, a scaled
# non-central $\chi^2_1$. At a false-positive rate $\alpha$, the threshold test misses a share
#
# $$
# \beta(\alpha) = 1 - F\left(F^{-1}(\alpha) / c^2\right)
# $$
#
# of members. Its true-positive rate is $1 - \beta$.
# :::
#
# **Proof.** The threshold that accuses a share $\alpha$ of non-members is $F^{-1}(\alpha)$. A member's
# loss is $c^2\ell_-$, which is below that threshold when $\ell_-$ is below $F^{-1}(\alpha)/c^2$. ∎
#
# **By SymPy.** Measure residuals in units of the prediction noise $s = \sigma\sqrt{\bar h/k}$, and put
# $\mu = |\varepsilon|/s$. SymPy finds each side's chance of a loss below $\tau$.

# %% tags=["show"]
import sympy as sp

t, c, mu, tau = sp.symbols("t c mu tau", positive=True)
Z = sp.Symbol("Z", real=True)


def density(scale):
    """Of |scale × (μ + Z)|: a non-member's |residual| at 1, and a member's at c."""
    bumps = sum(sp.exp(-((t / scale - m) ** 2) / 2) for m in (mu, -mu))
    return bumps / (scale * sp.sqrt(2 * sp.pi))


def accused(scale):
    """A loss below τ means that Z lies between two bounds."""
    bounds = [sp.solve(scale * (mu + Z) - side * sp.sqrt(tau), Z)[0] for side in (-1, 1)]
    return sp.integrate(sp.exp(-(Z**2) / 2) / sp.sqrt(2 * sp.pi), (Z, *bounds))


F, caught = accused(1), accused(c)

# %%
checks.derived("Corollary 3.3", "power of the threshold test", caught, F.subs(tau, tau / c**2))

# %%
rates = np.geomspace(1e-4, 1, 120)
figure, (surface, by_leverage, by_error) = panels(3, 3, 2.9)
leverages, squares = np.meshgrid(
    np.linspace(0, 2 * leverage, 50), np.linspace(0, 25 * noise**2, 50)
)
gaps = expected_gap(leverage=leverages, error=squares**0.5, noise=noise, dof=k)
surface.contourf(leverages, squares, gaps, 24, cmap="YlGnBu", alpha=0.7)
surface.clabel(
    surface.contour(leverages, squares, gaps, 6, colors=BLACK, linewidths=0.6), fontsize=8
)
surface.set(
    xlabel=r"Leverage $\bar h$", ylabel=r"Squared error $\varepsilon^2$", title="Expected gap"
)
for value, colour in zip(leverage * np.array([0.02, 0.2, 1, 3]), shades(4), strict=True):
    by_leverage.plot(
        rates,
        true_positive_rate(rates, **{**record, "leverage": value}),
        color=colour,
        label=rf"$\bar h$ = {value:g}",
    )
for value, colour in zip(noise * np.array([0, 2, 4, 6]), shades(4), strict=True):
    by_error.plot(
        rates,
        true_positive_rate(rates, **{**record, "error": value}),
        color=colour,
        label=rf"$\varepsilon^2$ = {value**2:g}",
    )
for axes, title in (
    (by_leverage, rf"$\varepsilon^2$ = {error**2:g}"),
    (by_error, rf"$\bar h$ = {leverage:g}"),
):
    axes.plot(rates, rates, "--", color=GREY, lw=1)
    axes.set(
        xscale="log",
        yscale="log",
        xlabel="False-positive rate",
        ylabel="True-positive rate",
        title=title,
    )
    axes.legend(fontsize=8, loc="lower right", handlelength=1)
show_figure(
    figure,
    "figure-1",
    f"**Our version of the paper's figure 1,** at k = {k} and σ = {noise:g}. The gap is large only where leverage and "
    "error both are. The threshold test's curves rise above chance (dashed) with either, but those "
    "for different leverages cross at small false-positive rates.",
    "A contour map whose lines bend like hyperbolas, and two sets of trade-off curves on log-log axes.",
)

# %% [markdown]
# <div id="tradeoff-explorer"></div>
#
# ## Is the threshold test the best?
#
# The paper calls this test optimal, on the ground that the likelihood ratio falls as the loss
# grows. That is so for a well-fitted record, but not for every record.
#
# (optimal-test)=
# :::{prf:proposition} ours
# :label: box-optimal-test
# :nonumber:
#
# With $V = k$, the likelihood ratio of member to non-member falls with the loss if and only if
# $|\varepsilon| \le s$. Otherwise it rises to one peak and then falls. The most powerful test on the
# loss then accepts an interval whose ends have equal ratios, until $\alpha$ is so large that the
# interval reaches zero. From there on it is the threshold test.
# :::
#
# **Proof.** In the unit $s$, a non-member's $t = |e|$ has a density proportional to
# $e^{-t^2/2}\cosh\mu t$, and a member's is that of $ct$. Differentiating the logarithm of their ratio gives
#
# $$
# \begin{gathered}
# t\,\frac{d}{dt}\log\Lambda(t) = \psi(t/c) - \psi(t), \\
# \psi(t) = \mu t\tanh\mu t - t^2 .
# \end{gathered}
# $$
#
# Now $\psi'(t)/t$ is $\mu^2$ times $\tanh(\mu t)/\mu t + \operatorname{sech}^2\mu t$, less 2. It falls from $2\mu^2 - 2$ to $-2$.
# If $\mu \le 1$, then $\psi$ only falls, and since $t/c > t$ so does $\Lambda$. If $\mu > 1$, then $\psi$
# rises and falls once, so $\psi(t/c) - \psi(t)$ changes sign once, from plus to minus. By Neyman and
# Pearson's lemma the best test accepts where $\Lambda$ is highest. ∎
#
# The reason is plain enough. A badly fitted record keeps part of its error even as a member, so a
# loss of almost zero is no sign of membership.

# %% tags=["show"]
log_ratio = sp.log(density(c)) - sp.log(density(1))
slope = t * sp.diff(log_ratio, t)
bend_at_zero = sp.factor(sp.simplify(sp.diff(log_ratio, t, 2).subs(t, 0)))

# %%
show_formula(r"(\log\Lambda)''(0)", sp.collect(sp.expand(bend_at_zero), mu))
psi = (mu * t * sp.tanh(mu * t) - t**2).rewrite(sp.exp)
checks.derived(
    "Optimal test",
    "slope of the likelihood ratio",
    sp.expand(slope),
    sp.expand(psi.subs(t, t / c) - psi),
)
checks.derived(
    "Optimal test", "it rises at 0 when μ > 1", bend_at_zero, (mu**2 - 1) * (1 - c**2) / c**2
)

# %% [markdown]
# **By brute force.** Refits do not have $V = k$, so we hold them against the exact finite-sample
# laws, which average over $V$. The corollary's own error then shrinks like $1/k$. To test optimality
# without the proposition, we cut the losses into narrow bins, and accept bins in the order of their
# likelihood ratio.

# %%
fits, spread, delta = model.simulate(draws, seed), noise * (leverage / k) ** 0.5, leverage / k
outside, inside = fits.outside**2, fits.inside**2
exact = {**record, "finite_sample": True}
cut = optimize.brentq(lambda loss: loss_cdf(loss, **exact) - fpr, 0, 2 * outside.max())
checks.rate("Corollary 3.3", "refits' false positives", outside <= cut, fpr)
checks.rate(
    "Corollary 3.3", "refits' true positives", inside <= cut, true_positive_rate(fpr, **exact)
)
larger = {
    **record,
    "dof": 1000 * 4.0 ** np.arange(5),
    "leverage": 1000 * delta * 4.0 ** np.arange(5),
}
fading = true_positive_rate(fpr, **larger, finite_sample=True) - true_positive_rate(fpr, **larger)
if np.abs(fading).min() > 1e-12:
    checks.slope("Corollary 3.3", "error of putting V = k", larger["dof"], fading, -1)

offsets = best_interval(*np.array([fpr, abs(error) / spread, delta]))
ends = (abs(error) + spread * np.array(offsets)) ** 2
accepted = {
    member: (ends[0] <= losses) & (losses <= ends[1])
    for member, losses in ((False, outside), (True, inside))
}
for member, events in accepted.items():
    share = np.diff(loss_cdf(ends, **exact, member=member))[0]
    checks.rate("Optimal test", f"refits' {'true' if member else 'false'} positives", events, share)
edges = np.linspace(0, abs(error) + 6 * spread, 100_001)
other, own = (
    np.diff(stats.foldnorm(abs(error) / spread, scale=spread / f).cdf(edges))
    for f in (1, 1 + delta)
)
order = np.argsort(np.arctan2(other, own), kind="stable")
greedy = np.interp(rates, np.r_[0, other[order].cumsum()], np.r_[0, own[order].cumsum()])
best, plain = (true_positive_rate(rates, **record, test=test) for test in ("optimal", "threshold"))
checks.close("Optimal test", "bins taken by likelihood ratio", greedy, best, 1e-4)

figure, (left, right) = panels(2)
for mass, sample, label, colour in (
    (other, outside, "Non-member", NON_MEMBER),
    (own, inside, "Member", MEMBER),
):
    left.hist(sample**0.5, np.linspace(0, edges[-1], 80), density=True, color=colour, alpha=0.25)
    left.plot(edges[1::100], mass[::100] / edges[1], color=colour, label=label)
left.axvspan(*ends**0.5, color=BLACK, alpha=0.2, lw=0, label="Accepted interval")
left.set(xlabel="|Residual|", ylabel="Density", xlim=(0, abs(error) + 3.5 * spread))
left.legend()
right.plot(rates, best, color=RED, label="Interval, $V = k$")
right.plot(rates, plain, color=BLUE, label="Threshold, $V = k$")
right.plot(rates, true_positive_rate(rates, **exact), ":", color=BLUE, label="Threshold, exact")
marks = np.geomspace(50 / draws, 0.5, 9)
right.plot(
    marks,
    [np.mean(inside <= np.quantile(outside, mark)) for mark in marks],
    "o",
    color=BLUE,
    mfc="white",
    label="Threshold, refits",
)
right.plot(
    accepted[False].mean(),
    accepted[True].mean(),
    "s",
    color=RED,
    mfc="white",
    label="Interval, refits",
)
right.plot(rates, rates, "--", color=GREY, lw=1)
right.set(xscale="log", yscale="log", xlabel="False-positive rate", ylabel="True-positive rate")
right.legend(fontsize=8)
show_figure(
    figure,
    "optimal",
    "First panel: the two residuals in refits (bars) and with V = k (lines). Second panel: when the error exceeds "
    "the prediction noise, the interval test gains at small false-positive rates, and the two tests "
    "merge at larger ones.",
    "Two overlapping densities with a shaded band away from zero, and two trade-off curves that part toward the left.",
)
same = np.mean(inside <= np.quantile(outside, accepted[False].mean()))
merged = rates[best <= plain * (1 + 1e-9)][0]
say(
    f"In the refits the interval accuses {accepted[False].mean():.2%} of non-members and catches "
    f"{accepted[True].mean():.1%} of members. A threshold with as many false positives catches "
    f"{same:.1%}. The threshold test is optimal from a false-positive rate of about {merged:.2g} upward."
)

# %% [markdown]
# ## Where it matters

# %%
errors, rows = noise * np.linspace(0, 10, 201), {}
for share in (0.01, 0.1, 0.3, 1):
    cases = {**record, "leverage": share * k, "error": errors}
    rows[f"{share / (1 + share):.2f}"] = row = {}
    for alpha in (0.01, 0.001):
        low, high = (true_positive_rate(alpha, **cases, test=t) for t in ("threshold", "optimal"))
        worst = np.argmax(high / low)
        row[f"At α = {alpha:g}"] = f"{low[worst]:.2%} against {high[worst]:.2%}"
say(
    f"The record above has {leverage / p:.0f} times the leverage of an ordinary one, and $h$ is about {delta / (1 + delta):.2f}. "
    + ("**That is an extreme example,** which we chose to show the effect. " if delta > 0.3 else "")
    + "Here is how it depends on the leverage."
)
show_table(
    pd.DataFrame(rows).T.rename_axis("Leverage h"),
    "gain",
    "The threshold test's true-positive rate against the interval's, at the error where they differ by the largest factor. The difference "
    "matters only at high leverage and a small false-positive rate, as with a wide last layer on few records.",
)

# %% [markdown]
# The same effect explains why the trade-off curves for different leverages cross. The member's residual is pulled toward
# zero as leverage grows, but the non-member's gets noisier too, and begins to land near zero by
# chance. At a small $\alpha$ the threshold test's power can then *fall* with leverage.

# %%
figure, (left, right) = panels(2)
ratios, alphas = np.meshgrid(np.linspace(0, 8, 60), np.geomspace(1e-6, 0.9, 50))
cases = {**record, "error": ratios * spread}
gain = true_positive_rate(alphas, **cases, test="optimal") / true_positive_rate(alphas, **cases)
mesh = left.pcolormesh(
    ratios,
    alphas,
    np.ma.masked_less(gain, 1 + 1e-9),
    norm=LogNorm(1, max(gain.max(), 2)),
    cmap="viridis",
    rasterized=True,
)
colour_bar(left, mesh, "Interval's power over threshold's")
left.axvline(1, color=BLACK, lw=0.8)
left.set(
    yscale="log",
    xlabel=r"$|\varepsilon| / s$",
    ylabel="False-positive rate",
    title=rf"$\bar h / k$ = {delta:.2g}",
)
along = {**record, "leverage": k * np.geomspace(0.003, 10, 90)}
for test, colour in (("optimal", RED), ("threshold", BLUE)):
    right.loglog(
        along["leverage"],
        true_positive_rate(fpr / 10, **along, test=test),
        color=colour,
        label=f"{test.title()} test",
    )
right.set(
    xlabel=r"Leverage $\bar h$",
    ylabel="True-positive rate",
    title=f"At a false-positive rate of {fpr / 10:g}",
)
right.legend(loc="upper left")
right.margins(y=0.25)
show_figure(
    figure,
    "where",
    "First panel: in the white region the threshold test is optimal, as it always is left of the line. "
    "Elsewhere the colour is the interval test's gain. Second panel: more leverage does not always mean more power.",
    "A map with a coloured wedge at small false-positive rates, and two curves of power against leverage, of which the threshold test's has a dip.",
)

# %% [markdown]
# So nearly everything survives. The corollary's formula is right for the test it describes, and for ordinary records
# no test on the loss does much better. Where one does, the risk is higher than the paper's curve, which strengthens
# its warning. The expected gap, and the scores that come from it, are untouched.

# %% tags=["elsewhere"]
show_checks(checks)

# %% [markdown]
# ## Exercises
#
# **1.** Run `mia run tradeoff -p leverage 5`, an ordinary leverage for five features. What does the interval test gain now?

# %% [markdown] tags=["solution"]
# Nothing. Even as a member, the record keeps so much of its error that its loss is never near zero. So it does no harm to accept all small losses.

# %% tags=["solution"]
from mia.theory import true_positive_rate

for leverage in (100, 5):
    record = {"leverage": leverage, "error": 3, "noise": 1, "dof": 100}
    low, high = (true_positive_rate(0.01, **record, test=t) for t in ("threshold", "optimal"))
    print(f"leverage {leverage}: threshold {low:.2%}, interval {high:.2%}")

# %% [markdown]
# **2.** Run `mia run tradeoff -p fpr 0.2`. Why do the two tests now catch the same members?

# %% [markdown] tags=["solution"]
# The accepted interval widens as more false positives are allowed. Once it reaches zero, it is a threshold.

# %% tags=["solution"]
from mia.theory import true_positive_rate

record = {"leverage": 100, "error": 3, "noise": 1, "dof": 100}
for fpr in (0.001, 0.01, 0.1, 0.2):
    low, high = (true_positive_rate(fpr, **record, test=t) for t in ("threshold", "optimal"))
    print(f"fpr {fpr}: the interval catches {high / low:.2f} times as many")
