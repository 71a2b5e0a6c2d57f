# %% [markdown]
# # What it costs
#
# A score is useful because it needs one trained model, whereas an attack such as {term}`LiRA` needs hundreds of {term}`shadow models <shadow model>`.
# This chapter measures the time that a score saves in each {term}`setting`, at the paper's size.
#
# All settings were timed on one otherwise idle machine. Each time is the median of three runs after a warm-up. Training and passes through a large network
# are timed on a few steps or records, and scaled up. We assume that the ratios hold to about a factor of two on similar hardware.
# They can differ more on a GPU, which speeds up training more than it speeds up small scores. `mia benchmark cost` times your own machine.

# %% tags=["parameters"]
results: str | None = None  # a folder of your own runs, to use instead of the recorded runs

# %%
from mia._wording import duration, rounded
from mia.benchmark import load_run
from mia_book.analysis.summaries import costs
from mia_book.drawing.display import say, show_table

timed = load_run("cost", results=results)
machine = (
    f"{'one core of ' if timed.manifest['device'] == 'cpu' else ''}{timed.manifest['hardware']}"
)
table = costs(timed).set_index("title").rename_axis("Setting")
PHASES = {
    "model": "One model",
    "shadows": "All shadow models",
    "lira": "LiRA",
    "rmia": "RMIA",
    "scores": "Scores",
    "full_influence": "Full-network influence, at least",
}
show_table(
    table[list(PHASES)].map(duration, na_action="ignore").rename(columns=PHASES),
    "table-4",
    f"**Our version of the paper's table 4.** The time for each phase of the experiment, on {machine}. The main comparison is between the scores and training all 200 shadow models. "
    "The attacks' times exclude that training. The last two columns are for all members of one target model. Full-network influence is counted as one Hessian-vector product for each member, the least that conjugate gradients need. "
    "For a probe, the time to run the frozen network is counted in both the shadow models and the scores. We did not time Shokri's attack.",
)

# %% [markdown]
# ## How much cheaper?
#
# The saving depends on how the shadow models are trained, so we compare the scores with two ways of training them.
#
# - **Plain training** is the paper's way. Each model is trained separately, from a `DataLoader` and in float32, and the frozen network under a
#   {term}`probe <last layer>` is run again in every epoch. The ridge regression is scikit-learn's.
# - **Batched training** is this package's way, which the table above shows. It runs a frozen network only once, and fits many small models together as one problem.
#   It trains convolutional networks in bfloat16 if the processor supports that format.

# %%
ratios = {
    "One model, plain training": table["plain_model"].map(duration),
    "Ratio, plain training": table["plain_ratio"].map(rounded),
    "Ratio, batched training": table["batched_ratio"].map(rounded),
}
show_table(
    table.assign(**ratios)[list(ratios)],
    "ratios",
    "Each ratio is the time to train 200 shadow models divided by the time to score one target model. A ratio below 1 means that the shadow models were the faster of the two.",
)
plain, batched = table["plain_ratio"], table["batched_ratio"]
say(
    f"Depending on the setting, scoring one model is {rounded(plain.min())} to {rounded(plain.max())} times faster than training 200 "
    f"shadow models one by one, as the paper does, and {rounded(plain.median())} times in the median. With our fastest way of training the shadow models, the factor is {rounded(batched.min())} to {rounded(batched.max())}. "
    f"These times are from {machine}, and the long ones are scaled up from a few steps.",
    "cost-headline",
)

# %% [markdown]
# For a probe, most of the time goes into running the frozen network once, and both the scores and the shadow models need that pass. If you have a probe and
# know its {term}`recipe`, shadow models cost little more than the scores and are worth training.
# The scores save the most for networks that are trained end to end. They are also useful when you cannot repeat the training.
