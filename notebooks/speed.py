# %% [markdown]
# # Speed and memory
#
# Use this page to estimate how much time and memory `mia` needs for your model. Each time is the median of three runs after a warm-up, on an otherwise idle
# machine. The scores are timed on random inputs, because the time does not depend on the values. To measure your own machine, run
# `mia run speed -p measure True`.
#
# The times for scores cover the {term}`last layer` only. An audit also runs your model over the records, and each {term}`refit` costs
# about as much as training your model once. [The chapter on cost](cost.ipynb) times training and the attacks.

# %% tags=["parameters"]
measure: bool = False  # measure again on this machine, which takes about a quarter of an hour
shrink: int = 1  # divide the sizes by this number, for a quick trial
device: str = "auto"  # auto, cpu, cuda or cuda:N
results: str | None = None  # a folder of your own runs, used in place of the recorded ones

# %%
import pandas as pd

from mia._wording import counted, duration, rounded
from mia.benchmark import load_run
from mia_book.drawing.display import say, show_figure, show_table
from mia_book.drawing.results import by_setting
from mia_book.drawing.style import GREY, NAMES, ORANGE, RED, panels, shared_legend
from mia_book.recorded import paper_runs
from mia_book.studies.operations import operations
from mia_book.studies.speed import measure_speed

run = measure_speed(device, shrink) if measure else load_run("speed", results=results)
if measure:
    run.save("runs")
facts, scoring = run.manifest, run.tables["scoring"]
machine = f"{facts['hardware']}, {counted(facts['threads'], 'thread')}"
if facts["scale"] != "paper":
    machine += ", at reduced sizes"


def sizes(table):
    return [
        f"{n:,} × {p:,} × {m:,}" for n, p, m in table[["records", "features", "classes"]].values
    ]


# %% [markdown]
# ## Influence and Newton
#
# `mia.score` computes {term}`influence` and the {term}`Newton score` for every record. Find the row below that is closest to the size of your
# model's last layer. The rows have the sizes of the paper's four classifiers, and the table compares `mia` with two other implementations.
#
# - **The loop** follows the formulas as written, with one Kronecker product for each record.
# - **laplace-torch** is a library that builds the same last-layer Hessian, and each record's block of its inverse.
#
# The loop and laplace-torch are timed on a sample of the records, and their times are scaled up to all records. The times for `mia` are
# whole calls, including the input checks. `mia` saves time by using the Hessian's symmetry, by holding one class's weights fixed, and by turning
# the sums over records into a few large matrix products.

# %%
table = pd.DataFrame({
    "Records × features × classes": sizes(scoring),
    "mia": scoring["mia"].map(duration),
    "Loop (sampled)": scoring["loop"].map(duration),
    "Loop ÷ mia": (scoring["loop"] / scoring["mia"]).map(rounded),
    "laplace-torch (sampled)": scoring["laplace"].map(duration),
    "laplace-torch ÷ mia": (scoring["laplace"] / scoring["mia"]).map(rounded),
})  # fmt: skip
samples = scoring[["loop_sample", "laplace_sample"]].to_numpy()
show_table(
    table,
    "scoring",
    f"Time to score all records, on {machine}. The sampled times are extrapolated from samples of between {samples.min()} and {samples.max()} records.",
)
figure, (axes,) = panels(height=2.3)
marks = {
    "mia": ("mia", RED, "o"),
    "laplace": ("laplace-torch (sampled)", ORANGE, "s"),
    "loop": ("Loop (sampled)", GREY, "D"),
}
for column, (label, colour, marker) in marks.items():
    axes.semilogx(scoring[column], sizes(scoring), marker, color=colour, mew=1.5, ms=7, label=label)
axes.set(xlabel="Seconds", ylim=(len(scoring) - 0.5, -0.5))
shared_legend(figure)
show_figure(
    figure,
    "scoring-times",
    "Time to score all records, on a logarithmic axis. Further left is faster.",
    "A dot plot in which the loop and laplace-torch lie far to the right of mia.",
)
say(
    f"Computing influence and the Newton score takes {duration(scoring['mia'].min())} to {duration(scoring['mia'].max())} at the "
    f"paper's sizes ({machine}). That is at least {rounded((scoring['loop'] / scoring['mia']).min())} times faster than a loop over records.",
)

