"""The theory chapters at another seed. Each of their checks must also catch a wrong formula."""

import re

import numpy as np
import pandas as pd
import pytest
import sympy
from chapters import run
from sklearn.tree import DecisionTreeClassifier

from mia_book.analysis.checks import Checks
from mia_book.site import notebooks, parameters
from mia_book.studies.audit_cost import time_growth
from mia_book.studies.gate_accuracy import case_rows
from mia_book.studies.gate_cases import Case
from mia_book.studies.language_accuracy import attack_rows
from mia_book.studies.language_cases import Recipe

THEORY = [
    "membership",
    "residuals",
    "gap",
    "tradeoff",
    "scores",
    "assumptions",
    "halves",
    "shadows",
]


@pytest.mark.parametrize("name", THEORY[1:])
def test_every_check_passes_and_would_fail_on_a_wrong_formula(name):
    checks = run(name, seed=1)["checks"]
    assert {check.kind for check in checks} == {"symbolic", "numeric"}
    assert [check for check in checks if check.catches is None] == []


@pytest.mark.parametrize("name", THEORY)
def test_a_chapter_runs_as_its_exercises_ask(name):
    path = notebooks.locate(name)
    asked = re.findall(rf"`mia run {name} -p (\w+) (\S+)`", path.read_text())
    assert len(asked) >= 2
    for key, text in asked:
        run(name, **parameters.check(name, notebooks.read(path), {key: text}))


@pytest.mark.parametrize(
    "path", sorted(notebooks.locate("gap").parent.glob("*.py")), ids=lambda p: p.stem
)
def test_a_notebook_explains_its_parameters_and_needs_no_book(path):
    notebook = notebooks.read(path)
    assert all(each.meaning for each in parameters.declared(notebook).values())
    prose = [c.source for c in notebooks.for_jupyter(notebook).cells if c.cell_type == "markdown"]
    markup = r"\{\w+(?::\w)?\}`|\]\((?!https://)\S*\.(?:md|ipynb)|\]\(#"
    assert not re.findall(markup, " ".join(prose))


@pytest.mark.parametrize("values", [{"n": 12, "p": 10}, {"noise": 0}])
def test_impossible_parameters_are_refused(values):
    with pytest.raises(ValueError, match="impossible|must be above 0"):
        run("residuals", **values)


def test_a_failed_check_raises_and_names_the_result():
    h = sympy.Symbol("h")
    with pytest.raises(AssertionError, match="Lemma: the symbolic check of leverage"):
        Checks().derived("Lemma", "leverage", h / (1 + h), h / (1 - h))
    with pytest.raises(AssertionError, match="numeric"):
        Checks().close("Lemma", "leverage", [np.nan], [1.0])


def test_the_growth_of_an_audits_memory_is_measured():
    assert time_growth((200, 2000))["megabytes"].is_monotonic_increasing


def test_the_study_of_audits_finds_a_leak_and_resumes_from_its_store(tmp_path):
    case = Case("Tree", "grown out", DecisionTreeClassifier(), "gaussian", 200, 32)
    first, again = (
        pd.DataFrame(row for table, row in case_rows(case, tmp_path) if table == "runs")
        for _ in "12"
    )
    assert first.equals(again) and len(list(tmp_path.glob("gate/*.npz"))) == 1
    assert set(first.query("kind == 'default'")["outcome"]) == {"fail"}
    assert first["worst"].min() > 0.9 and not first["alarm"].any()


@pytest.mark.hub
@pytest.mark.data
def test_the_base_model_helps_an_attack_on_a_real_language_model():
    rows = attack_rows(Recipe("all weights", 1e-4, 1, "SST-2", 100), 0)
    auc = {row["attack"]: row["auc"] for row in rows}
    assert auc["the gain over the base model"] > auc["a low loss"] > 0.6
