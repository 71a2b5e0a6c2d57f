# %% [markdown]
# # Any model, with eight refits
#
# A random forest has no {term}`last layer`, and neither do boosted trees or nearest neighbours. Yet these models often leak
# more than any linear model. To audit them, `mia.audit` trains the same {term}`recipe` eight more times, on parts
# of the records. We call those models {term}`refits <refit>`. Eight refits are enough to rank the records, and to estimate the mean risk of groups of records.
# They cannot show that every single record is safe. That takes [the further refits of the next chapter](gate.ipynb).

# %% tags=["parameters", "show"]
trees: int = 30  # in the forest of the first example
results: str | None = None  # a folder of your own runs, taken in place of the recorded ones

# %% tags=["show"]
from sklearn.datasets import load_diabetes
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import Ridge

import mia

X, y = load_diabetes(return_X_y=True)
forest = RandomForestRegressor(trees, random_state=0).fit(X, y)
for model in (Ridge(0.1).fit(X, y), forest):
    result = mia.audit(model, X, y, refits=8 if model is forest else 0)
    mean = result.table["attack_accuracy"].mean()
    print(f"{type(model).__name__}: {result.info['refits']} refits, mean accuracy {mean:.2f}")

# %% [markdown]
# ## Method
#
# As in [the last chapter](attack_accuracy.ipynb), we need four numbers for each record: the mean and the
# standard deviation of its {term}`signal` when the record is a member, and the same when it is not. We call the difference between the two means the record's *shift*.
#
# **Seven refits are trained on halves of the records.** Each half holds half of every class, and each record is a member of three or four of these refits.
# Estimates from so few values are mostly noise, and the records that look most exposed are often just those with the largest errors.
#
# **Estimates are shrunk toward those of similar records.** We sort the records by their typical signal, which is the midpoint of their two means. We then
# shrink each record's variances toward those of its neighbours in that order. The idea of a prior on the
# variances comes from BaVarIA (Brännvall, 2026), which uses it in an attack. We shrink the shift in the
# same way, by empirical Bayes. Let $z$ be the shift divided by its standard error, $\mu$ the value of $z$ that the neighbours
# predict, and $v$ the mean squared error of such predictions among the neighbours. The shrunk estimate is
#
# $$
# \hat z = z - (z - \mu)/v .
# $$
#
# We cap the correction at three standard errors. Even so, shrinkage can hide a single exposed record among safe ones.
#
# **The eighth refit corrects for size.** A model trained on half of the records usually leaks more than your model does.
# So the eighth refit lacks only an eighth of the records. For those records, your own model gives the signal as a member, and
# this refit gives the signal as a non-member. We divide the difference between those two signals by the shift in the seven half-size refits, extrapolate the ratio to the
# full size, and add one standard error for caution. The result $\tau$ estimates the shift at the full size divided by the shift at half the size. It is about one half for a linear model,
# and about one for a forest, which memorises records at any size. We multiply the distance $d$, which is the shift in standard deviations,
# by $\sqrt\tau$, and raise the ratio $r$ of the standard deviations to the power $\tau^2$. We chose that power empirically.
#
# **The attack accuracy** is then that of the best test between two Gaussians, as before. One correction remains. Some signals, such as a count of neighbours,
# take few values, so a member and a non-member can give exactly the same signal. If that happens with probability $t$, the accuracy is at most $1 - t/2$.

# %%
import numpy as np
import pandas as pd

from mia._wording import duration
from mia.auditing.results.words import TOLERANCE
from mia.benchmark import load_run
from mia_book.drawing.display import say, show_figure, show_table
from mia_book.drawing.style import BLUE, GREEN, GREY, ORANGE, RED, panels, shared_legend
from mia_book.studies.families import DATA, FAMILIES, HELD_OUT

run = load_run("refits", results=results)
facts, bands, recall = run.manifest, run.tables["bands"], run.tables["recall"]
GOOD = 0.85
COLOURS = dict(zip(DATA, (BLUE, RED, GREEN, ORANGE), strict=True))


def title(name):
    title = {**FAMILIES, **DATA}[name]
    return f"{title} (held out)" if name in HELD_OUT else title


