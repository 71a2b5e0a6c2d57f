# %% [markdown]
# # Speed and memory
#
# The scores are worth having because they are cheap, so we measure that. All figures on this page
# come from one run on an otherwise idle machine. The inputs are random, since the time does not
# depend on their values.

# %% tags=["parameters"]
measure: bool = False  # measure afresh on this machine, which takes about ten minutes
shrink: int = 1  # divide the sizes by this, for a quick trial
device: str = "auto"  # auto, cpu, cuda or cuda:N
results: str | None = None  # a folder of your own runs, taken in place of the recorded ones

# %%
import pandas as pd

from mia._wording import duration, rounded
from mia.benchmark import load_run
from mia.benchmark.runs import paper_runs
from mia_book.drawing.display import say, show_figure, show_table
from mia_book.drawing.results import by_setting
from mia_book.drawing.style import BLACK, GREY, NAMES, ORANGE, RED, panels, shared_legend
from mia_book.studies.operations import operations
from mia_book.studies.speed import measure_speed

run = measure_speed(device, shrink) if measure else load_run("speed", results=results)
if measure:
    run.save("runs")
facts, scoring = run.manifest, run.tables["scoring"]
machine = f"{facts['hardware']}, {facts['threads']} threads"
if facts["scale"] != "paper":
    machine += ", sizes shrunk"


def sizes(table):
    return [
        f"{n:,} × {p:,} × {m:,}" for n, p, m in table[["records", "features", "classes"]].values
    ]


# %% [markdown]
# ## Influence and Newton
#
# We time the sizes of the paper's four classifier heads, against three yardsticks.
#
# - **The loop** follows the formulas as written, with a Kronecker product for each record.
# - **laplace-torch** is a library that builds the same last-layer Hessian, and each record's block.
# - **The floor** is the least arithmetic that the method needs, $np(p+1)m(m-1) + (p(m-1))^3$ operations
#   for $m$ classes, at the rate of this machine's float64 matrix product.
#
# The first two are timed on a sample of records and scaled up. Ours is whole calls of `mia.score`,
# with its input checks. It gains by symmetry, by holding one class fixed, and by turning the sums
# over records into a few large matrix products.

# %%
table = pd.DataFrame({
    "Records × features × classes": sizes(scoring),
    "mia": scoring["mia"].map(duration),
    "Times the floor": (scoring["mia"] / scoring["floor"]).map("{:.1f}".format),
    "Loop (sampled)": scoring["loop"].map(duration),
    "Gain over it": (scoring["loop"] / scoring["mia"]).map(rounded),
    "laplace-torch (sampled)": scoring["laplace"].map(duration),
    "Gain over that": (scoring["laplace"] / scoring["mia"]).map(rounded),
})  # fmt: skip
samples = scoring[["loop_sample", "laplace_sample"]].to_numpy()
show_table(
    table,
    "scoring",
    f"On {machine}, with a product rate of {scoring['gflops'].median():.0f} GFLOP/s. The samples hold {samples.min()} to {samples.max()} records. Little is left to gain where ours is near the floor.",
)
figure, (axes,) = panels(height=2.3)
marks = {
    "floor": ("Floor", BLACK, "|"),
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
    "Time for all records, on a logarithmic axis. Further left is faster.",
    "A dot plot in which mia lies close to the floor, and the loop and laplace-torch far to the right.",
)
say(
    f"Influence and Newton take {duration(scoring['mia'].min())} to {duration(scoring['mia'].max())} at the "
    f"paper's sizes ({machine}), at least {rounded((scoring['loop'] / scoring['mia']).min())} times faster than a loop over records.",
)

# %% [markdown]
# ## Attack accuracy
#
# [Our prediction](attack_accuracy.ipynb) needs a second pass over the records, and an inferred ridge.

# %%
table = pd.DataFrame({
    "Records × features × classes": sizes(scoring),
    "Newton": scoring["newton_auto"].map(duration),
    "Attack accuracy": scoring["accuracy"].map(duration),
    "Ratio": (scoring["accuracy"] / scoring["newton_auto"]).map("{:.1f}".format),
})  # fmt: skip
show_table(
    table,
    "accuracy-cost",
    f"Both with the ridge inferred from the head's weights, on {machine}. The last column is the price of a number with a meaning.",
)

# %% [markdown]
# ## Memory
#
# Records are read in chunks, so time grows in proportion to their number, and memory does not grow
# with it. Each size runs in its own process on memory-mapped inputs. The last is too large for the
# exact Hessian, and takes [the Kronecker approximation](../book/auditing.md#large-heads).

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
    f"Working memory is the peak beyond the inputs, the result and the imported libraries. The first two rows show that it does not follow the records. On {machine}.",
)

# %%
runs = {"digits": load_run("digits", results=results), **paper_runs(results)}
runs = {name: each for name, each in runs.items() if "kronecker" in each.tables}
show_table(
    by_setting(
        runs, lambda each: each.tables["kronecker"].iloc[0].rename(NAMES).map("{:.2f}".format)
    ),
    "kronecker",
    "What the approximation costs on real models: the share of the exact score's top 1% that is in the approximate score's top 5%, for the first target. Attack accuracy suffers most.",
)

# %% [markdown]
# ## Training and attacking
#
# The plain loop trains one model at a time from a `DataLoader`, in float32. For probes it reads the
# same cached features as ours. Ours trains probes and MLPs in groups, and convolutional networks in
# bfloat16 where the processor has it, with a channels-last layout and cheaper dropout.

# %%
training, attack = run.tables["training"], run.tables["attack"].iloc[0]
table = pd.DataFrame({
    "Recipe": training["setting"],
    "Pool": training["pool"].map("{:,}".format),
    "Epochs": training["epochs"],
    "Trained together": training["together"],
    "mia": training["mia"].map(duration),
    "Plain loop": training["plain"].map(duration),
    "Gain": (training["plain"] / training["mia"]).map("{:.1f}".format),
})  # fmt: skip
show_table(
    table,
    "training",
    f"Time for each model, on {machine}, {'with' if facts['bfloat16'] else 'without'} bfloat16. The gain comes from training many together.",
)
say(
    f"LiRA and the success rates take {duration(attack['seconds'])} for {attack['models']:,.0f} models × {attack['records']:,.0f} records."
)

# %% [markdown]
# ## An estimate for a GPU
#
# The two convolutional settings hold nearly all of the paper's arithmetic, so we count theirs.

# %%
iterations = load_run("sketch", results=results).tables["influence"]["iterations"].mean()
counts = pd.Series(operations(iterations))
table = pd.DataFrame({"Petaflop": (counts / 1e15).map("{:,.0f}".format)})
for rate in (30, 100):
    table[f"At {rate} teraflop/s"] = (counts / rate / 1e12).map(duration)
show_table(
    table.rename_axis("Work"),
    "gpu-estimate",
    "**An estimate, and no measurement:** counted operations at the paper's scale, over two assumed rates. The last row is what "
    f"[the sketch](full_influence.ipynb#a-cheaper-solver) spares, at {iterations:.1f} iterations for each record, as on the reduced network. Small convolutions "
    "reach only a fraction of a card's peak, and the sketch runs in float32.",
)
