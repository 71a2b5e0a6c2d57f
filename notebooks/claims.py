# %% [markdown]
# # The paper's claims, one by one
#
# We judge each claim as the paper words it, and split those that say several things. **The rules are ours,
# and we wrote them knowing the results.** So every number stands here too, for you to apply others.
# A verdict is about our runs, with our recipes and [scales](settings.ipynb).

# %% tags=["parameters"]
results: str | None = None  # a folder of your own runs, taken in place of the recorded ones

# %%
from itertools import groupby

import pandas as pd

from mia._wording import rounded
from mia.benchmark.comparison import SHOWN_SCORES
from mia.benchmark.headline import recalls
from mia.benchmark.runs import paper_runs
from mia_book.analysis.claims import CLAIMS, judge, lead_of_lira
from mia_book.analysis.summaries import contrast, correlations, costs, deepest
from mia_book.analysis.verdicts import CLOSE, FAILS, HOLDS, MOSTLY
from mia_book.drawing.display import say, show_table

runs = paper_runs(results)
verdicts = {key: judge(part, runs) for key, part in CLAIMS.items()}
rows = [
    (f"{key}. {CLAIMS[key].statement}", v.grade, *(len(v.by_outcome[o]) for o in (CLOSE, FAILS)))
    for key, v in verdicts.items()
]
show_table(
    pd.DataFrame(rows, columns=["Claim", "Verdict", "Too close", "Against"]),
    "verdicts",
    "The verdicts. The last two columns count the other settings, so a claim with none against it has not been contradicted.",
)

# %% [markdown]
# ## How we judge
#
# - **The measure** is the recall of LiRA's top 1% within a score's top 5%, unless a rule names another. The truth is
#   [the deepest one recorded](ground_truth.ipynb).
# - **A standard error** [includes the noise of the ground truth](ground_truth.ipynb#what-an-error-includes): it adds the variance
#   between records to that between targets. A mean over records has only the first. A difference of two recorded
#   results takes them as independent, which errs wide. Times have no such error, and are taken as good to a factor of two.
# - **A setting** holds (*yes*) if both scores are two standard errors on the claim's side, and is against it (*no*) if either is that
#   far on the other, or ties exactly. Otherwise it is too *close* to call. We do not correct for the number of comparisons.
# - **A reduced run** is counted, but only a run at full size can overturn a claim.


# %%
def factors(within):
    table = pd.DataFrame(recalls(run, deepest(run), 1, within).mean() for run in runs.values())
    return table[["influence", "newton"]].min(axis=1) / (within / 100)


def on_the_factor():
    wide, narrow = factors(5), factors(1)
    return (
        f"The paper adds that the factor over chance is often 10 to 100. For the weaker score ours is {wide.min():.0f} to "
        f"{wide.max():.0f}, where this measure allows 20 at most. Within the top 1%, which allows 100, it is "
        f"{narrow.min():.0f} to {narrow.max():.0f}, and at least 10 in {(narrow >= 10).sum()} of {len(narrow)} settings."
    )


def on_the_probe():
    run = runs["sst2-bert-probe"]
    gain, error = contrast(run, deepest(run), "influence", "loss")
    return (
        f"On the BERT probe influence less the loss is {gain:+.2f} ± {error:.2f}"
        + (", **the reverse of the paper's finding**" if gain > 2 * error else "")
        + ". Rule (b) judges that row, so a gain is marked *no*. Our optimiser there is our own choice. On Energy, [influence is the loss](recall.ipynb#on-energy-influence-is-the-loss). "
        "Our gradient norm is taken in the last layer's weights, and the release's in the input."
    )


def on_the_protocol():
    leads = [f for n in runs for f in lead_of_lira(n, runs, "left out") if f.what == "RMIA"]
    return (
        "**This depends on the protocol.** In-sample, every attack sees the answers. With the attacked model "
        f"[left out](../notebooks/ground_truth.ipynb#which-attack), RMIA is ahead of LiRA in {sum(f.outcome == FAILS for f in leads)} of {len(leads)} settings."
    )