means = bands.groupby(["family", "data", "band"], sort=False)[["predicted", "measured"]].mean()
errors = (means["predicted"] - means["measured"]).groupby(["family", "data"], sort=False)
curves = recall.pivot_table("recall", ["family", "data"], "shadows", sort=False)
ours, plain = curves[0], curves.drop(columns=0)
cases = pd.DataFrame(
    {
        "refits": bands.groupby(["family", "data"], sort=False)["refits"].max(),
        "worst": errors.agg(lambda each: max(each, key=abs)),
        "lowest": errors.min(),
        "recall": ours,
        "second": plain[facts["shadows"]],
    }
)
cases = cases.loc[errors.min().index]
cases["held_out"] = [bool(set(case) & set(HELD_OUT)) for case in cases.index]
say(f"""
## Is the number right?

We try {len(FAMILIES)} families of model on {len(DATA)} real data sets, each cut to a pool of at most {facts["pool"]:,} records.
The {{term}}`ground truth` is LiRA with {facts["shadows"]} shadow models on halves of the pool. We audit {facts["targets"]} other
models of the same size, each with only its own records and no more than eight refits. The cases marked *held out* were first run after
the method was fixed. The others are {{term}}`development data`, so their results are optimistic. We compare the mean prediction with the mean measurement in each
{{term}}`risk group`. To judge the ranking we use recall, which in this chapter is the share of LiRA's top 5% of records that the audit puts in its top 20%.
""")

# %%
figure, grid = panels(len(FAMILIES), 4, 2.2)
for axes, family in zip(grid, FAMILIES, strict=True):
    span = np.array([0.47, 1.02])
    axes.fill_between(span, span - TOLERANCE, span + TOLERANCE, color=GREY, alpha=0.15, lw=0)
    for data, table in means.loc[family].groupby("data", sort=False):
        axes.plot(
            "predicted",
            "measured",
            "o-",
            data=table,
            ms=3,
            lw=1,
            color=COLOURS[data],
            label=title(data),
        )
    axes.set(title=title(family).replace(" (", "\n("), xlim=span, ylim=span)
    axes.set(xlabel="Predicted", ylabel="Measured")
shared_legend(figure)
show_figure(
    figure,
    "calibration",
    "Predicted and measured attack accuracy in the five risk groups. "
    f"The grey strip marks our aim, an error of at most {TOLERANCE}. Below the strip the audit overestimates the risk, and above the strip it underestimates the risk.",
    "Seven panels, one for each family of model, with a line for each data set near the diagonal.",
)


# %%
def tally(part, name):
    steady, low = part[part["second"] >= GOOD], (part["lowest"] < -TOLERANCE).sum()
    return (
        f"In {(part['worst'].abs() <= TOLERANCE).sum()} of the {len(part)} {name} cases, every risk group's mean is within {TOLERANCE} of the measurement. "
        f"A group is underestimated by more than {TOLERANCE} in {low or 'none'} of the cases. A second run of LiRA reaches a "
        f"recall of at least {GOOD} in {len(steady)} of these cases, and the audit does so in {(steady['recall'] >= GOOD).sum()} of those {len(steady)}."
    )


family, data = cases["lowest"].idxmin()
say(f"""
{tally(cases[~cases["held_out"]], "development")}

{tally(cases[cases["held_out"]], "held-out")}

The largest underestimate is {-cases["lowest"].min():.2f}, for {title(family)} on {title(data)}.
""")

# %% tags=["elsewhere"]
seen, unseen = (cases[cases["held_out"] == side]["worst"].abs() for side in (False, True))
say(
    f"For forests, boosting and other common models, the mean of every risk group is within {TOLERANCE} of the measurement in {(seen <= TOLERANCE).sum()} of {len(seen)} "
    f"development cases and {(unseen <= TOLERANCE).sum()} of {len(unseen)} held-out cases. The largest underestimate of a group is "
    f"{-cases['lowest'].min():.2f}, and the largest overestimate is {cases['worst'].max():.2f}. On the same small data sets, a linear model's risk was overestimated by up to "
    f"{cases['worst']['linear'].max():.2f}.",
    "refits-headline",
)

# %%
show_table(
    pd.DataFrame(
        [
            (
                title(f),
                title(d),
                c.refits,
                f"{c.worst:+.2f}",
                f"{c.recall:.2f}",
                f"{c.second:.2f}",
            )
            for (f, d), c in zip(cases.index, cases.itertuples(), strict=True)
        ],
        columns=[
            "Model",
            "Data",
            "Refits",
            "Largest error",
            "Recall",
            "Second LiRA",
        ],
    ),
    "cases",
    "The error is the predicted minus the measured accuracy, in the risk group where it is largest, so a positive error is an overestimate. Recall here is the share of LiRA's top 5% within the audit's top 20%. "
    f"A second run of LiRA, on {facts['shadows']} other shadow models, shows how high a recall is possible. "
    "Cases with no refits were audited from the last layer.",
)

