# %% [markdown]
# # What exposed records look like
#
# Here are the records at both ends of one target's score. Under each image stand its label and LiRA's
# success rate on it, in the deepest truth, which the score never saw. Look for odd or doubtful examples at the top,
# and typical ones at the bottom.

# %% tags=["parameters"]
results: str | None = None  # a folder of your own runs, taken in place of the recorded ones
count: int = 8  # records to show at each end
score: str = "influence"  # or newton, loss or gradient_norm
download: bool = False  # whether to fetch data that the page needs and lacks

# %%
import pandas as pd

from mia.benchmark.runs import load_run, paper_runs
from mia.training.download import DataUnavailableError
from mia_book import galleries
from mia_book.analysis.summaries import labelled
from mia_book.drawing.display import escaped, say, show_figure, show_picture, show_table
from mia_book.drawing.results import scatter_by_success
from mia_book.drawing.style import NAMES, panels

if count < 1 or score not in ("influence", "newton", "loss", "gradient_norm"):
    raise ValueError(
        "count must be above 0, and score one of influence, newton, loss and gradient_norm."
    )
runs = paper_runs(results)

for name, credit in galleries.CREDITS.items():
    run, shown, pictures = runs[name], (score, count), None
    if "labels" not in run.tables or shown != (galleries.SCORE, galleries.COUNT):
        try:
            pictures = galleries.drawn(run, galleries.pool_of(run, download=download), *shown)
        except DataUnavailableError as error:
            say(f"**{run.title}** is shown as it was recorded. {escaped(error)}")
            run, shown = load_run(name), (galleries.SCORE, galleries.COUNT)
    high, low = (end["success"].mean() for end in galleries.ends(run, *shown).values())
    show_picture(
        *(pictures or galleries.recorded(run)),
        f"figure-6-{name}",
        f"**Our version of the paper's figure 6,** for {labelled(run)}. The attack is right {high:.0%} of the "
        f"time on the highest-scored images, and {low:.0%} on the lowest. {credit}",
        f"Small images from {run.title}: the highest-scored above, and the lowest-scored below.",
    )

# %% [markdown]
# ## What leverage adds to the loss
#
# Influence is roughly loss times leverage. So among records of equal loss, the higher one has more leverage.

# %%
figure, grid = panels(len(runs), height=2.15)
for axes, run in zip(grid, runs.values(), strict=True):
    scatter_by_success(axes, run)
show_figure(
    figure,
    "figure-7",
    "**Our version of the paper's figure 7.** One target's members, coloured by LiRA's success rate. Where bright "
    "points lie along the upper edge of the band, leverage tells records of equal loss apart.",
    "A scatter plot for each setting of influence against loss, with exposed records in bright colours.",
)

# %% [markdown]
# ## Sentences
#
# The BERT probe leaks far less than the image models, so its two ends differ less in their success rate.

# %%
run = runs[galleries.SENTENCES]
chosen = pd.concat(galleries.ends(run, score, count), names=["End", None]).reset_index("End")
table = pd.DataFrame({"End": chosen["End"], "Record": chosen["record"]})
try:
    data = galleries.pool_of(run, download=download)
except DataUnavailableError:
    if download:
        raise
    known = run.tables.get("labels", pd.DataFrame(columns=["record", "label"]))
    table["Label"] = chosen["record"].map(known.set_index("record")["label"])
    source = (
        "This build lacks the sentences, so a record is its row of SST-2's training file, counted from 0. "
        "To fetch them, build with `-p records.download true`, or name their folder in `MIA_DATA`."
    )
else:
    table["Sentence"] = data.inputs[chosen["record"]]
    table["Label"] = [data.class_names[label] for label in data.targets[chosen["record"]]]
    source = ""
table[NAMES[score]] = chosen[score].map("{:.2g}".format)
table["Success rate"] = chosen["success"].map("{:.0%}".format)
high, low = chosen.groupby("End")["success"].mean()
show_table(
    table,
    "table-6",
    f"**Our version of the paper's table 6,** for {labelled(run)}. The attack is right {high:.0%} of the time on "
    f"the highest-scored, and {low:.0%} on the lowest. Sentences and labels: Socher et al. (2013). {source}",
)
