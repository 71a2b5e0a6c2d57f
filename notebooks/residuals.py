# %% [markdown]
# # What one record does to a fit
#
# An attacker sees a record's residual, and must tell which of two distributions it came from. This
# chapter finds both, exactly.
#
# The record $(x, y)$ is fixed. The other $n - 1$ are random: the rows of $X$ are
# $\mathcal N(0, \Sigma)$, and $Y = X\theta + \sigma\eta$ with standard normal $\eta$. We fit by least
# squares, once with the record and once without. Write $G = X^\top X$ for the others' Gram matrix.
#
# Each result in this part of the book is proved, derived again by SymPy, and tested against brute
# force. If [a check](../book/checks.md) fails, the book does not build. Results carry the numbers that they have in the paper.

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
import numpy as np
from scipy import stats

from mia.theory import loss_cdf
from mia_book.analysis.checks import Checks
from mia_book.analysis.simulation import Regression
from mia_book.drawing.display import show_checks, show_figure, show_formula
from mia_book.drawing.style import BLACK, GREY, MEMBER, NON_MEMBER, panels

model, checks = Regression(n, p, noise, correlation, leverage, error), Checks()

# %% [markdown]
# ## Leverage and residuals
#
# (lemma-3-1)=
# :::{prf:lemma} 3.1
# :label: box-lemma-3-1
# :nonumber:
#
# There are independent $V \sim \chi^2_k$ and $Z \sim \mathcal N(0, 1)$ such that
#
# $$
# \begin{gathered}
# h = \frac{\bar h}{V + \bar h}, \qquad e = (1 - h)\, e_- , \\
# e_- = \varepsilon + \sigma\sqrt{\bar h / V}\, Z .
# \end{gathered}
# $$
# :::
#
# **Proof.** Everything turns on one number, $q = x^\top G^{-1} x$.
#
# Adding the record turns $G$ into $G + xx^\top$, whose inverse is $G^{-1} - G^{-1}xx^\top G^{-1}/(1+q)$
# (Sherman and Morrison). So the leverage is $h = x^\top (G + xx^\top)^{-1} x = q/(1+q)$. The same
# inverse shows that the prediction at $x$ moves a share $h$ of the way to $y$, which leaves
# $e = (1-h)\,e_-$.
#
# Without the record the weights are $\theta + \sigma G^{-1}X^\top\eta$. Given $X$, the residual is
# therefore Gaussian, with mean $\varepsilon$ and variance $\sigma^2 q$. Standardise it and call it $Z$.
# Its law is the same for every $X$, so it is independent of $X$.
#
# Last, $G$ is Wishart with $n - 1$ degrees of freedom, and for such a matrix
# $x^\top\Sigma^{-1}x \,/\, x^\top G^{-1}x$ is $\chi^2$ with $(n-1) - p + 1 = k$. Call that $V$, so that
# $q = \bar h / V$. ∎
#
# **By SymPy.** The Wishart step is cited from multivariate statistics, and only simulated. For the
# rest we use symbols that do not commute, so the algebra holds in any dimension. SymPy is given the
# form of the inverse, and solves for its coefficient.

# %% tags=["show"]
import sympy as sp

G, G_inv, X, Xt, x, xt, XtY, theta = sp.symbols("G G_inv X Xt x xt XtY theta", commutative=False)
c, y, e_out = sp.symbols("c y e_-")
q, h_bar, V = sp.symbols(r"q \bar{h} V", positive=True)


def reduced(expression):
    """Expand, and apply the definitions of G, q and the non-member's residual."""
    rules = [(Xt * X, G), (G * G_inv, 1), (G_inv * G, 1)]
    rules += [(xt * G_inv * x, q), (xt * G_inv * XtY, y - e_out)]
    return sp.expand(sp.expand(expression).subs(rules))


guess = G_inv - c * G_inv * x * xt * G_inv
left_over = reduced((G + x * xt) * guess - 1).subs(x * xt * G_inv, 1)
inverse = guess.subs(c, sp.solve(left_over, c)[0])

h = sp.factor(reduced(xt * inverse * x).subs(q, h_bar / V))
e_in = sp.factor(reduced(y - xt * inverse * (XtY + x * y)).subs(q, h_bar / V))
mean = reduced(y - xt * G_inv * Xt * X * theta)
variance = reduced((xt * G_inv * Xt) * (X * G_inv * x)).subs(q, h_bar / V)

# %%
show_formula(r"\left(h,\ e\right)", (h, e_in))
checks.derived("Lemma 3.1", "leverage, by Sherman–Morrison", h, h_bar / (V + h_bar))
checks.derived("Lemma 3.1", "member's residual", e_in, (1 - h_bar / (V + h_bar)) * e_out)
checks.derived("Lemma 3.1", "non-member's mean", mean, y - xt * theta)
checks.derived("Lemma 3.1", "non-member's variance", variance, h_bar / V)

# %% [markdown]
# **By brute force.** We draw whole data sets with correlated features of unequal scale, and fit
# each twice. The lemma says how to turn every fit's leverage and residual back into $V$ and $Z$.