# %% [markdown]
# If nearly every record is fully exposed, or no record is, the order at the top means little. Two runs of LiRA then disagree with each other too.
#
# ## What eight refits are worth

# %%
refitted = cases.index[cases["refits"] > 0]
families = refitted.unique("family")
figure, grid = panels(len(families), 3, 2.2)
for axes, family in zip(grid, families, strict=True):
    for case in refitted[refitted.get_level_values("family") == family]:
        axes.plot(plain.loc[case], "o-", ms=2.5, lw=1, color=COLOURS[case[1]], label=title(case[1]))
        axes.axhline(ours[case], ls="--", lw=1, color=COLOURS[case[1]])
    axes.set(title=title(family), xscale="log", ylim=(0.15, 1.03))
    axes.set(xlabel="Shadows of plain LiRA", ylabel="Recall")
    axes.set_xticks(plain.columns[::2], map(str, plain.columns[::2]))
    axes.minorticks_off()
shared_legend(figure)
show_figure(
    figure,
    "worth",
    "The recall of plain LiRA against its number of shadow models (solid), and the recall of eight refits (dashed). Where the two lines cross, "
    "they rank equally well. A shadow model has twice as many records as most refits, and draws them from the whole pool.",
    "Six panels of rising curves, each crossed by a dashed horizontal line.",
)
worth = pd.Series(
    np.exp(
        np.interp(ours[case] - 1e-9, plain.loc[case].cummax(), np.log(plain.columns.astype(float)))
    )
    for case in refitted
)
low, middle, high = worth.quantile([0.25, 0.5, 0.75])
say(
    f"In the median case eight refits rank as well as plain LiRA with **{middle:.0f} shadow models**. In half of the cases that number is between "
    f"{low:.0f} and {high:.0f}. We interpolate between the points, and count no fewer than {plain.columns[0]} and no more than {plain.columns[-1]}."
)

# %% [markdown]
# ## Cost
#
# SACRO-ML audits such models too, with shadow models. We time its LiRA attack, which also scores each record, in the same run as our audit.
# It uses 64 shadow models and writes no report.

# %%
timed = load_run("audits", results=results)
cost, growth = timed.tables["refits"], timed.tables["growth"]
table = pd.DataFrame(
    {
        "Model": cost["family"].map(FAMILIES),
        "Data": cost["data"].map(DATA),
        "Records": cost["records"].map("{:,}".format),
        "One fit": cost["fit"].map(duration),
        "Audit, in fits": (cost["audit"] / cost["fit"]).map("{:.1f}".format),
    }
)
if "sacroml" in cost:
    peer = f"Share of SACRO-ML {cost['sacroml_version'][0]}"
    table[peer] = (cost["audit"] / cost["sacroml"]).map("{:.0%}".format)
show_table(
    table,
    "cost",
    f"The time of an audit with eight refits, with the fits that check the recipe, on one core of {timed.manifest['hardware']}. Each time is the median of three runs after a warm-up. The column “Audit, in fits” divides that time by the time of one fit. Where a fit is very quick, the audit's own computation is a large part of that time.",
)
small, large = growth.iloc[0], growth.iloc[-1]
say(f"""
The audit's own computation grows linearly with the number of records. With naive Bayes, whose fits take little time, an audit of
{small.records:,.0f} records took {duration(small.seconds)} and allocated {small.megabytes:.0f} MB. One of {large.records:,.0f} took {duration(large.seconds)} and {large.megabytes:.0f} MB.
""")

# %% [markdown]
# ## Check it on your own model
#
# `mia.verify` takes the arguments of `mia.audit`, and runs the real attack. Its 64 shadow models are each trained on half
# of your records. So it also audits four of those models, and compares prediction and measurement at the same size.
# In the output, a `band` is a risk group, and `error` is the standard error of the measurement.

# %% tags=["show"]
import pandas as pd

checked = mia.verify(forest, X, y, refits=8)
print(pd.DataFrame(checked.info["verification"]["bands"]).round(3).to_string(index=False))

# %% [markdown]
# `mia benchmark refits` measures this chapter's figures again, in under an hour on one core. It needs
# the `families` extra, and `pip install sacroml` for the comparison.
