# %% [markdown]
# # The paper's claims, one by one
#
# The paper makes eight claims about its experiments. This chapter tests each claim against our runs, and splits a claim
# into parts where it says several things. "The scores" are the paper's two: {term}`influence` and the {term}`Newton score`.
#
# **We wrote the rules for the verdicts ourselves, after we had seen the results.** We therefore also show every measured number,
# so that you can apply other rules. A verdict describes our runs, some of which use [our own recipes and sizes](settings.ipynb).

# %% tags=["parameters"]
results: str | None = None  # a folder of your own runs, to use instead of the recorded runs

# %%
from itertools import groupby

import pandas as pd

from mia._wording import counted, rounded
from mia.benchmark import load_run
from mia.benchmark.comparison import SHOWN_SCORES
from mia.benchmark.headline import recalls
from mia_book.analysis.claims import (
    CLAIM_5_WITH_MORE_SHADOWS,
    CLAIMS,
    TIMING_ERROR,
    judge,
    lead_of_lira,
)
from mia_book.analysis.summaries import (
    contrast,
    correlations,
    costs,
    deepest,
    labelled,
    listed,
    shadow_count,
)
from mia_book.analysis.verdicts import CLOSE, FAILS, HOLDS, MOSTLY
from mia_book.drawing.display import say, show_table
from mia_book.recorded import paper_runs

runs = paper_runs(results)
timed = load_run("cost", results=results)
verdicts = {key: judge(part, runs | {"cost": timed}) for key, part in CLAIMS.items()}
rows = [
    (
        f"{key}. {CLAIMS[key].statement}",
        v.grade,
        *(len(v.by_outcome[o]) for o in (HOLDS, CLOSE, FAILS)),
    )
    for key, v in verdicts.items()
]
show_table(
    pd.DataFrame(rows, columns=["Claim", "Verdict", "For", "Too close", "Against"]),
    "verdicts",
    "Our verdict on each claim. The last three columns count the settings that support the claim, that are too close to call, and that "
    "contradict it. These counts include reduced runs, although a reduced run never counts against a claim in the verdict. The verdicts on claims 2b, 2c, 4, 5 and 8 come with caveats, which their sections explain.",
)

# %% [markdown]
# ## How we judge
#
# **What we measure.** Unless a rule says otherwise, we measure {term}`recall`: the share of {term}`LiRA`'s most exposed 1% of records that a score
# ranks in its own top 5%. We use the {term}`ground truth` with the most {term}`shadow models <shadow model>` that each run has, because it is
# [the least noisy](ground_truth.ipynb). Claims 3 to 5 are exceptions: they use each run's ordinary ground truth, which has 200 shadow models at the paper's scale.
#
# **Standard errors.** The standard error of a recall [includes the noise of the ground truth](ground_truth.ipynb#what-an-error-includes): it adds the variance
# between records to the variance between {term}`target models <target model>`. For a mean over records, such as an attack's accuracy, we use only the variance between records. When we subtract two separately
# recorded results, we treat them as independent, which tends to overstate the error. [Running times](cost.ipynb) are measured at the paper's size in every setting, and we assume that their ratios are right to within a factor of two.
#
# **The outcome in one {term}`setting`.** Each claim's rule names a measurement and a threshold. A setting supports the claim (*yes*) if the measurements for both scores are more than two standard errors on the claim's side of that threshold.
# It contradicts the claim (*no*) if either measurement is at least two standard errors on the other side, or equals the threshold with a standard error of zero. Otherwise it is too *close* to call.
# We do not correct for multiple comparisons.
#
# **The verdict over all settings.** A reduced run can support a claim, but the verdict ignores a reduced run that contradicts the claim or is too close to call.
#
# | Verdict | Does a full-size run contradict the claim? | Do the supporting runs outnumber the other full-size runs? |
# | --- | --- | --- |
# | holds | No | Yes |
# | mostly holds | Yes | Yes |
# | does not hold | Yes | No |
# | too close to call | No | No |


# %%
def factors(within):
    table = pd.DataFrame(recalls(run, deepest(run), 1, within).mean() for run in runs.values())
    return table[["influence", "newton"]].min(axis=1) / (within / 100)


def among(count, total):
    if total == 1:
        return "the one setting measured" if count else "no setting"
    return (
        f"all {total} settings" if count == total else f"{count or 'none'} of the {total} settings"
    )


