# %% [markdown]
# # Membership inference, and why averages mislead
#
# A model is trained on some records and then released. An attacker holds one record, can query
# the model, and asks: *was this record in the training set?* That is a **membership inference
# attack**. The answer can be a secret in itself, as when the training set is a clinic's patients.
# It is also the smallest leak there is: a model that hides membership cannot give the record away.
#
# ## The game
#
# Start from a **pool** of records. Toss a coin for each one to decide whether it is a **member**,
# and train on the members. The attacker knows the pool and the training recipe, but not the coins.
# Guessing blindly is right half of the time, so anything above one half is leaked by the model.
#
# ## The attack
#
# A model fits its members a little better than other records. But some records are easy for any
# model and some are hard, so a small loss proves little. The likelihood-ratio attack, **LiRA**
# (Carlini et al., 2022), therefore calibrates itself on each record:
#
# 1. Train many **shadow models**, each on its own random half of the pool.
# 2. Note each model's **signal** on the record. For a regressor that is the residual. For a
#    classifier it is the margin: the true class's logit, less the log-sum-exp of the others.
# 3. Fit one Gaussian to the models that trained on the record, and one to those that did not.
# 4. Say "member" if the attacked model's signal is likelier under the first.
#
# A record's **attack success rate** is the share of models on which that guess is right. We attack
# each shadow model in turn, with Gaussians fitted on the others. Here is the whole procedure on
# scikit-learn's diabetes data, with a ridge regression.

# %% tags=["parameters", "show"]
shadows: int = 1000  # shadow models
alpha: float = 1.0  # the regression's ridge penalty
seed: int = 0  # decides each model's half

# %% tags=["show"]
import numpy as np
from sklearn.datasets import load_diabetes
from sklearn.linear_model import Ridge
from sklearn.preprocessing import scale

from mia.attacks import lira, success_rate

X, y = load_diabetes(return_X_y=True)
X = scale(X)
members = np.random.default_rng(seed).random((shadows, len(y))) < 0.5
signals = np.array([y - Ridge(alpha).fit(X[m], y[m]).predict(X) for m in members])
success = success_rate(lira(signals, members), members)

# %%
from mia_book.drawing.display import say, show_figure
from mia_book.drawing.style import BLACK, GREY, MEMBER, NON_MEMBER, panels

