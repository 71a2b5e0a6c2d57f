# %% [markdown]
# # The eight settings
#
# The paper tests its scores on tables, images and text, with models from a ridge regression to a
# fine-tuned transformer. The next chapters are drawn from recorded runs of those settings.
#
# A run's **scale** is its size. A run with no label is at the paper's, which is `--scale paper`. A **reduced** run is cut
# to what two cores can do, which is `--scale reduced`, and is labelled so wherever it appears. Take it as evidence about
# smaller models. A run labelled **custom** departs from both, as one of your own may. **Rebuilt data** is not the publisher's file.

# %% tags=["parameters"]
results: str | None = None  # a folder of your own runs, taken in place of the recorded ones

# %%
import pandas as pd

from mia.benchmark.runs import paper_runs
from mia.benchmark.settings import paper_settings
from mia.training.recipe import Recipe
from mia_book.analysis.summaries import is_reduced
from mia_book.drawing.display import say, show_table
from mia_book.drawing.results import by_setting

runs = paper_runs(results)


def size(run):
    facts = run.manifest
    return {
        "Pool": f"{facts['pool']:,}",
        "Shadows": facts["shadows"],
        "Targets": facts["targets"],
        "Measure": facts["fit"]["measure"],
        "Members": f"{facts['fit']['train']:.3f}",
        "Held out": f"{facts['fit']['held_out']:.3f}",
    }


show_table(
    by_setting(runs, size),
    "scales",
    "What was run, and how well the median target fits its members and the other half of the pool. A gap between the last two columns is what an attack feeds on.",
)
weak = runs["cifar100-resnet20"]
if is_reduced(weak):
    say(
        f"**The CIFAR-100 model is weak.** With {weak.manifest['pool'] // 200} images of each class it gets {weak.manifest['fit']['held_out']:.0%} of "
        f"held-out images right, and only {weak.manifest['fit']['train']:.0%} of its own. It says little about a well-trained ResNet."
    )
if missing := [name for name in paper_settings() if name not in runs]:
    say(f"There is no run yet of {', '.join(missing)}.")

# %% [markdown]
# ## Architectures and recipes
#
# The paper's tables 2 and 3 were not available to us. What follows comes from descriptions of its
# public release where those say anything, and is our own choice elsewhere. We fixed those choices
# on training and held-out accuracy alone, and never on a recall. Every recipe uses a cosine
# schedule and no augmentation, and tabular inputs are standardised over each model's members.

# %%
BODIES = {
    "ridge": "None: a closed-form fit",
    "mlp": "Layers of {widths} units, each with batch norm, ReLU and dropout {dropout}",
    "cnn": "Three blocks of two 3×3 convolutions with {widths} channels, batch norm, max-pooling and dropout",
    "resnet": "ResNet-20 with {widths} channels, and dropout {dropout} in each block",
    "probe": "{backbone}, frozen",
    "transformer": "{backbone}, fine-tuned",
}


def architecture(run):
    recipe, head = Recipe.from_mapping(run.manifest["recipe"]), run.manifest["head"]
    fields = {
        **vars(recipe),
        "widths": ", ".join(map(str, recipe.widths)),
        "backbone": recipe.backbone.rpartition("/")[2],
    }
    return {
        "Before the last layer": BODIES[recipe.model].format(**fields),
        "Last layer": f"{head['features']} → {head['outputs']}",
    }


def starred(run, name):
    value = getattr(Recipe.from_mapping(run.manifest["recipe"]), name)
    return f"{value}*" if name in run.manifest["ours"] else f"{value}"


def training(run):
    if run.manifest["recipe"].get("model") == "ridge":
        return {"Optimiser": f"λ = {starred(run, 'alpha')}"}
    titles = {
        "optimizer": "Optimiser",
        "learning_rate": "Rate",
        "weight_decay": "Decay",
        "batch_size": "Batch",
        "epochs": "Epochs",
        "label_smoothing": "Smoothing",
    }
    return {title: starred(run, name) for name, title in titles.items()}


show_table(
    by_setting(runs, architecture),
    "table-2",
    "**Our version of the paper's table 2.** Architectures, as they were run. The last column, features → outputs, is all that the scores see.",
)
show_table(
    by_setting(runs, training),
    "table-3",
    "**Our version of the paper's table 3.** Recipes, as they were run. A star marks our own choice, and so a place where our results may part from the paper's.",
)

# %% [markdown]
# ## What was reduced


# %%
def departures(run):
    changes = [d.rstrip(".") for d in run.manifest["departures"] if "Our own" not in d]
    changes += [f"lacks {stage}, which failed" for stage in run.manifest.get("missing", ())]
    return "; ".join(changes).replace("_", " ") or "Nothing was reduced"


show_table(
    pd.DataFrame([{"Setting": run.title, "In our run": departures(run)} for run in runs.values()]),
    "departures",
    "How runs depart from the paper's scale. Fewer shadows make the truth noisier, and a smaller pool makes each record count for more.",
)


# %% tags=["elsewhere"]
def origin(run):
    facts = run.manifest
    return {
        "Scale": run.short_scale,
        "Trained on": facts["hardware"],
        "Precision": facts["precision"],
        "Commit": (facts["commit"] or "unknown")[:7],
    }


notes = " ".join(sorted({run.manifest.get("note", "") for run in runs.values()}))
show_table(
    by_setting(runs, origin).assign(Setting=[run.title for run in runs.values()]),
    "hardware",
    f"Where the runs in this book were made. {notes}",
)
reduced = "; ".join(run.title for run in runs.values() if is_reduced(run))
on_gpu = sum("cuda" in run.manifest["device"] for run in runs.values())
say(
    f"**Does it hold at scale?** {on_gpu} of the {len(runs)} runs in this book are from a GPU. "
    + (
        f"These are below the paper's scale: {reduced}."
        if reduced
        else "All are at the paper's scale."
    ),
    "scale-question",
)
