"""Verdicts on made-up findings, and the recorded runs' findings against their own recall tables."""

import copy

import pytest

from mia.benchmark import load_run
from mia.benchmark.headline import recalls
from mia_book.analysis.claims import CLAIM_5_WITH_MORE_SHADOWS, CLAIMS, judge
from mia_book.analysis.summaries import correlations, true_positive_rate
from mia_book.analysis.verdicts import CLOSE, FAILS, HOLDS, MOSTLY, Case, Finding, Verdict
from mia_book.recorded import paper_runs

RUNS = paper_runs()


def verdict(full, reduced=()):
    cases = [(value, True) for value in full] + [(value, False) for value in reduced]
    return Verdict([Case(f"s{v}", [Finding("Newton", v, 1)], is_full) for v, is_full in cases])


@pytest.mark.parametrize(
    ("full", "reduced", "standing", "counted", "named"),
    [
        ((3, 4), (), HOLDS, "in both settings", ""),
        ((3, 4, 5), (), HOLDS, "in all 3 settings", ""),
        ((3, 4, 1), (), HOLDS, "in 2 of 3 settings", "too close to call on *s1*"),
        ((3, 1, 0), (), CLOSE, "in 1 of 3 settings", "It holds on *s3*"),
        ((1, 0), (), CLOSE, "in neither of the 2 settings", "call on *s1* and *s0*"),
        ((3, 4, -3), (), MOSTLY, "in 2 of 3 settings", "does not hold on *s-3*"),
        ((3, -4, -3), (), FAILS, "in 1 of 3 settings", "does not hold on *s-4* and *s-3*"),
        ((-3,), (), FAILS, "", "rests on one setting, *s-3*"),
        ((3,), (-3, -4), HOLDS, "in 1 of 3 settings", "*s-4*, but a reduced run cannot overturn"),
        ((), (-3,), CLOSE, "", "*s-3*, but a reduced run cannot overturn"),
    ],
)
def test_a_verdict_is_in_words_and_names_what_decided(full, reduced, standing, counted, named):
    found = verdict(full, reduced)
    assert found.standing == found.grade == standing
    assert counted in found.reason and named in found.reason


def test_a_claim_with_no_measurement_says_so():
    assert Verdict([Case("Here", [])]).grade == "not measured"


def test_the_weaker_score_decides_and_a_tie_is_no_win():
    case = Case("Here", [Finding("Influence", 0, 0), Finding("Newton", 9, 1)])
    assert case.outcome == FAILS and "Influence" in case.named() and "Newton" not in case.named()


def test_every_part_is_measured_and_a_missing_run_is_named():
    assert {key[0] for key in CLAIMS} == set("12345678")
    assert all(judge(part, RUNS | {"cost": load_run("cost")}).cases for part in CLAIMS.values())
    found = judge(CLAIMS["1"], {name: RUNS[name] for name in list(RUNS)[1:]})
    assert len(found.cases) == 7 and "not measured on *california-ridge*" in found.reason


@pytest.mark.parametrize(
    ("key", "plus", "minus"),
    [
        ("2b", ("lira-deep", "influence"), ("lira-deep", "loss")),
        ("2c", ("lira-deep", "influence"), ("lira-deep", "gradient_norm")),
        ("3a", ("lira", "influence"), ("rmia", "influence")),
        ("3c", ("rmia", "influence"), ("rmia", "loss")),
    ],
)
def test_a_finding_is_the_difference_of_the_right_recalls(key, plus, minus):
    first, second = (recalls(RUNS["sst2-bert-probe"], a)[s].mean() for a, s in (plus, minus))
    finding = CLAIMS[key].findings("sst2-bert-probe", RUNS)[0]
    assert finding.value == pytest.approx(first - second, abs=1e-4)


def test_a_verdict_follows_the_run_and_a_custom_one_does_not_overturn():
    runs = {**RUNS, "energy-mlp": (run := copy.deepcopy(RUNS["energy-mlp"]))}
    run.tables["contrasts"]["gain"] *= -1
    assert judge(CLAIMS["1"], runs).standing == MOSTLY
    run.manifest["overrides"] = {"pool": 8}
    assert judge(CLAIMS["1"], runs).standing == HOLDS


def test_claim_5_is_judged_with_the_papers_number_of_shadow_models_first():
    for part, attack in ((CLAIMS["5"], "lira"), (CLAIM_5_WITH_MORE_SHADOWS, "lira-deep")):
        expected = correlations(RUNS["sst2-bert-probe"], attack)["influence"].mean()
        assert part.findings("sst2-bert-probe", RUNS)[0].value == pytest.approx(expected)


@pytest.mark.parametrize("fpr", [0.01, 0.001])
def test_a_true_positive_rate_is_a_recorded_point_of_the_roc_curve(fpr):
    roc = (run := RUNS["energy-mlp"]).tables["roc"].set_index("fpr")
    assert true_positive_rate(run, "rmia", fpr) == pytest.approx(roc["rmia"][fpr])
