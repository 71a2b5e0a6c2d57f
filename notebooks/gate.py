# %% [markdown]
# # A gate with known error rates
#
# A release policy says that no record may have an {term}`attack accuracy` above a limit. That is a claim about the single
# worst record, and an estimate from eight {term}`refits <refit>` can get it wrong in both directions. It can miss a rare record, because it
# shrinks each record's estimate toward those of similar records. And among many safe records, the highest estimate is mostly noise.
#
# So every record gets a 90% interval, and the gate has three outcomes. The outcome is **pass** if no interval reaches
# above the limit, and **fail** if any interval lies wholly above it. Otherwise the outcome is **undecided**, and the audit trains more refits.
#
# In this example, three records each have a typing error. We audit the model with eight refits and with the default, and print those three records.

# %% tags=["parameters", "show"]
size: int = 1000  # records in the example
results: str | None = None  # a folder of your own runs, taken in place of the recorded ones

# %% tags=["show"]
import numpy as np
from sklearn.naive_bayes import GaussianNB

import mia

generator = np.random.default_rng(0)
X = generator.normal(size=(size, 3))
y = X.sum(1) + generator.normal(size=size) > 0
X[:3] += 40 * np.eye(3)  # each in another column
model = GaussianNB().fit(X, y)

for refits in (8, "auto"):
    audit = mia.audit(model, X, y, refits=refits)
    print(f"{audit.info['refits']} refits: {audit.check().outcome}")
    print(audit.table.filter(like="accuracy").head(3).round(2), end="\n\n")

# %% [markdown]
# ## The rule
#
# The audit starts from a *first estimate* of each record's attack accuracy, which comes from [one model](attack_accuracy.ipynb) or from [eight refits](refits.ipynb).
# If that does not decide the policy, the audit trains further refits and attacks each record in them. Bayes' rule then combines the attack's result with the first estimate, and gives the interval.
#
# **What is estimated.** A record's true attack accuracy $a$ is the accuracy that {term}`LiRA` reaches with {term}`shadow models <shadow model>` of your model's size. If your model has $n$ records, each shadow model is trained
# on a random half of a {term}`pool` of $2n$ records.
#
# **Step 1: train refits of the full size.** You have no such pool, and refits on halves of your records leak differently from your model.
# So we imitate the pool with two copies of each of your records, and train each refit on a random half of those copies. A refit then contains a record 0, 1 or 2 times, with the probabilities
# ¼, ½ and ¼. That count has mean 1, so a refit is as large as your training set. The count has variance ½, so the refits vary as much as models trained on halves of a real pool.
# (The mean of $n$ values drawn from $2n$ without replacement has half the variance of the mean of $n$ independent draws.)
#
# **Step 2: attack each record.** The attacker observes the record's {term}`signal`, which is the log-odds of its label, or its residual. We take the signals from the refits that contain the record once ("in"),
# and from the refits that lack it ("out"). As LiRA does, we fit one Gaussian to each of the two sets. For every refit, we then compute the log-likelihood ratio $L$ of its signal, which is positive if "in" is the likelier. The record's score is
#
# $$
# T = \arcsin \sqrt{\tfrac12\left(\overline{\tanh L}_{\text{in}} - \overline{\tanh L}_{\text{out}}\right)} ,
# $$
#
# where a bar is the mean over one set of refits. $T$ grows with the attack's success. With the sign of $L$ in place of $\tanh L$, the term under the root would be $2a - 1$ for an attack that is right in a share $a$ of the refits.
# We use $\tanh L$ because it is less noisy than the sign. The arcsine of the root makes the noise about equally large for low and high scores.
#
# **Step 3: find the likelihood of the score.** $T$ overstates the risk of a safe record, because the Gaussians are tested on the same signals that they were fitted to. So we simulate records of known
# accuracy $a$, with the same number of refits, and compute their scores. That gives the likelihood $p(T \mid a)$, which accounts for the bias.
# With very few refits, a safe record can separate the two sets by luck, so the estimate and the lower end also allow a small probability for any score.
#
# **Step 4: combine the likelihood with a prior.** The first estimate $a_0$ did not use these refits, so the prior can depend on it without counting any evidence twice.
# The prior says that most records are near their first estimate, and that a share $w$ are outliers, which may have any accuracy:
#
# $$
# p(a) = (1 - w)\, p_{\text{usual}}(a \mid a_0) + w\, \mathrm{Uniform}(\tfrac12, 1) .
# $$
#
# To define $p_{\text{usual}}$, we convert the accuracies $a$ and $a_0$ to distances $d$ and $d_0$ by $d = 2\Phi^{-1}(a)$, where $\Phi$ is the standard normal distribution function. We take $\log d$ to be normal, with a mean that is linear in $\log d_0$.
# We fit that line, the standard deviation and $w$ to all $n$ records by maximum likelihood. The record's final estimate is the mean of the posterior, $p(a \mid T) \propto p(T \mid a)\, p(a)$.
#
# **Step 5: take the interval from the posterior.** The two ends guard against different errors, so they use different values of $w$.
#
# - The lower end must not fail a safe model because one of many noisy scores is high. It is the posterior's 5% quantile with the fitted $w$, which may be as small as $1/n$. So the more
#   records there are, the more evidence it takes to call one of them exposed.
# - The upper end must not pass a model with a single exposed record, whose high score a small $w$ would treat as noise. So it is the 95% quantile with a $w$ that is never below 0.003, nor below $3/n$.
#
# The audit checks the policy after each round of refits. The rule for stopping does not change a posterior, but repeated checks can change the gate's error rates, so we measure those below.
#
# **Step 6: allow for what copies cannot imitate.** A real pool has other records, and one of them may resemble a rare record of yours and hide it. A pool of copies has no such
# records, so our refits overstate the risk of rare records, above all for trees and nearest neighbours. We therefore lower the interval's lower end by a fixed rule, and raise a small upper end slightly. As a result, a model whose worst
# records are a little above the limit usually stays undecided.
#
# **People.** In [an audit of people](people.ipynb), a refit contains all of a person's records or none. We try three attacks, and keep the best: on each of the person's signals alone, on the sum of the standardised signals, and on a weighted sum.
# A signal's weight comes from how far it shifts in the refits that contain the person twice. An attack that also learns the correlations between the signals can be stronger.
#
# **Deciding from the first estimate.** A first estimate also has an interval, which is based on the errors that we measured for its method. A linear model's intervals are narrow enough to pass the gate, so such a model often needs no refit.
# An estimate from eight refits or from one network cannot pass the gate. It can fail the gate, but only if a whole group of records is clearly exposed.