def on_the_factor():
    wide, narrow = factors(5), factors(1)
    return (
        "The paper adds that the scores often beat chance by a factor of 10 to 100. A random score has a recall of 5%, so our measure allows a factor of 20 at most. The weaker of the two scores "
        f"reaches a factor of {wide.min():.0f} to {wide.max():.0f}, depending on the setting. If we search only a score's top 1%, the largest possible factor is 100. The measured factor is then "
        f"{narrow.min():.0f} to {narrow.max():.0f}, and at least 10 in {among((narrow >= 10).sum(), len(narrow))}."
    )


def on_energy():
    return "On Energy, [influence ranks records almost exactly as the loss does](../notebooks/recall.ipynb#on-energy-influence-is-the-loss), so it cannot beat the loss."


def on_the_probe():
    run = runs["sst2-bert-probe"]
    gains = {a: contrast(run, a, "influence", "loss") for a in ("lira", deepest(run))}
    values = ", and ".join(
        f"{gain:+.2f} ± {error:.2f} with {shadow_count(run, attack):,} shadow models"
        for attack, (gain, error) in gains.items()
    )
    is_reversed = all(gain > 2 * error for gain, error in gains.values())
    return (
        f"The recall of influence minus that of the loss is {values}. "
        + (
            "Influence is ahead, which is the reverse of the paper's finding. "
            if is_reversed
            else ""
        )
        + "**Caveat:** we chose this probe's optimiser and its hyperparameters ourselves, so our model may differ from the paper's."
    )


def on_the_gradient():
    return (
        "**Caveat:** we take the gradient with respect to the last layer's weights, whereas the authors' released code takes it with respect to the input. "
        "Our verdict therefore concerns a different baseline from theirs."
    )


def on_the_protocol():
    leads = [f for n in runs for f in lead_of_lira(n, runs, "left out") if "RMIA" in f.what]
    return (
        "**Caveat:** in the in-sample protocol, each attack is fitted with the true memberships of the model that it attacks. "
        "We know that protocol only at second hand, from a description of the authors' released code. The paper does not state the protocol, and we have not run that code. "
        "When the attacked model is [left out of the fit](../notebooks/ground_truth.ipynb#which-attack), "
        f"RMIA is ahead of LiRA in {among(sum(f.outcome == FAILS for f in leads), len(leads))}."
    )


def on_the_truth():
    first = "This verdict follows the paper's protocol, with 200 shadow models in a full-size run."
    larger = [run for run in runs.values() if deepest(run) != "lira"]
    if not larger:
        return first
    again = judge(CLAIM_5_WITH_MORE_SHADOWS, runs)
    changes = "; ".join(
        f"from {correlations(run)['newton'].mean():.2f} to {correlations(run, deepest(run))['newton'].mean():.2f} on {listed([labelled(run)])}"
        for run in larger
    )
    before = {case.setting for case in verdicts["5"].by_outcome[FAILS]}
    added = [case.setting for case in again.by_outcome[FAILS] if case.setting not in before]
    newly = f" It then also fails on {listed(added)}." if added else ""
    counts = " or ".join(sorted({f"{shadow_count(run, deepest(run)):,}" for run in larger}))
    return (
        f"{first} **Caveat:** noise in the ground truth lowers a correlation. With {counts} shadow models, the Newton score's ρ goes {changes}. "
        f"With those ground truths the claim {in_a_sentence(again)}. {again.tally}{newly}"
    )


def on_the_spread():
    run = runs["energy-mlp"]
    spreads = recalls(run, deepest(run), 1, 1)[SHOWN_SCORES].std()
    return (
        f"The top 1% of a target model's members is only {counted(max(1, round(run.manifest['pool'] / 200)), 'record')} here. The standard deviation of the recall is "
        f"{spreads.min():.2f} to {spreads.max():.2f}, depending on the score."
    )


