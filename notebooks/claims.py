# %% [markdown]
# # The paper's claims, one by one
#
# Each claim gets a rule, and the verdict is computed from the recorded runs. A finding **holds** if
# its interval of two standard errors lies wholly on the claim's side, and **does not hold** if it
# lies wholly on the other. A claim holds only if all its findings do, and fails if any does.
# A run at a custom scale cannot count against the paper: such a finding stays open.
#
# That is a strict reading, and the intervals are not widened for the number of findings. One setting
# is enough to fail a claim about all, so read the counts too. A verdict is about our runs, with our
# recipes, protocol and [scales](settings.ipynb), and may differ at the paper's.
#
# Recall is of the attack's top 1% within a score's top 5%. The standard error of a gain in recall
# adds the variation between records to that between targets, since all targets share one ground truth.

# %% tags=["parameters"]
results: str | None = None  # a folder of your own runs, taken in place of the recorded ones

# %%
import pandas as pd

from mia.benchmark.runs import paper_runs
from mia.benchmark.settings import paper_settings
from mia_book.claims import CLAIMS, FAILS, HOLDS, UNSURE, judge
from mia_book.display import say, show_table

runs = paper_runs(results)
judged = [judge(claim, runs, paper_settings()) for claim in CLAIMS]
rows = [
    (
        f"{number}. {claim.statement}",
        verdict,
        *(sum(f.verdict == kind for f in findings) for kind in (HOLDS, UNSURE, FAILS)),
    )
    for number, (claim, (verdict, findings)) in enumerate(zip(CLAIMS, judged, strict=True), 1)
]
show_table(
    pd.DataFrame(rows, columns=["Claim", "Verdict", "For", "Open", "Against"]),
    "verdicts",
    "The verdicts, and how many findings fall each way.",
)

MARKS = {HOLDS: "yes", UNSURE: "open", FAILS: "no"}
scales = {run.title: run.short_scale for run in runs.values()}
for number, (claim, (verdict, findings)) in enumerate(zip(CLAIMS, judged, strict=True), 1):
    say(f"## Claim {number}\n\n*{claim.statement}* Verdict: **{verdict}**.")
    cells = {}
    for finding in findings:
        digits = 4 if finding.error < 0.005 else 2
        row = cells.setdefault(finding.setting, {"Scale": scales[finding.setting]})
        row[finding.what] = (
            f"{finding.value:.{digits}f} ± {finding.error:.{digits}f} ({MARKS[finding.verdict]})"
        )
    if cells:
        show_table(
            pd.DataFrame(cells).T.rename_axis("Setting"),
            f"claim-{number}",
            f"{claim.rule} Values are ± one standard error.",
        )
