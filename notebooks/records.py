# %% [markdown]
# # What exposed records look like
#
# A score is loss times leverage, roughly. This page shows what the second factor adds, and then
# the records themselves.

# %% tags=["parameters"]
results: str | None = None  # a folder of your own runs, taken in place of the recorded ones
count: int = 8  # records to show at each end
score: str = "influence"  # or newton, loss or gradient_norm

# %%
import pandas as pd

from mia.benchmark.runs import paper_runs
from mia.training.datasets import SOURCES, load_dataset, take_pool
from mia.training.download import DataUnavailableError
from mia_book.display import say, show_figure, show_table
from mia_book.results import scatter_by_success
from mia_book.style import NAMES, panels

if count < 1 or score not in ("influence", "newton", "loss", "gradient_norm"):
    raise ValueError(
        "count must be above 0, and score one of influence, newton, loss and gradient_norm."
    )
runs = paper_runs(results)
figure, grid = panels(len(runs), height=2.3)
for axes, run in zip(grid, runs.values(), strict=True):
    scatter_by_success(axes, run)
show_figure(
    figure,
    "figure-7",
    "**The paper's figure 7.** One target's members, coloured by LiRA's success rate. Where bright "
    "points lie along the upper edge of the band, leverage tells records of equal loss apart.",
    "A scatter plot for each setting of influence against loss, with exposed records in bright colours.",
)

# %% [markdown]
# ## Images and sentences
#
# The recorded runs hold record numbers and no data, so these galleries are drawn only where the
# data is at hand. Under each record stand its label and LiRA's success rate on it.


# %%
def ends(run):
    """The pool, and the first target's highest- and lowest-scored members."""
    name = run.manifest["data"]
    try:
        data = take_pool(load_dataset(name, download=False), run.manifest["pool"])
    except DataUnavailableError:
        say(
            f"**{run.title}** is not shown. Save <{SOURCES[name].url}> as `{SOURCES[name].filename}` in a folder, name that in `MIA_DATA`, and build again."
        )
        return None, {}
    if data.fingerprint != run.manifest["fingerprint"]:
        say(
            f"**{run.title}** is not shown, since this copy of the data is not the run's. Run `mia benchmark {run.manifest['setting']}`, and build with `--results runs`."
        )
        return None, {}
    order = run.tables["scores"].sort_values(score, ascending=False)["record"].to_numpy()
    return data, {"Highest": order[:count], "Lowest": order[-count:]}


for name in [
    name for name in ("cifar10-cnn", "cifar100-resnet20", "bloodmnist-dinov2") if name in runs
]:
    run = runs[name]
    data, chosen = ends(run)
    if chosen:
        figure, grid = panels(2 * count, count, 1.25)
        for axes, record in zip(grid, [*chosen["Highest"], *chosen["Lowest"]], strict=True):
            axes.imshow(data.inputs[record])
            label = (
                data.class_names[data.targets[record]]
                .replace("_", " ")
                .split("(")[0]
                .replace("immature", "imm.")[:16]
            )
            axes.set_xlabel(f"{label}\n{run.tables['asr']['lira'][record]:.2f}", fontsize=7)
            axes.set(xticks=[], yticks=[], frame_on=False)
        grid[0].set_ylabel("Highest")
        grid[count].set_ylabel("Lowest")
        show_figure(
            figure,
            f"figure-6-{name}",
            f"**The paper's figure 6**, for {run.title} ({run.scale_label}). The highest and lowest by "
            f"{NAMES[score].lower()}. Look for odd or doubtful examples above, and typical ones below.",
            f"Two rows of small images from {run.title}: the highest-scored and the lowest-scored.",
        )

if run := runs.get("sst2-bert-tiny"):
    data, chosen = ends(run)
    rows = [
        (
            end,
            data.inputs[record],
            data.class_names[data.targets[record]],
            f"{run.tables['asr']['lira'][record]:.2f}",
        )
        for end, records in chosen.items()
        for record in records
    ]
    if rows:
        show_table(
            pd.DataFrame(rows, columns=["Score", "Sentence", "Label", "Success rate"]),
            "table-6",
            f"**The paper's table 6**, for {run.title} ({run.scale_label}). Sentences and labels are from Socher et al. (2013).",
        )
