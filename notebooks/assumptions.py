# %% [markdown]
# # Why the score predicts the attack, and when it stops
#
# The scores estimate a gap in loss. LiRA's success depends on something else: how far apart two
# distributions are, measured in their own spread. This chapter, which is ours and not the paper's,
# shows that the two agree, and then removes the assumptions one by one.

# %% tags=["parameters"]
n: int = 400  # records, the attacked one included
p: int = 5  # features
noise: float = 1.0  # σ
correlation: float = 0.6  # of neighbouring features, which sets Σ
leverage: float = 8.0  # the record's population leverage
error: float = 4.0  # the record's structural error ε
draws: int = 20_000  # simulated data sets
seed: int = 0  # of the simulation

# %%
from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd
from scipy import stats

from mia.attacks import lira, success_rate
from mia.theory import expected_gap
from mia_book.analysis.checks import Checks
from mia_book.analysis.simulation import Regression
from mia_book.drawing.display import say, show_checks, show_figure, show_formula, show_table
from mia_book.drawing.style import BLACK, BLUE, GREY, MEMBER, NON_MEMBER, panels

model, checks = Regression(n, p, noise, correlation, leverage, error), Checks()

# %% [markdown]
# ## Influence is a squared signal-to-noise ratio
#
# (signal-to-noise)=
# :::{prf:proposition} ours
# :label: box-signal-to-noise
# :nonumber:
#
# To first order in $\bar h/k$, the member's and the non-member's residuals are Gaussians of equal
# spread, whose means are
#
# $$
# d = \frac{|\varepsilon|}{\sigma}\sqrt{\frac{\bar h}{k}}
# $$
#
# standard deviations apart. The best attack is right with probability $\Phi(d/2)$, and the influence
# score is $2\sigma^2d^2$.
# :::
#
# **Proof.** Put $V = k$ and $\delta = \bar h/k$. By lemma 3.1 the non-member's residual is
# $\mathcal N(\varepsilon, \sigma^2\delta)$, and the member's is that divided by $1 + \delta$. The means differ
# by about $\varepsilon\delta$, which is $|\varepsilon|\sqrt\delta/\sigma$ standard deviations. The spreads differ
# by a share $\delta$, which is of smaller order. Between two such Gaussians the best rule cuts at the
# midpoint. Last, $e \approx \varepsilon$ and $h \approx \delta$, so $2e^2h \approx 2\varepsilon^2\delta$. ∎
#
# Since $\sigma$ is the same for all records, ranking by influence is ranking by the attack's success.

# %% tags=["show"]
import sympy as sp

epsilon, sigma, root = sp.symbols("varepsilon sigma r", positive=True)  # r² = δ
delta, Z = sp.Symbol("delta", positive=True), sp.Symbol("Z")
h = root**2 / (1 + root**2)
outside = epsilon + sigma * root * Z
inside = (1 - h) * outside


def leading(expression):
    return sp.together(expression).as_leading_term(root).subs(root, sp.sqrt(delta))


distance = leading((outside - inside).subs(Z, 0) / outside.diff(Z))
influence = leading(2 * inside**2 * h)

# %%
show_formula(r"\left(d,\ \text{influence}/d^2\right)", (distance, influence / distance**2))
checks.derived(
    "Signal to noise", "distance of the Gaussians", distance, epsilon * sp.sqrt(delta) / sigma
)
checks.derived("Signal to noise", "influence is 2σ²d²", influence, 2 * sigma**2 * distance**2)

fits, k = model.simulate(draws, seed), n - p
share = leverage / k
d = abs(error) * share**0.5 / noise
# What first order neglects, and the simulation's own error.
slack = 2 * share + 4 / k + 5 / draws**0.5
if d > 10 * share and slack < 0.2:
    measured = abs(np.mean(fits.outside - fits.inside)) / fits.outside.std()
    checks.close("Signal to noise", "distance in refits", measured, d, slack)
    right = np.r_[np.abs(fits.inside), -np.abs(fits.outside)] < np.repeat([1, -1], draws) * abs(
        error
    ) * (1 - share / 2)
    checks.close(
        "Signal to noise",
        "accuracy of the midpoint rule",
        right.mean(),
        stats.norm.cdf(d / 2),
        slack / 2,
    )
else:
    say("With these parameters the first order does not dominate, so it is drawn but not checked.")

figure, (axes,) = panels(height=2.5)
for sample, mean, label, colour in (
    (fits.outside, error, "Non-member", NON_MEMBER),
    (fits.inside, error * (1 - share), "Member", MEMBER),
):
    _, edges, _ = axes.hist(sample, 70, density=True, color=colour, alpha=0.3)
    axes.plot(edges, stats.norm.pdf(edges, mean, noise * share**0.5), color=colour, label=label)
axes.set(xlabel="Residual", ylabel="Density", title=f"$d$ = {d:.2f}")
axes.legend()
show_figure(
    figure,
    "gaussians",
    "Residuals in refits (bars), and the two first-order Gaussians (lines). To the attacker, membership is a shift.",
    "Two bell curves of the same width, side by side, each over its histogram.",
)

# %% [markdown]
# ## Breaking the assumptions
#
# We take a grid of records, from ordinary to extreme, and attack each with LiRA on refits. We do so
# in the Gaussian model, and in three worlds that break it:
#
# - **Heavy tails.** The features are Student's $t$ with 3 degrees of freedom, and the same covariance.
# - **Unequal noise.** The noise has the same mean variance, but grows along the record's direction.
# - **$p$ near $n$.** There are only five more records than features.

