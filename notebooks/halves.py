# %% [markdown]
# # From leverage to LiRA's accuracy
#
# [The previous chapter](assumptions.ipynb) gives a record's {term}`attack accuracy` as $\Phi(d/2)$, for an attacker who faces fresh data in every model. In the experiments, each model gets a random half of one fixed {term}`pool`, which the attacker knows.
# Such models vary less, so the attack is stronger. This chapter, our addition to the paper, derives by how much, and the two factors that [an audit](attack_accuracy.ipynb) uses.

# %% tags=["parameters", "show"]
n: int = 400  # training records: half of the pool
p: int = 5  # features
leverage: float = 8.0  # the attacked record's population leverage
error: float = 4.0  # its structural error, in standard deviations of the noise
seed: int = 0  # the random seed of the simulation

# %% [markdown]
# ## Halves of a pool
#
# Let $q = \bar h/(n - p)$, so that a fit to $n$ fresh records predicts the attacked record with the variance $\sigma^2q$. Let $h = p/n$ be the mean {term}`leverage` of the training records.
#
# (halves-of-a-pool)=
# :::{prf:proposition} not in the paper
# :label: box-halves-of-a-pool
# :nonumber:
#
# For large $n$ and $p$, the prediction varies between the halves of one pool with the variance
#
# $$
# s^2 = \frac{\sigma^2 q}{2 - h} .
# $$
#
# At low leverage, the distance $d$ therefore grows by the factor $\sqrt2$.
# :::
#
# **Proof.** A fit to the whole pool has the variance $\sigma^2q_2$, with $q_2 = \bar h/(2n - p)$. By the Gauss–Markov theorem it is the best linear unbiased estimate, so it is uncorrelated with its difference from a half's fit.
# That difference thus has the variance $\sigma^2(q - q_2)$. The attacker knows the pool's fit, around which the halves scatter, and faces only the difference. Since $q_2/q = (1 - h)/(2 - h)$, the result follows.
# The shift between member and non-member is unchanged, and $s$ falls by $\sqrt{2 - h}$. ∎
#
# The simulation fits halves of a few pools, and runs {term}`LiRA` on the attacked record.

# %% tags=["show"]
import numpy as np
from scipy.stats import norm

from mia.attacks import lira, success_rate

rng = np.random.default_rng(seed)
x = np.r_[leverage**0.5, np.zeros(p - 1)]  # the true weights are 0, so its target is its error
accuracies = []
for _ in range(40):
    X, y = np.vstack([x, rng.normal(size=(2 * n, p))]), np.r_[error, rng.normal(size=2 * n)]
    members = rng.random((400, len(y))) < 0.5
    signals = [[error - x @ np.linalg.lstsq(X[m], y[m])[0]] for m in members]
    accuracies.append(success_rate(lira(signals, members[:, :1]), members[:, :1])[0])

d = abs(error) * (leverage / (n - p)) ** 0.5
predicted = norm.cdf(d * (2 - p / n) ** 0.5 / 2)
print(f"Fresh data {norm.cdf(d / 2):.3f}, halves {predicted:.3f}, LiRA {np.mean(accuracies):.3f}")

# %% [markdown]
# ## The variance from one model
#
# One model does not show $s^2$, but it shows how far leaving out each other record $j$ would move the prediction. That move is $H_{ij}\,e_j/(1 - h)$, where $H$ is the hat matrix and the residual $e_j$ has the variance $\sigma^2(1 - h)$.
# The squares of the $H_{ij}$ add up to $q$, so the squared moves add up to $\sigma^2q/(1 - h)$. This is the jackknife's variance. To turn it into $s^2$, weigh it by
#
# $$
# \omega = \frac{1 - h}{2 - h} ,
# $$
#
# which is $1/2$ at low leverage. An audit gives each other record the weight for its own leverage.
#
# ## The shift from one model
#
# Training on a record shifts its residual by its leverage times $e_-$, its residual as a non-member. The attacker's shift is the mean of that over the halves, so it is set by the pool's residual $\mu$.
# One model shows only $e_- = \mu + \text{noise}$, and the records with the largest $e_-$ owe part of it to the noise. Over records, $\mu$ has the variance $\sigma^2(1 + q_2)$, and $e_-$ has $\sigma^2(1 + q)$. So the best guess of $\mu$ is $e_-$ times
#
# $$
# \frac{1 + q_2}{1 + q} = \frac{2r}{1 + r}, \qquad r = 1 - h ,
# $$
#
# for a record of average leverage, which has $q = h/(1 - h)$. Here $r$ is also the member's standard deviation over the non-member's, which an audit estimates for each record.
# For a lone record of high leverage, $q_2 = q/2$, and the factor is $(1 + r)/2$. That is larger, by an eighth at $r = 1/2$, so the audit understates such a record, and its interval must allow for that.
#
# **Check with SymPy and by simulation.** The simulation has a third as many features as records, so that the factors are far from their limits.