def on_the_saving():
    table = costs(timed)
    plain, least = table["plain_ratio"], table["batched_ratio"].min()
    return (
        f"Without allowing for error, the measured ratio of the two times is at least 1,000 in {among((plain >= 1e3).sum(), len(plain))}, and above 10,000 in {(plain > 1e4).sum() or 'none'}. "
        "The ridge regression is solved in closed form, so its shadow models cost almost nothing. "
        f"**Caveat:** all times are from one machine ({timed.manifest['hardware']}), and the paper's are from a GPU. We assume that ±{TIMING_ERROR} in log₁₀ of the ratio is one standard error, "
        "and that assumption decides which settings are too close to call. If the shadow models are "
        f"[trained in batches](../notebooks/cost.ipynb#how-much-cheaper), the ratio falls as low as {rounded(least)}."
    )


def in_a_sentence(verdict):
    return verdict.grade if verdict.grade in (HOLDS, MOSTLY, FAILS) else f"is {verdict.grade}"


def against_it(verdict):
    against = [case.named() for case in verdict.by_outcome[FAILS]]
    if not against or len(verdict.cases) == 1:
        return ""
    all_count = all(case.is_full_size for case in verdict.by_outcome[FAILS])
    reduced = "" if all_count else " By our rules, a reduced run does not count against a claim."
    return f"It does not hold on {listed(against)}.{reduced}"


def cells_of(part, verdict):
    for case in verdict.cases:
        for f in case.findings:
            digits = 4 if 0 < f.error < 0.001 else 3 if 0 < f.error < 0.005 else 2
            text = f"{f.value:z.{digits}f} ± {f.error:.{digits}f} ({MARKS[f.outcome]})"
            yield case.setting, f"{f.what} {part.heading}".strip(), text


REMARKS = {
    "1": on_the_factor,
    "2a": on_energy,
    "2b": on_the_probe,
    "2c": on_the_gradient,
    "4": on_the_protocol,
    "5": on_the_truth,
    "6": on_the_spread,
    "8": on_the_saving,
}
MARKS = {HOLDS: "yes", CLOSE: "close", FAILS: "no"}
NOTES = {
    "2": " The BERT probe's comparison with the loss follows rule (b), so a gain there is marked *no*.",
    "3": " Columns (a) and (b) are the recall against LiRA minus the recall against RMIA and against Shokri's attack. Columns (c) are the score's recall minus the loss's recall, with RMIA as the ground truth.",
    "5": " The cells are Spearman's ρ. The first two columns decide the verdict, and any others use the ground truths with more shadow models.",
}
for number, keys in groupby(CLAIMS, lambda key: key[0]):
    say(f"## Claim {number}")
    cells = {}
    for key in keys:
        part, verdict = CLAIMS[key], verdicts[key]
        letter = "" if key == number else f"({key[1:]}) "
        say(
            f"{letter}*{part.statement}*\n\n"
            f"> **Our rule.** A setting supports the claim if {part.rule}\n\n"
            f"**Verdict: {verdict.grade}.** {verdict.reason}"
        )
        if key in REMARKS and verdict.cases:
            say(REMARKS[key]())
        for setting, column, text in cells_of(part, verdict):
            cells.setdefault(setting, {})[column] = text
    if number == "5":
        larger = {name: run for name, run in runs.items() if deepest(run) != "lira"}
        part = CLAIM_5_WITH_MORE_SHADOWS._replace(heading="with more shadow models")
        for setting, column, text in cells_of(part, judge(part, larger)):
            cells[setting][column] = text
    if cells:
        show_table(
            pd.DataFrame.from_dict(cells, "index").reindex(list(cells)).rename_axis("Setting"),
            f"claim-{number}",
            f"The measurements for claim {number}, ± one standard error. The word in brackets says whether a measurement meets our rule.{NOTES.get(number, '')}",
        )

# %% tags=["elsewhere"]
QUALIFIED = ("2b", "2c", "4", "5", "8")  # verdicts that would mislead without their caveat
for name, standing in {"hold": HOLDS, "mostly-hold": MOSTLY, "fail": FAILS, "open": CLOSE}.items():
    lines = []
    for key, verdict in verdicts.items():
        if verdict.standing == standing:
            start = f"- *{CLAIMS[key].statement}* Claim {key} {in_a_sentence(verdict)}."
            sentences = [start, verdict.tally, against_it(verdict)]
            if key in QUALIFIED and verdict.cases:
                sentences.append(REMARKS[key]())
            lines.append(" ".join(filter(None, sentences)))
    say("\n".join(lines) or "None of the paper's claims has this verdict.", f"claims-that-{name}")