# %%
small = replace(model, n=min(n, 20 * p))
worlds = {
    "Gaussian": (small, {}),
    "Heavy tails": (small, {"tails": 3}),
    "Unequal noise": (small, {"unequal_noise": True}),
    "p near n": (replace(model, n=p + 5), {}),
}


def check_world(name, case, fits):
    """Something that is true in this world, and false in the Gaussian one with many records."""
    result = "Broken assumptions"
    if name == "Heavy tails":
        law = stats.f(p, 3, scale=p / 3)
        checks.law(result, f"{name}: leverages follow an F law", fits.other_leverage, law.cdf)
    elif name == "Unequal noise":
        sizes = np.abs(fits.other_error)
        checks.mean(result, f"{name}: its mean size is 2σ/π", sizes, 2 * noise / np.pi)
    elif name == "p near n":
        chi_squares = case.leverage * (1 - fits.leverage) / fits.leverage
        checks.law(result, f"{name}: V has 5 degrees of freedom", chi_squares, stats.chi2(5).cdf)


count, rows = max(1000, draws // 5), {}
members = np.arange(count)[:, None] % 2 == 0
figure, grid = panels(4, height=2.4)
for axes, (name, (world, broken)) in zip(grid, worlds.items(), strict=True):
    cases = []
    for number, (size, miss) in enumerate(
        product(leverage * np.array([0.25, 0.5, 1, 2]), noise * np.array([0.5, 1.5, 3, 6]))
    ):
        case = replace(world, leverage=size, error=miss)
        fits = case.simulate(count, seed + number, **broken)
        signals = np.where(members, fits.inside[:, None], fits.outside[:, None])
        cases.append({
            "predicted": stats.norm.cdf(miss * (size / (case.n - p)) ** 0.5 / noise / 2),
            "measured": success_rate(lira(signals, members), members)[0],
            "influence": np.mean(2 * fits.inside**2 * fits.leverage),
            "gap": np.mean(fits.outside**2 - fits.inside**2) / expected_gap(**case.quantities),
        })  # fmt: skip
    cases = pd.DataFrame(cases)
    check_world(name, case, fits)
    order = cases["influence"].corr(cases["measured"], "spearman")
    rows[name] = {
        "Gap over its formula": f"{cases['gap'].min():.2f} to {cases['gap'].max():.2f}",
        "Worst error of Φ(d/2)": f"{max(cases['predicted'] - cases['measured'], key=abs):+.2f}",
        "Rank correlation of influence with success": f"{order:.2f}",
    }
    axes.plot([0.5, 1], [0.5, 1], "--", color=GREY, lw=1)
    axes.errorbar(
        cases["predicted"],
        cases["measured"],
        1 / count**0.5,
        fmt="o",
        color=BLUE,
        ecolor=BLACK,
        ms=4,
        lw=0.6,
    )
    axes.set(title=f"{name} ($n$ = {world.n})", xlabel=r"$\Phi(d/2)$", ylabel="LiRA's success rate")
show_figure(
    figure,
    "worlds",
    "One point per record, with two standard errors. On the dashed line the first-order formula is "
    "right. Where the points leave it but still rise, the level is lost and the order is kept.",
    "Four scatter plots of measured against predicted success, each rising from left to right.",
)
show_table(
    pd.DataFrame(rows).T.rename_axis("World"),
    "broken",
    "What holds in each world, over the grid of records. With heavy tails or unequal noise, the order in the last column outlasts the level. With p near n, both suffer.",
)

# %% [markdown]
# The identity $e = (1-h)\,e_-$ is algebra, so no world can break it. The *level* of risk needs the
# assumptions. Unequal noise changes the spread of the signal, which the gap does not see, and at
# high leverage the member's signal is also much narrower than the non-member's.
# [Our predicted attack accuracy](attack_accuracy.ipynb) takes both into account.

# %% tags=["elsewhere"]
show_checks(checks)

# %% [markdown]
# ## Exercises
#
# **1.** Predict how often the attack wins before you run `mia run assumptions -p error 8`.

# %% [markdown] tags=["solution"]
# Doubling the error doubles $d$. We compare $\Phi(d/2)$ with LiRA on residuals drawn as lemma 3.1 says.

# %% tags=["solution"]
import numpy as np
from scipy.stats import norm

from mia.attacks import lira, success_rate

generator, k, leverage = np.random.default_rng(0), 395, 8
members = generator.random((20_000, 1)) < 0.5
q, Z = leverage / generator.chisquare(k, members.shape), generator.normal(size=members.shape)
for error in (4, 8):
    residuals = (error + q**0.5 * Z) / (1 + q * members)
    measured = success_rate(lira(residuals, members), members)[0]
    print(f"error {error}: {norm.cdf(error * (leverage / k) ** 0.5 / 2):.2f}, LiRA {measured:.2f}")

# %% [markdown]
# **2.** Run `mia run assumptions -p n 1600`. How many records would bring this one under 51%?

# %% [markdown] tags=["solution"]
# Far more. The attacker's edge falls only like $1/\sqrt k$, so four times the data halves it. Solve $\Phi(d/2) = 0.51$ for $k$.

# %% tags=["solution"]
from scipy.stats import norm

leverage, error = 8, 4
for accuracy in (0.6, 0.55, 0.51):
    print(f"{accuracy:.0%} takes k = {leverage * (error / (2 * norm.ppf(accuracy))) ** 2:,.0f}")
