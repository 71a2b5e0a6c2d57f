"""Verdicts on made-up findings, and the recorded runs' findings against their own recall tables."""

import copy

import pytest

from mia.benchmark.headline import recalls
from mia.benchmark.runs import paper_runs
from mia_book.analysis.claims import CLAIMS, judge
from mia_book.analysis.verdicts import CLOSE, FAILS, HOLDS, MOSTLY, Case, Finding, Verdict

RUNS = paper_runs()


def verdict(full, reduced=()):
    cases = [(value, True) for value in full] + [(value, False) for value in reduced]
    return Verdict([Case(f"s{v}", [Finding("Newton", v, 1)], is_full) for v, is_full in cases])


@pytest.mark.parametrize(
    ("full", "reduced", "standing", "grade", "named"),
    [
        ((3, 4), (), HOLDS, "holds in 2 of 2 settings", "None is against"),
        ((3, 4, 1), (), HOLDS, "holds in 2 of 3 settings", "too close to call on s1"),
        ((3, 1, 0), (), CLOSE, "holds in 1 of 3 settings", "It holds on s3"),
        ((3, 4, -3), (), MOSTLY, "holds in 2 of 3 settings", "does not hold on s-3"),
        ((3, -4, -3), (), FAILS, "holds in 1 of 3 settings", "does not hold on s-4; s-3"),
        ((-3,), (), FAILS, FAILS, "rests on s-3 alone: Newton -3.00"),
        ((3,), (-3, -4), HOLDS, "holds in 1 of 3 settings", "reduced run does not decide: s-3"),
        ((), (-3,), CLOSE, CLOSE, "reduced run does not decide"),
    ],
)
def test_a_verdict_is_graded_and_names_what_decided(full, reduced, standing, grade, named):
    found = verdict(full, reduced)
    assert (found.standing, found.grade) == (standing, grade) and named in found.reason


def test_the_weaker_score_decides_and_a_tie_is_no_win():
    case = Case("Here", [Finding("Influence", 0, 0), Finding("Newton", 9, 1)])
    assert case.outcome == FAILS and "Influence" in case.named() and "Newton" not in case.named()


def test_every_part_is_measured_and_a_missing_run_is_named():
    assert {key[0] for key in CLAIMS} == set("12345678")
    assert all(judge(part, RUNS).cases for part in CLAIMS.values())
    found = judge(CLAIMS["1"], {name: RUNS[name] for name in list(RUNS)[1:]})
    assert len(found.cases) == 7 and "not measured on california-ridge" in found.reason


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