# %%
import pandas as pd

from mia.auditing.results.gate import ABOVE
from mia.auditing.rounds import TOTALS
from mia.benchmark import load_run
from mia_book.drawing.display import say, show_figure, show_table
from mia_book.drawing.style import BLACK, BLUE, GREEN, GREY, ORANGE, RED, panels, shared_legend
from mia_book.studies.gate_accuracy import GIVEN_SHADOWS
from mia_book.studies.gate_simulation import ORDINARY

run = load_run("gate", results=results)
cases, simulated = run.tables["cases"], run.tables["simulated"]
every = run.tables["runs"].merge(cases)
SAFE, EXPOSED = ABOVE - 0.07, ABOVE + 0.10
every["truth"] = np.select(
    [every["worst"] <= SAFE, every["worst"] > EXPOSED], ["Safe", "Exposed"], "Near the limit"
)
every["part"] = every["held_out"].map({False: "Development", True: "Held out"})
runs = every.query("evidence == 'default'")
OUTCOMES = {"pass": GREEN, "undecided": ORANGE, "fail": RED}

say(f"""
## The chance of passing

The audit checks the policy after {", ".join(map(str, TOTALS[:-1]))} and {TOTALS[-1]} refits. The first check can only fail the gate, since so few refits too often clear an exposed record by chance. We first test the whole rule on simulated Gaussian signals, where the truth
is exact. We vary the true attack accuracy of one record, and give all others an accuracy of {ORDINARY}.
""")
figure, grid = panels(simulated["records"].nunique())
for axes, (records, own) in zip(grid, simulated.groupby("records"), strict=True):
    shares = pd.crosstab(own["worst"], own["outcome"], normalize="index")
    for outcome, colour in OUTCOMES.items():
        line = shares.get(outcome, 0 * shares.iloc[:, 0])
        axes.plot(line, "o-", ms=4, color=colour, label=outcome.capitalize())
    axes.axvline(ABOVE, color=GREY, ls="--", lw=1)
    axes.set(xlabel="True accuracy of the worst record", ylabel="Share of runs")
    axes.set_title(f"{records:,} records, {len(own) // len(shares)} runs a point")
shared_legend(figure)
show_figure(
    figure,
    "chance",
    "The gate's outcome on simulated signals. The dashed line is the limit.",
    "Two panels. The share of passes falls from near one to zero around the limit, and failures rise well above it.",
)
passes = (simulated["outcome"] == "pass").groupby(simulated["worst"]).agg(["sum", "size"])
counts = [
    f"{n} of {total} runs at {worst:g}" for worst, (n, total) in passes.loc[ABOVE:].iterrows()
]
say(
    f"With the worst record at or above the limit, the gate passed {', '.join(counts)}, where the last number is that record's true accuracy. So a pass does not rule out a record that is "
    "slightly above the limit. If you need a margin, lower the limit."
)

