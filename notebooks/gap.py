# %% [markdown]
# # The expected gap
#
# The last chapter gave two distributions. Here we reduce them to one number, the mean of
# $\ell_- - \ell$, and find that it is the product of being unusual and being badly fitted.

# %% tags=["parameters"]
n: int = 40  # records, the attacked one included
p: int = 10  # features
noise: float = 1.5  # σ
correlation: float = 0.6  # of neighbouring features, which sets Σ
leverage: float = 12.0  # the record's population leverage
error: float = 2.0  # the record's structural error ε
draws: int = 40_000  # simulated data sets
seed: int = 0  # of the simulation

# %%
from dataclasses import replace

import numpy as np

from mia.theory import asymptotic_gap, expected_gap
from mia_book.analysis.checks import Checks
from mia_book.analysis.simulation import Regression
from mia_book.drawing.display import show_checks, show_figure, show_formula
from mia_book.drawing.style import BLACK, BLUE, GREEN, ORANGE, panels

model, checks = Regression(n, p, noise, correlation, leverage, error), Checks()

# %% [markdown]
# ## One output
#
# (proposition-3-4)=
# :::{prf:proposition} 3.4
# :label: box-proposition-3-4
# :nonumber:
#
# For $k > 2$,
#
# $$
# \begin{aligned}
# &\mathbb E[\ell_- - \ell] \\
# &= \mathbb E\left[\left(\varepsilon^2 + \frac{\sigma^2\bar h}{V}\right)
#    \left(1 - \frac{V^2}{(V + \bar h)^2}\right)\right] \\
# &= \frac{2\varepsilon^2\bar h}{k}
#  + \frac{4\varepsilon^2\bar h + 2\sigma^2\bar h^2 - 3\varepsilon^2\bar h^2}{k^2} \\
# &\quad + O(k^{-3}).
# \end{aligned}
# $$
# :::
#
# **Proof.** By proposition 3.2 the gap is $\ell_-$ times $1 - V^2/(V+\bar h)^2$. That factor does not
# involve $Z$, and averaging $\ell_-$ over $Z$ gives $\varepsilon^2 + \sigma^2\bar h/V$. This is the first
# equality. It is finite when $\mathbb E[1/V]$ is, which needs $k > 2$.
#
# For the second, note that $V$ is near $k$, and expand in $1/V$. The remainder after two terms is at
# most a constant times $V^{-3} + V^{-4}$. The inverse moments of a $\chi^2_k$ are
# $\mathbb E[V^{-j}] = 1/((k-2)(k-4)\cdots(k-2j))$, so the remainder's mean is $O(k^{-3})$. Expanding
# the first two moments in $1/k$ gives the result. ∎
#
# **By SymPy**, which averages over $Z$, integrates the moments against the $\chi^2$ density, and takes
# both series.

# %% tags=["show"]
import sympy as sp
from sympy.stats import E, Normal

h_bar, V, sigma, k, u, spare = sp.symbols(r"\bar{h} V sigma k u m", positive=True)
epsilon = sp.Symbol("varepsilon", real=True)
removed = 1 - (V / (V + h_bar)) ** 2
given_v = E((epsilon + sigma * sp.sqrt(h_bar / V) * Normal("Z", 0, 1)) ** 2) * removed


def inverse_moment(j):
    """E[V^-j]. Writing k = 2j + m with m > 0 tells SymPy that it converges."""
    kernel = V ** (j + spare / 2 - 1) * sp.exp(-V / 2)
    top, bottom = (sp.integrate(f, (V, 0, sp.oo)) for f in (kernel / V**j, kernel))
    return sp.factor(sp.gammasimp(sp.expand_func(top / bottom)).subs(spare, k - 2 * j))


moments = {j: inverse_moment(j) for j in (1, 2)}
in_u = sp.expand(sp.series(given_v.subs(V, 1 / u), u, 0, 3).removeO())
averaged = sum(in_u.coeff(u, j) * moments[j] for j in moments)
expansion = sp.series(averaged.subs(k, 1 / u), u, 0, 3).removeO().subs(u, 1 / k)

# %%
show_formula(r"\text{gap}", sp.collect(sp.expand(expansion), k))
second = 4 * epsilon**2 * h_bar + 2 * sigma**2 * h_bar**2 - 3 * epsilon**2 * h_bar**2
checks.derived(
    "Proposition 3.4", "average over Z", given_v, (epsilon**2 + sigma**2 * h_bar / V) * removed
)
checks.derived(
    "Proposition 3.4",
    "inverse moments of χ²",
    sp.Matrix([*moments.values()]),
    sp.Matrix([1, 1 / (k - 4)]) / (k - 2),
)
checks.derived(
    "Proposition 3.4", "expansion in 1/k", expansion, 2 * epsilon**2 * h_bar / k + second / k**2
)

# %% [markdown]
# The leading term is the paper's message. A record that lies on the true line ($\varepsilon = 0$) or
# among many like it (small $\bar h$) has almost no gap. It takes both.
#
# **By brute force.** We refit at several leverages. To test the order of the expansion, we plot what
# it leaves over against $k$: on logarithmic axes the slope is the exponent.

# %%
figure, (left, right) = panels(2)
for number, value in enumerate(leverage * np.array([0.25, 0.5, 1, 1.5, 2])):
    fits = replace(model, leverage=value).simulate(draws, seed + number)
    gaps = fits.outside**2 - fits.inside**2
    left.errorbar(
        value,
        gaps.mean(),
        2 * gaps.std() / draws**0.5,
        fmt="o",
        color=BLACK,
        mfc="white",
        ms=4,
        label="" if number else "Refits",
    )
    if value == leverage:
        checks.mean("Proposition 3.4", "mean gap of refits", gaps, expected_gap(**model.quantities))