# %% [markdown]
# ## Attack accuracy
#
# [Predicting](attack_accuracy.ipynb) each record's {term}`attack accuracy` takes longer than computing the Newton score, because it needs a
# second pass over the records. It also needs the ridge penalty, which `mia` infers from the weights if you do not give it.

# %%
table = pd.DataFrame({
    "Records × features × classes": sizes(scoring),
    "Newton score": scoring["newton_auto"].map(duration),
    "Attack accuracy": scoring["accuracy"].map(duration),
    "Ratio": (scoring["accuracy"] / scoring["newton_auto"]).map("{:.1f}".format),
})  # fmt: skip
show_table(
    table,
    "accuracy-cost",
    f"Time for all records, on {machine}. Both times include inferring the ridge penalty. The ratio is the time for the attack accuracy divided by the time for the Newton score.",
)

# %% [markdown]
# ## Memory
#
# `mia` reads the records in chunks. The time therefore grows in proportion to the number of records, while the working memory depends only
# on the size of the last layer. If your inputs do not fit in memory, pass memory-mapped arrays, as these measurements do. Each size was
# measured in its own process. The last size is too large for the exact Hessian, so it uses
# [the Kronecker approximation](../book/auditing.md#large-heads).

# %%
scaling = run.tables["scaling"]
table = pd.DataFrame({
    "Records × features × classes": sizes(scaling),
    "Method": scaling["method"],
    "Time": scaling["seconds"].map(duration),
    "Working memory": scaling["working_mb"].map("{:,.0f} MB".format),
    "Whole process": scaling["peak_mb"].map("{:,.0f} MB".format),
})  # fmt: skip
show_table(
    table,
    "scaling",
    f"Time and peak memory, on {machine}. Working memory excludes the inputs, the result and the imported libraries. Compare the first two rows to see that it does not grow with the number of records.",
)

# %% [markdown]
# The Kronecker approximation changes the ranking of the records somewhat. The next table shows by how much. Pass `method="exact"` if you
# need the exact scores and have the memory for them.

# %%
runs = {"digits": load_run("digits", results=results), **paper_runs(results)}
runs = {name: each for name, each in runs.items() if "kronecker" in each.tables}
show_table(
    by_setting(
        runs, lambda each: each.tables["kronecker"].iloc[0].rename(NAMES).map("{:.2f}".format)
    ),
    "kronecker",
    "Agreement of the Kronecker approximation with the exact scores, for the first target model of each setting. Each value is the share of the exact score's top 1% that is in the approximate score's top 5%, so 1 is best. The approximation affects the attack accuracy most.",
)

# %% [markdown]
# ## An estimate for a GPU
#
# Use this estimate to plan a run at the paper's scale on a GPU. A petaflop is $10^{15}$ floating-point operations, and a teraflop is $10^{12}$.
# The two {term}`settings <setting>` with convolutional networks account for
# nearly all of the arithmetic, so the table counts only their operations.

# %%
iterations = load_run("sketch", results=results).tables["influence"]["iterations"].mean()
counts = pd.Series(operations(iterations))
table = pd.DataFrame({"Petaflop": (counts / 1e15).map("{:,.0f}".format)})
for rate in (30, 100):
    table[f"At {rate} teraflop/s"] = (counts / rate / 1e12).map(duration)
show_table(
    table.rename_axis("Work"),
    "gpu-estimate",
    "**These times are estimates, not measurements.** Each is a count of operations at the paper's scale, divided by an assumed speed. The last row is "
    f"the work that [the sketch](full_influence.ipynb#a-cheaper-solver) avoids, assuming {iterations:.1f} solver iterations for each record, as measured on the "
    "reduced network. Small convolutions reach only a fraction of a GPU's peak speed, and the sketch runs in float32.",
)