# %%
families = cases.groupby("held_out")["family"].unique()
say(f"""
## On real models

We test {len(cases)} pairs of model and data, with {cases["records"].min():,} to {cases["records"].max():,} records. The data are California Housing, the survey of
[the chapter on fixes](mending.ipynb), and simulated tables, some with rare categories, typing errors or several visits for each person. All cases above
{cases.query("data in ['california', 'survey']")["records"].max():,} records are simulated, and most models are small, so that the ground truth could be afforded. The ground truth is LiRA with {run.manifest["shadows"]} shadow models on halves of a pool.
Each pair is audited on two training sets, each with two seeds and two orders of its rows.

We chose the rule's constants on {len(families[False])} development families of model. The {len(families[True])} held-out families ({", ".join(families[True])}) were first scored
after that. Hyperparameter searches (the family "Search") count as development data: the gate wrongly failed all of them at first, because copies of a row fell into both the training and the test folds, and we then changed how refits split their cross-validation folds.

This tests the rule above, so the rows that a model stores do not count here, as with `release="predictions"`. We call a model *safe* if its worst record's measured accuracy is at most {SAFE:.2f}, and *exposed* if that is above {EXPOSED:.2f}. The other models are *near the limit*.
""")


def tally(own):
    row = {"Runs": len(own)}
    for outcome in OUTCOMES:
        refits = own.loc[own["outcome"] == outcome, "refits"]
        row[outcome.capitalize()] = f"{len(refits)} ({refits.median():.0f})" if len(refits) else "0"
    return pd.Series(row)


by_truth = runs.groupby(["truth", "part"])[["outcome", "refits"]].apply(tally)
show_table(
    by_truth.loc[["Safe", "Near the limit", "Exposed"]].rename_axis(["Truth", "Families"]),
    "outcomes",
    "The number of default audits with each outcome. In brackets is the median number of refits, without the fits that check the recipe.",
)
safe, exposed = (runs[runs["truth"] == truth] for truth in ("Safe", "Exposed"))
sizes = pd.cut(safe["records"], [0, 1000, 2000, 3000, 10_000, np.inf], labels=False)
names = safe.groupby(sizes)["records"].transform(
    lambda n: f"{n.min():,}" if n.min() == n.max() else f"{n.min():,} to {n.max():,}"
)
in_order = safe.assign(Records=names).sort_values("records").groupby("Records", sort=False)
show_table(
    in_order[["outcome", "refits"]].apply(tally),
    "sizes",
    "The same counts for the safe models, by their number of records.",
)

# %%
first = every.query("evidence == 'first'")
by_estimate = (first["highest"] <= ABOVE).groupby(first["truth"]).sum()
seen = pd.concat([safe, exposed]).groupby(["case", "half"])["outcome"].agg(set)
stuck = safe[safe["outcome"] != "pass"]["family"].value_counts()
say(
    f"We tested the gate with a limit of {ABOVE}. Of {len(exposed)} audits of models with a record above {EXPOSED:.2f}, it passed {(exposed['outcome'] == 'pass').sum() or 'none'}. "
    f"Of {len(safe)} audits of models with no record above {SAFE:.2f}, it passed {(safe['outcome'] == 'pass').sum()} and failed {(safe['outcome'] == 'fail').sum() or 'none'}. "
    f"The median audit took {runs['refits'].median():.0f} refits.",
    "gate-headline",
)
say(f"""
Comparing the first estimates with the limit, with no intervals, would have passed {by_estimate["Exposed"]} of those exposed models and failed
{len(safe) - by_estimate["Safe"]} of the safe ones. Changing the seed and the order of the rows turned a pass into a fail for {(seen >= {"pass", "fail"}).sum()} of the {len(seen)} safe or exposed training sets.

The safe models that did not pass were of these families: {", ".join(f"{name} ({count})" for name, count in stuck.items()) or "none"}.
Showing that *every* record is safe takes many refits: among the safe models that needed refits to pass, the median number was {safe.query("outcome == 'pass' and refits > 0")["refits"].median():.0f}.

The gate needs only one exposed record to fail, and stops there. Of the {exposed["exposed"].sum():,} records above {EXPOSED:.2f} in these audits,
{exposed["exposed_named"].sum():,} had an estimate above the limit, and {exposed["exposed_cleared"].sum():,} had their whole interval below it. So a failed audit may not name every exposed record, and you should audit again after every fix.

## Do the intervals hold the truth?

A 90% interval should contain the measured accuracy for nine records in ten. That matters most for the records at the top, so we count those separately.
""")

