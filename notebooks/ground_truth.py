# %% [markdown]
# # How good is the ground truth?
#
# The paper takes LiRA's success rates as the truth. But a rate from 200 models is a mean of 200
# coin tosses, with a standard error near 0.035, or more since the guesses share their fits. Where few records leak more than that, the "top 1%"
# is mostly the lucky ones, and no score can find them. This chapter is ours.

# %% tags=["parameters"]
results: str | None = None  # a folder of your own runs, taken in place of the recorded ones

# %%
from mia.benchmark.headline import mean_and_spread, recalls
from mia.benchmark.runs import paper_runs
from mia_book.display import show_figure, show_table
from mia_book.results import CHECKS, by_setting, summarised, title_with_scale
from mia_book.style import BLACK, COLOURS, GREY, NAMES, panels, shared_legend
from mia_book.summaries import correlations, shadows_worth

runs = paper_runs(results)

# %% [markdown]
# ## Two sets of shadows
#
# The simplest test is to run LiRA twice, on disjoint shadows.


# %%
def agreement(run):
    table = recalls(run)
    check = next(name for name in CHECKS if name in table)
    each = run.manifest["shadows"] // (2 if check == "other_half" else 1)
    return {
        "Shadows in each set": f"{each}" + " (halves)" * (check == "other_half"),
        "Their recall of each other": mean_and_spread(table[check]),
        "Their ρ": mean_and_spread(correlations(run)[check]),
        "Newton's recall": mean_and_spread(table["newton"]),
    }


show_table(
    by_setting(runs, agreement),
    "agreement",
    "Recall of the top 1% within the top 5%. A score can beat a second LiRA, since it does not add noise of its own to the truth's.",
)

# %% [markdown]
# ## How many shadows is one scored model worth?
#
# For the ridge regression and the two probes we can afford a much deeper ground truth. Against it we
# hold the scores, and LiRA runs of growing size on other shadows. Those runs rank records in two
# ways: by success rate, as the paper does, and by the distance between the two fitted Gaussians,
# which wastes less of a small run. For the regression we use the signed residual here, since the
# theory makes that Gaussian.

# %%
deep = {name: run for name, run in runs.items() if "worth" in run.tables}


def deepest(run):
    return "lira-signed" if "lira-signed-deep" in run.tables["asr"] else "lira"


figure, grid = panels(len(deep), height=2.6)
for axes, run in zip(grid, deep.values(), strict=True):
    table = run.tables["worth"][run.tables["worth"]["attack"] == deepest(run)]
    for ranking, style in (("success_rate", "o-"), ("distance", "s:")):
        curve = table[table["ranking"] == ranking].groupby("shadows")["recall"].mean()
        axes.semilogx(
            curve, style, color=BLACK, ms=3, label=f"Shadows, by {ranking.replace('_', ' ')}"
        )
    for score in ("loss", "newton", "attack_accuracy"):
        axes.axhline(
            recalls(run, f"{deepest(run)}-deep")[score].mean(),
            color=COLOURS[score],
            label=NAMES[score],
        )
    axes.axhline(0.05, ls="--", color=GREY, lw=1, label="Chance")
    axes.set(xlabel="Shadow models", ylabel="Recall of the deep truth", ylim=(0, 1.03))
    title_with_scale(axes, run)
shared_legend(figure, 3)
show_figure(
    figure,
    "worth",
    "Recall of the deep ground truth's top 1% within the top 5%. Where a black curve crosses a score's line, that many shadows equal one scored model.",
    "For each setting, two rising curves of recall against the number of shadows cross the level lines of three scores.",
)


def worth(run):
    attack = deepest(run)
    return {
        "Shadows in the truth": f"{run.manifest['check_shadows']:,}",
        **{
            NAMES[s]: mean_and_spread(recalls(run, f"{attack}-deep")[s])
            for s in ("loss", "influence", "newton")
        },
        "Worth, by success rate": shadows_worth(run, attack, "newton", "success_rate"),
        "Worth, by distance": shadows_worth(run, attack, "newton", "distance"),
    }


show_table(
    by_setting(deep, worth),
    "worth-table",
    "Recall against the deep ground truth, and the number of shadows that match one model's Newton score.",
)

# %% [markdown]
# ## Leaving the attacked model out
#
# The paper's release, as we understand it, fits the attack on all shadows, the attacked one included,
# and picks each model's threshold on its true labels. Both let the attack see the answer. We leave
# the attacked model out, and keep the release's protocol as the attack `lira-in-sample`.


# %%
def protocols(run):
    rates = run.tables["asr"]
    return {
        "Success, left out": f"{rates['lira'].mean():.3f}",
        "Success, in-sample": f"{rates['lira-in-sample'].mean():.3f}",
        "Newton's recall, left out": mean_and_spread(recalls(run)["newton"]),
        "Newton's recall, in-sample": mean_and_spread(recalls(run, "lira-in-sample")["newton"]),
    }


having = {name: run for name, run in runs.items() if "lira-in-sample" in run.tables["asr"]}
show_table(
    by_setting(having, protocols),
    "protocols",
    "What the in-sample protocol changes. It raises the success rate even where almost nothing leaks.",
)

# %% [markdown]
# ## The signal for regression
#
# The paper's tables give LiRA the squared error, which is far from Gaussian. The signed residual suits it better.


# %%
def signed(run):
    return summarised(recalls(run, "lira-signed"), ["loss", "influence", "newton"])


regressions = {name: run for name, run in runs.items() if "lira-signed" in run.tables["asr"]}
show_table(
    by_setting(regressions, signed),
    "signed",
    "As the paper's table 1, with LiRA on the signed residual.",
)
