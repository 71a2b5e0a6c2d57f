# %% [markdown]
# # What it costs
#
# The point of a score is to spare the shadow models. Times here were taken during the recorded runs, and are good to about
# a factor of two. They are seconds on a GPU, and core-seconds on a CPU, where the attacks always run. The runs come from
# [different hardware](../book/hardware.md), so compare times within a row.

# %% tags=["parameters"]
results: str | None = None  # a folder of your own runs, taken in place of the recorded ones

# %%
from mia._wording import duration, rounded
from mia.benchmark.runs import paper_runs
from mia_book.analysis.summaries import costs
from mia_book.drawing.display import say, show_table
from mia_book.drawing.results import by_setting

runs = paper_runs(results)


def phases(run):
    cost, seconds = costs(run), run.manifest["seconds"]
    whole = seconds.get("full_influence_per_record")
    return {
        "On": "GPU" if "cuda" in run.manifest["device"] else "CPU",
        "A model": duration(cost["model"]),
        "All shadows": duration(cost["shadows"]),
        **{
            title: duration(seconds["attacks"].get(title.lower()))
            for title in ("LiRA", "RMIA", "Shokri")
        },
        "Scores": duration(cost["scores"]),
        "Full-network influence": duration(whole and whole * (run.manifest["pool"] // 2)),
    }


notes = " ".join(sorted({run.manifest.get("note", "") for run in runs.values()}))
show_table(
    by_setting(runs, phases),
    "table-4",
    "**Our version of the paper's table 4.** Hold the scores against all shadows. Scores and full-network influence are for all members of one "
    f"target, the latter scaled up from its sample. A frozen backbone's pass is counted once in the shadows, and again in the scores. {notes}",
)

# %% [markdown]
# ## How much cheaper?
#
# That depends on how the shadows are trained. The paper trains each model on its own, and runs a
# frozen backbone in every epoch. We time a short stretch of such a **plain** loop and scale it up.
# Our own training is **batched**: it runs a backbone once, and fits many small models as one problem.
# On a CPU, convolutional networks still train one at a time, and [the package's trainer gains little on them](speed.ipynb#training-and-attacking).
# Their recorded runs owe their gain to faster kernels that are not part of it.


# %%
def ratios(run):
    cost = costs(run)
    return {
        "A plain model": duration(cost["plain_model"]),
        "Against plain training": rounded(cost["plain_ratio"]),
        "Against batched training": rounded(cost["batched_ratio"]),
    }


show_table(
    by_setting(runs, ratios),
    "ratios",
    "The cost of 200 shadow models over the cost of scoring one target. The probes lose nearly all of their saving in the last column.",
)
plain, batched = (
    [costs(run)[f"{kind}_ratio"] for run in runs.values()] for kind in ("plain", "batched")
)
say(
    f"Scoring is {rounded(min(plain))} to {rounded(max(plain))} times cheaper than 200 plainly trained "
    f"shadow models, and {rounded(min(batched))} to {rounded(max(batched))} times cheaper than training them as fast as we could.",
    "cost-headline",
)

# %% [markdown]
# For a probe on frozen features, one pass of the backbone is most of either bill. If you have such a
# model and its recipe, real shadow models cost little more than the scores, and are worth running.
# The scores earn their keep on fully trained networks, and wherever the recipe cannot be rerun.