# %% tags=["show"]
import sympy as sp

N, h, h_bar = sp.symbols(r"n h \bar{h}", positive=True)
q, q_2 = h_bar / (N - h * N), h_bar / (2 * N - h * N)
variance = sp.factor(q - q_2)
omega = sp.factor(variance / (q / (1 - h)))
shrinkage = sp.factor(((1 + q_2) / (1 + q)).subs(h_bar, h * N))

# %%
from mia_book.analysis.checks import Checks
from mia_book.drawing.display import show_checks, show_formula

show_formula(r"\left(\omega,\ \text{factor}\right)", (omega, shrinkage))
checks, name = Checks(), "Halves of a pool"
checks.derived(name, "variance between halves", variance, q / (2 - h))
checks.derived(name, "the jackknife's weight", omega, (1 - h) / (2 - h))
checks.derived(name, "the shift's factor", shrinkage, 2 * (1 - h) / (1 + (1 - h)))
if d < 1 and leverage < n / 20:
    checks.close(name, "LiRA's accuracy", np.mean(accuracies), predicted, 0.035)

rows, size, width = [], 240, 80
for _ in range(150):
    X, y = rng.normal(size=(2 * size + 200, width)), rng.normal(size=2 * size + 200)
    new, halves = slice(2 * size, None), [rng.permutation(2 * size)[:size] for _ in range(2)]
    one, other = (y[new] - X[new] @ np.linalg.lstsq(X[m], y[m])[0] for m in halves)
    solver, own = np.linalg.pinv(X[halves[0]]), halves[0]
    left_out = (y[own] - X[own] @ solver @ y[own]) / (1 - np.diag(X[own] @ solver))
    jackknife = np.square(X[new] @ solver * left_out).sum(1).mean()
    rows.append([np.mean((one - other) ** 2) / 2, jackknife, one @ other, one @ one])
between, jackknife, shared, whole = np.mean(rows, 0)
r = 1 - width / size
checks.close(name, "variance between halves", between, (1 - r) / r / (1 + r), 0.08)
checks.close(name, "the jackknife's weight", between / jackknife, r / (1 + r), 0.08)
checks.close(name, "the shift's factor", shared / whole, 2 * r / (1 + r), 0.03)

# %% tags=["elsewhere"]
show_checks(checks)

# %% [markdown]
# ## Exercises
#
# **1.** Predict all three numbers before you run `mia run halves -p error 8`.

# %% [markdown] tags=["solution"]
# The distance doubles, and LiRA should again follow the second number.

# %% tags=["solution"]
from scipy.stats import norm

d = 8 * (8 / 395) ** 0.5
print(f"Fresh data {norm.cdf(d / 2):.2f}, halves {norm.cdf(d / 2**0.5):.2f}")

# %% [markdown]
# **2.** Run `mia run halves -p n 800`. Why does the accuracy on halves now equal the earlier one on fresh data?

# %% [markdown] tags=["solution"]
# Twice the records divide $d$ by $\sqrt2$, which undoes what the attacker gains from knowing the pool.

# %% tags=["solution"]
from scipy.stats import norm

for records, factor in ((400, 1), (800, 2)):
    print(f"{norm.cdf(4 * (factor * 8 / (records - 5)) ** 0.5 / 2):.3f}")