along = {**model.quantities, "leverage": np.linspace(0, 2 * leverage, 80)}
left.plot(along["leverage"], exact := expected_gap(**along), color=BLUE, label="Exact")
sizes = {**model.quantities, "dof": (1 + leverage) * np.geomspace(100, 10_000, 9)}
# The next term vanishes at a few leverages, such as 4, so we take the worse of two.
sizes["leverage"] = leverage * np.array([[1], [0.7]])
for order, colour in ((1, ORANGE), (2, GREEN)):
    left.plot(
        along["leverage"],
        asymptotic_gap(**along, order=order),
        "--",
        color=colour,
        label=f"Order {order}",
    )
    remainder = np.abs(expected_gap(**sizes) - asymptotic_gap(**sizes, order=order)).max(0)
    checks.slope(
        "Proposition 3.4", f"remainder after order {order}", sizes["dof"], remainder, -order - 1
    )
    slope = np.polyfit(np.log(sizes["dof"]), np.log(remainder), 1)[0]
    right.loglog(
        sizes["dof"], remainder, "o-", color=colour, label=f"Order {order}: slope {slope:.2f}"
    )
left.set(xlabel=r"Leverage $\bar h$", ylabel="Expected gap", ylim=(0, 1.4 * exact.max()))
right.set(xlabel="$k = n - p$", ylabel="Remainder")
left.legend()
right.legend()
show_figure(
    figure,
    "gap",
    "First panel: refits, with bars of two standard errors, lie on the exact curve, and the expansions hold "
    "only while the leverage is well below k. Second panel: each order gains one power of k.",
    "A rising curve through simulated points with two dashed approximations, and two straight falling lines on log-log axes.",
)

# %% [markdown]
# ## Several outputs
#
# (appendix-a-5)=
# :::{prf:proposition} A.5
# :label: box-appendix-a-5
# :nonumber:
#
# With a vector of outputs, noise covariance $\Sigma_y$ and loss $\|e\|^2$, proposition 3.4 holds with
# $\|\varepsilon\|^2$ for $\varepsilon^2$ and $\operatorname{tr}\Sigma_y$ for $\sigma^2$.
# :::
#
# **Proof.** Each output is its own regression on the same $X$, so all share one $V$ and one leverage.
# The loss is a sum over outputs, and the mean of a sum is the sum of the means, however the
# outputs' noises are correlated. ∎
#
# **By SymPy**, at two outputs, with the noise written as $MZ$ for any matrix $M$.

# %% tags=["show"]
errors = sp.Matrix(sp.symbols("varepsilon_1:3", real=True))
M = sp.Matrix(2, 2, sp.symbols("m_1:5", real=True))
noises = M * sp.Matrix([Normal("Z_1", 0, 1), Normal("Z_2", 0, 1)])
residual = errors + sp.sqrt(h_bar / V) * noises
mean_loss = E(sp.expand(residual.dot(residual)))

# %%
checks.derived(
    "Proposition A.5",
    "mean loss, at two outputs",
    mean_loss,
    errors.dot(errors) + (M * M.T).trace() * h_bar / V,
)

figure, (axes,) = panels(height=2.4)
counts, predicted = np.arange(1, 6), []
for count in counts:
    mixing = np.triu(np.ones((count, count))) / count**0.5
    fits = model.simulate(draws, seed + int(count), mixing=mixing)
    gaps = (fits.outside**2 - fits.inside**2).sum(1)
    predicted.append(expected_gap(**{**model.quantities, "noise": noise * np.linalg.norm(mixing)}))
    axes.errorbar(
        count,
        gaps.mean(),
        2 * gaps.std() / draws**0.5,
        fmt="o",
        color=BLACK,
        mfc="white",
        label="Refits" if count == 1 else "",
    )
checks.mean("Proposition A.5", "mean gap with five outputs", gaps, predicted[-1])
axes.plot(counts, predicted, color=BLUE, label="Proposition")
axes.set(xlabel="Outputs, with correlated noise", ylabel="Expected gap", xticks=counts)
axes.legend()
show_figure(
    figure,
    "outputs",
    "The length of the error is held fixed while outputs are added. The gap grows with the trace of "
    "the noise covariance, and its correlations play no part.",
    "Five simulated points with error bars on a rising straight line.",
)

# %% tags=["elsewhere"]
show_checks(checks)

# %% [markdown]
# ## Exercises
#
# **1.** Run `mia run gap -p leverage 30`. How far off is the leading term, and at what leverage could you trust it?

# %% [markdown] tags=["solution"]
# It is too high, since a gap cannot exceed the loss itself, while the leading term grows without bound. It is good while $\bar h$ is a small part of $k$.

# %% tags=["solution"]
from mia.theory import asymptotic_gap, expected_gap

for leverage in (3, 12, 30):
    record = {"leverage": leverage, "error": 2, "noise": 1.5, "dof": 30}
    ratio = asymptotic_gap(**record, order=1) / expected_gap(**record)
    print(f"leverage {leverage}: {ratio:.2f} times the exact gap")

# %% [markdown]
# **2.** Run `mia run gap -p error 0`. How fast does the gap of such a record fall as the data grows?

# %% [markdown] tags=["solution"]
# The leading term is gone, so it falls like $1/k^2$ and not like $1/k$. Ten times the data gives a hundredth of the gap.

# %% tags=["solution"]
from mia.theory import expected_gap

for error in (2, 0):
    small, large = expected_gap(leverage=12, error=error, noise=1.5, dof=[1000, 10_000])
    print(f"error {error}: the gap falls by a factor of {small / large:.0f}")