# %%
records = run.tables["records"].merge(cases)
figure, grid = panels(2, height=3.4)
for axes, (held_out, own) in zip(grid, records.groupby("held_out"), strict=True):
    estimate, truth = own["attack_accuracy"], own["truth"]
    inside = truth.between(own["accuracy_low"], own["accuracy_high"])
    axes.hlines(truth, own["accuracy_low"], own["accuracy_high"], color=BLUE, lw=0.4, alpha=0.15)
    axes.plot(estimate[inside], truth[inside], ".", ms=2.5, color=BLUE, label="Interval holds it")
    axes.plot(estimate[~inside], truth[~inside], ".", ms=2.5, color=RED, label="Interval misses it")
    axes.plot([0.5, 1], [0.5, 1], "--", color=BLACK, lw=0.8)
    axes.set(title="Held out" if held_out else "Development", xlabel="Estimate and interval")
    axes.set_ylabel("Measured by LiRA")
shared_legend(figure)
show_figure(
    figure,
    "records",
    "Measured against estimated attack accuracy. Each point is one record or person, and the horizontal line is its 90% interval. We show the highest estimates of each audit, and as many others chosen at random.",
    "Two scatter plots of measured against estimated accuracy, along the diagonal, with a faint line for each interval.",
)
kinds = np.select(
    [every["evidence"] == "holdout", every["full_size"] > 0, every["refits"] > 0],
    ["Network with a holdout", "Refits of the full size", "Eight refits"],
    "One linear model",
)
every = every.assign(Estimate=kinds)
shown = pd.concat(
    [
        runs.assign(Estimate="The default audit"),
        runs[runs["data"].str.endswith("visits")].assign(Estimate="The default audit of people"),
        every[(every["evidence"] != "default") | (every["full_size"] > 0)].sort_values("Estimate"),
    ]
).groupby(["Estimate", "part"], sort=False)
coverage = shown[["covered", "top_covered"]].mean().map("{:.0%}".format)
coverage.columns = ["All records", "Top 1%"]
show_table(
    coverage.assign(Audits=shown.size()).rename_axis(["Estimate", "Families"]),
    "coverage",
    "The share of 90% intervals that hold LiRA's measurement, averaged over audits. The top 1% are the records with the highest estimates. The measurement has noise of its own, "
    "which lowers these shares. The first two kinds of row summarise default audits, and the others split all audits by their method. Linear models and PyTorch networks are development data only, and the networks are small ones on tables.",
)

# %% tags=["elsewhere"]
given = run.tables["shadow_runs"]
passed = (given["outcome"] == "pass")[given["worst"] > EXPOSED]
failed = (given["outcome"] == "fail")[given["worst"] <= SAFE]
say(
    f"We tried this with {GIVEN_SHADOWS} shadow models on {len(given)} small pairs of model and data, against LiRA with {run.manifest['shadows']} other shadow models. The 90% intervals held that "
    f"measurement for {given['covered'].mean():.0%} of the records, and for {given['top_covered'].mean():.0%} of the top 1%. The gate passed {passed.sum() or 'none'} of the "
    f"{len(passed)} models with a record above {EXPOSED:.2f}, and failed {failed.sum() or 'none'} of the {len(failed)} with no record above {SAFE:.2f}.",
    "shadows-headline",
)

# %%
recipes = run.tables["recipes"]
alarms = recipes.groupby("seeded")["alarm"].agg(["sum", "size"])
say(f"""
## Are the refits your recipe?

All of this describes your model only if the refits are trained as it was. A clone of a scikit-learn model lacks the arguments that were passed to `fit`, and any change that was made after fitting. So the audit
trains a refit on all of your records, and compares its signals with your model's. If they differ, a second refit, with another seed and order, shows how much two
refits differ. Your model must be about that close to one of the refits, by three measures: the root mean square difference, the mean difference and the largest difference. If it is not, the audit
trains a few more refits. If your model is unlike them all, the report starts with a caveat, and the outcome is undecided.

On models that do follow their recipe, this check raised {alarms.loc[True, "sum"]} false alarms in {alarms.loc[True, "size"]} runs with a fixed seed, and {alarms.loc[False, "sum"]} in
{alarms.loc[False, "size"]} without. In half of the runs, the audit got the rows in a different order from the one used in training.
The check cannot see a difference that is smaller than the recipe's own randomness, even if it exposes a few records.

`mia benchmark gate` measures this chapter's figures again, in one to two hours on one core. It needs the `families` extra.
""")