# %%
fits, k = model.simulate(draws, seed), n - p
chi = leverage * (1 - fits.leverage) / fits.leverage
normal = (fits.outside - error) / (noise * np.sqrt(leverage / chi))
checks.law("Lemma 3.1", "V is χ² with k degrees", chi, stats.chi2(k).cdf)
checks.law("Lemma 3.1", "Z is standard normal", normal, stats.norm.cdf)
checks.independent("Lemma 3.1", "V and Z are independent", chi, normal)
checks.close(
    "Lemma 3.1", "two refits differ by 1 − h", fits.inside, (1 - fits.leverage) * fits.outside
)

figure, grid = panels(3, 3, 2.4)
for axes, name, sample, law in zip(
    grid, "VZ", (chi, normal), (stats.chi2(k), stats.norm), strict=False
):
    _, edges, _ = axes.hist(sample, 60, density=True, color=GREY, alpha=0.5)
    axes.plot(edges, law.pdf(edges), color=BLACK)
    axes.set(xlabel=f"${name}$", ylabel="Density")
grid[2].scatter(chi[:3000], normal[:3000], 3, GREY, lw=0, rasterized=True)
grid[2].set(xlabel="$V$", ylabel="$Z$")
show_figure(
    figure,
    "laws",
    "V and Z recovered from refits (grey), with the lemma's densities (black). In the last panel, the "
    "spread of Z does not change with V.",
    "Two histograms that match their curves, and a shapeless cloud of points.",
)

# %% [markdown]
# ## The two losses
#
# (proposition-3-2)=
# :::{prf:proposition} 3.2
# :label: box-proposition-3-2
# :nonumber:
#
# With the same $V$ and $Z$,
#
# $$
# \begin{aligned}
# \ell_- &= \left(\varepsilon + \sigma\sqrt{\bar h / V}\, Z\right)^2, \\
# \ell &= \left(\frac{V}{V + \bar h}\right)^2 \ell_- .
# \end{aligned}
# $$
# :::
#
# **Proof.** Square the lemma's residuals, and use $1 - h = V/(V + \bar h)$. ∎
#
# Membership thus does one thing: it shrinks the loss by a factor that depends on the leverage alone.
# The features' covariance enters only through $\bar h$.

# %% tags=["show"]
epsilon, sigma, Z = sp.symbols("varepsilon sigma Z", real=True)
residual = mean.subs(y - xt * theta, epsilon) + sigma * sp.sqrt(variance) * Z
loss_in = (e_in**2).subs(e_out, residual)

# %%
show_formula(r"\ell", loss_in)
stated = (V / (V + h_bar)) ** 2 * (epsilon + sigma * sp.sqrt(h_bar / V) * Z) ** 2
checks.derived("Proposition 3.2", "member's loss", loss_in, stated)

figure, (axes,) = panels()
sides = {"Non-member": (fits.outside**2, NON_MEMBER), "Member": (fits.inside**2, MEMBER)}
for label, (losses, colour) in sides.items():
    levels = np.quantile(losses, np.linspace(0, 1, 1501))
    exact = loss_cdf(levels, **model.quantities, member=label == "Member", finite_sample=True)
    checks.law(
        "Proposition 3.2",
        f"{label.lower()}'s loss",
        losses,
        lambda t, x=levels, f=exact: np.interp(t, x, f),
    )
    axes.plot(levels, exact, color=colour, label=f"{label}, proposition")
    marks = np.linspace(0.04, 0.96, 16)
    axes.plot(
        np.quantile(losses, marks), marks, "o", color=colour, mfc="white", label=f"{label}, refits"
    )
axes.set(
    xlim=(0, np.quantile(fits.outside**2, 0.99)),
    xlabel="Loss",
    ylabel="Share of data sets below it",
)
axes.legend()
show_figure(
    figure,
    "losses",
    "The distribution of the record's loss. The member's curve is the non-member's squeezed toward "
    "zero, and the room between them is what an attacker uses.",
    "Two rising curves with simulated points on them. The member's lies to the left.",
)

# %% tags=["elsewhere"]
show_checks(checks)

# %% [markdown]
# ## Exercises
#
# **1.** Before you run `mia run residuals -p leverage 90`, predict what share of its loss the record keeps as a member.

# %% [markdown] tags=["solution"]
# By proposition 3.2 the share is $(V/(V + \bar h))^2$, and $V$ is near $k = 30$. That gives about one sixteenth.

# %% tags=["solution"]
from scipy.stats import chi2

V = chi2(30).median()
for leverage in (12, 90):
    print(f"leverage {leverage}: the median share is {(V / (V + leverage)) ** 2:.3f}")

# %% [markdown]
# **2.** Run `mia run residuals -p error 0`. The record now lies on the true line. Can it still be told apart?

# %% [markdown] tags=["solution"]
# Yes. Without it, the fit misses it by the noise of the others, and membership shrinks that miss too. The best threshold on the
# loss is right one half of the time, plus half the widest gap between the two curves.

# %% tags=["solution"]
import numpy as np

from mia.theory import loss_cdf

losses = np.linspace(0, 10, 200)
for error in (2, 0):
    record = {"leverage": 12, "error": error, "noise": 1.5, "dof": 30, "finite_sample": True}
    room = loss_cdf(losses, **record, member=True) - loss_cdf(losses, **record)
    print(f"error {error}: right {0.5 + room.max() / 2:.0%} of the time")