order = np.argsort(success)
figure, grid = panels(2, height=2.7)
shown = {"A typical record": order[len(order) // 2], "The most exposed record": order[-1]}
for axes, (title, record) in zip(grid, shown.items(), strict=True):
    bins = np.histogram_bin_edges(signals[:, record], 30)
    for side, label, colour in ((False, "Non-member", NON_MEMBER), (True, "Member", MEMBER)):
        axes.hist(
            signals[members[:, record] == side, record], bins, alpha=0.55, color=colour, label=label
        )
    axes.set(title=f"{title} (success {success[record]:.0%})", xlabel="Residual", ylabel="Models")
grid[0].legend()
show_figure(
    figure,
    "two-records",
    "One record's residual in every shadow model. Training on it pulls the residual toward zero. "
    "The attack works where that pull is large against the spread between models.",
    "Two pairs of histograms. They overlap almost wholly for a typical record, and are shifted apart for the most exposed one.",
)

# %% [markdown]
# ## Why averages hide exposed records

# %%
figure, (axes,) = panels(height=2.5)
axes.hist(success, 40, color=GREY)
axes.axvline(success.mean(), color=BLACK, label="Mean")
axes.plot(success[order[-5:]], [3] * 5, "v", color=MEMBER, label="Top five")
axes.set(xlabel="Attack success rate", ylabel="Records")
axes.legend()
show_figure(
    figure,
    "success-rates",
    "Every record's success rate. The mean is close to a coin toss, and the tail is far from it.",
    "A histogram that peaks just above one half and has a long thin tail to the right.",
)
say(
    f"On average the attack is right {success.mean():.1%} of the time, which sounds harmless. On the "
    f"most exposed record it is right {success.max():.0%} of the time. Privacy is a promise to each "
    f"person, so the tail is what matters, and finding it took {shadows:,} models."
)

# %% tags=["elsewhere"]
from mia_book.drawing import toy
from mia_book.drawing.style import shared_legend

others, ends = toy.points(), np.array([0, 10])
places = {"Ordinary": (3.5, 2.8), "Badly fitted": (3.5, 1.8), "And unusual": (9.0, 3.13)}
figure, grid = panels(3, 3, 2.5)
for axes, (title, point) in zip(grid, places.items(), strict=True):
    found = toy.exposure(others, point)
    axes.plot(*others.T, "o", color=GREY, ms=3.5)
    axes.plot(ends, np.polyval(found.line_with, ends), color=MEMBER, label="Fitted with it")
    axes.plot(ends, np.polyval(found.line_without, ends), "--", c=NON_MEMBER, label="Without it")
    axes.vlines(point[0], point[1], point[1] - found.error, BLACK, ":")
    axes.plot(*point, "o", color=MEMBER, ms=7)
    axes.set(title=title, xlim=ends, ylim=(1, 4.6), xticks=[], yticks=[])
    axes.set_xlabel(
        f"Leverage {found.leverage:.2f}, error {abs(found.error):.2f}\nAttacker wins {found.success:.0%}"
    )
shared_legend(figure)
start = list(places["And unusual"])
say(f'<div id="fit-explorer" data-others="{others.tolist()}" data-start="{start}"></div>', "toy")
show_figure(
    figure,
    "toy-still",
    "A line fitted with the orange record (solid) and without it (dashed). **Leverage** is how unusual the record is, and **error** how far "
    "it lies from the others' line. The attacker sees a line fitted to half of the grey points, and guesses whether the record was added. "
    "We count the wins over every such half. A coin toss wins 50%.",
    "Three scatter plots with two lines each. The lines part further as one point moves off the line and away from the rest.",
)

# %% [markdown]
# ## The paper's idea
#
# Hundreds of models are cheap for a ridge regression and out of reach for most networks. The paper
# asks what makes a record exposed, answers exactly for linear regression, and finds two things:
# the record is **unusual**, which statisticians call high leverage, and it is **badly fitted**.
# Both can be read from one trained model. A network's last layer is a linear model on learned
# features, so the same scores apply to it.
#
# ## Notation
#
# | Symbol | Meaning |
# | --- | --- |
# | $n$, $p$, $k = n - p$ | records, features, and degrees of freedom |
# | $x$, $y$ | the attacked record's features and target |
# | $\Sigma$, $\theta$, $\sigma$ | the features' covariance, the true weights, and the noise |
# | $\bar h = x^\top\Sigma^{-1}x$ | population leverage: how unusual the record is |
# | $h$ | its leverage in one data set, from 0 to 1 |
# | $\varepsilon = y - x^\top\theta$ | structural error: how far it lies from the true line |
# | $e$, $\ell = e^2$ | its residual and loss as a member |
# | $e_-$, $\ell_-$ | the same as a non-member |
# | $g$, $W$ | a loss's gradient and Hessian with respect to the outputs |
# | $H$, $\lambda$ | the Hessian of the summed training loss, and its ridge |

# %% [markdown]
# ## Exercises
#
# **1.** Run `mia run membership -p alpha 1000`. Does a strong penalty protect the most exposed record?

# %% [markdown] tags=["solution"]
# Hardly. The penalty shrinks the record's pull on the fit, but it shrinks the pull of the others too, and those are what hide it.

# %% tags=["solution"]
import numpy as np
from sklearn.datasets import load_diabetes
from sklearn.linear_model import Ridge
from sklearn.preprocessing import scale

from mia.attacks import lira, success_rate

X, y = load_diabetes(return_X_y=True)
X, members = scale(X), np.random.default_rng(0).random((500, len(y))) < 0.5
for alpha in (1, 1000):
    signals = np.array([y - Ridge(alpha).fit(X[m], y[m]).predict(X) for m in members])
    success = success_rate(lira(signals, members), members)
    print(f"alpha {alpha}: mean {success.mean():.2f}, highest {success.max():.2f}")

# %% [markdown]
# **2.** Run `mia run membership -p shadows 40`. The most exposed record now looks worse off. Is it?

# %% [markdown] tags=["solution"]
# No. The highest of many noisy rates is mostly luck. Here the signals are pure noise, so nothing leaks at all.

# %% tags=["solution"]
import numpy as np

from mia.attacks import lira, success_rate

generator = np.random.default_rng(0)
for shadows in (40, 1000):
    members = generator.random((shadows, 442)) < 0.5
    success = success_rate(lira(generator.normal(size=members.shape), members), members)
    print(f"{shadows} shadows: highest {success.max():.2f}")