def on_the_truth():
    run = runs["sst2-bert-probe"]
    usual, deep = (correlations(run, a)["newton"].mean() for a in ("lira", deepest(run)))
    return (
        f"A low ρ can be the truth's noise. On the BERT probe Newton's is {usual:.2f} against {run.manifest['shadows']} "
        f"shadows, as the paper measures it, and {deep:.2f} against the deepest truth."
    )


def on_the_spread():
    run = runs["energy-mlp"]
    spreads = recalls(run, deepest(run), 1, 1)[SHOWN_SCORES].std()
    return (
        f"That top is {max(1, round(run.manifest['pool'] / 200))} records, and the standard deviations are "
        f"{spreads.min():.2f} to {spreads.max():.2f}."
    )


def on_the_saving():
    table = pd.DataFrame(map(costs, runs.values()))
    plain, least = table["plain_ratio"], table["batched_ratio"].min()
    return (
        f"The saving lies within that range in {plain.between(1e3, 1e4).sum()} settings, and above it in {(plain > 1e4).sum()}, which we count in favour. "
        "Our ridge regression is solved in closed form, so its shadows cost almost nothing. Against "
        f"[batched training](../notebooks/cost.ipynb#how-much-cheaper), the saving falls as low as a factor of {rounded(least)}."
    )


REMARKS = {
    "1": on_the_factor,
    "2": on_the_probe,
    "4": on_the_protocol,
    "5": on_the_truth,
    "6": on_the_spread,
    "8": on_the_saving,
}
MARKS = {HOLDS: "yes", CLOSE: "close", FAILS: "no"}
for number, keys in groupby(CLAIMS, lambda key: key[0]):
    say(f"## Claim {number}")
    cells = {}
    for key in keys:
        part, verdict = CLAIMS[key], verdicts[key]
        letter = "" if key == number else f"({key[1:]}) "
        say(
            f"{letter}*{part.statement}* **Verdict: {verdict.grade}.** {verdict.reason}\n\n"
            f"> **Our rule.** A setting counts for it if {part.rule}"
        )
        for case in verdict.cases:
            for f in case.findings:
                digits = 4 if 0 < f.error < 0.001 else 3 if 0 < f.error < 0.005 else 2
                cells.setdefault(case.setting, {})[f"{f.what} {part.heading}".strip()] = (
                    f"{f.value:z.{digits}f} ± {f.error:.{digits}f} ({MARKS[f.outcome]})"
                )
    if cells:
        if number in REMARKS:
            say(REMARKS[number]())
        show_table(
            pd.DataFrame(cells).T.rename_axis("Setting"),
            f"claim-{number}",
            f"The quantities in the rule for claim {number}, ± one standard error. Each is marked by whether it meets its rule, so look for those not marked *yes*.",
        )

# %% tags=["elsewhere"]
QUALIFIED = ("4", "5", "8")  # verdicts that would mislead without their remark
for name, standing in {"hold": HOLDS, "mostly-hold": MOSTLY, "fail": FAILS, "open": CLOSE}.items():
    lines = []
    for key, verdict in verdicts.items():
        if verdict.standing == standing:
            against = [case.named() for case in verdict.by_outcome[FAILS] if case.is_full_size]
            grade = f"is {CLOSE}" if verdict.grade == CLOSE else verdict.grade
            line = f"- *{CLAIMS[key].statement}* Claim {key} {grade}."
            if against and len(verdict.cases) > 1:
                line += f" Against it at full size: {'; '.join(against)}."
            if verdict.grade != standing == CLOSE:
                line += " The rest are too close to call."
            if key in QUALIFIED and verdict.cases:
                line += f" {REMARKS[key]()}"
            lines.append(line)
    say("\n".join(lines) or "None of the paper's claims stands here.", f"claims-that-{name}")
