"""The theory chapters at another seed. Each of their checks must also catch a wrong formula."""

import json
import re
from dataclasses import replace

import matplotlib
import numpy as np
import pandas as pd
import pytest
import sympy
from mia.auditing.exposure.constants import TUNING
from mia_book.studies.refit_accuracy import measure_accuracy
from mia_book.track_record import track_record
from sklearn.tree import DecisionTreeClassifier

from mia.auditing.results.provenance import TRACK_RECORD
from mia.benchmark import load_run
from mia_book.analysis.checks import Checks
from mia_book.drawing.results import bands
from mia_book.site import notebooks, parameters
from mia_book.studies import network_accuracy, network_tuning
from mia_book.studies.audit_cost import time_growth
from mia_book.studies.gate_accuracy import case_rows, recipe_rows
from mia_book.studies.gate_cases import Case
from mia_book.studies.language_accuracy import target_rows
from mia_book.studies.language_cases import Recipe
from mia_book.studies.network_cases import recorded


def run(name, **values):
    matplotlib.use("agg")
    scope = {}
    for cell in notebooks.read(notebooks.locate(name)).cells:
        if cell.cell_type == "code" and "solution" not in cell.metadata.get("tags", ()):
            exec(cell.source, scope)
            if "parameters" in cell.metadata.get("tags", ()):
                scope.update(values)
            scope["show_figure"] = lambda figure, *_: matplotlib.pyplot.close(figure)
    return scope


@pytest.mark.parametrize("name", ["residuals", "gap", "tradeoff", "scores", "assumptions"])
def test_every_check_passes_and_would_fail_on_a_wrong_formula(name):
    checks = run(name, seed=1)["checks"]
    assert {check.kind for check in checks} == {"symbolic", "numeric"}
    assert [check for check in checks if check.catches is None] == []


@pytest.mark.parametrize(
    "name", ["membership", "residuals", "gap", "tradeoff", "scores", "assumptions"]
)
def test_a_chapter_runs_as_its_exercises_ask(name):
    path = notebooks.locate(name)
    asked = re.findall(rf"`mia run {name} -p (\w+) (\S+)`", path.read_text())
    assert len(asked) >= 2
    for key, text in asked:
        run(name, **parameters.check(name, notebooks.read(path), {key: text}))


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


def test_the_refits_benchmark_resumes_from_its_store_and_measures_cost(tmp_path):
    first, again = (measure_accuracy(tmp_path, [("neighbours", "survey")], 200, 16) for _ in "12")
    assert len(list(tmp_path.rglob("*.npz"))) == 2 and first["recall"].equals(again["recall"])
    assert set(first["recall"]["shadows"]) == {0, 8, 16} and set(first["bands"]["refits"]) == {8}
    assert time_growth((200, 2000))["megabytes"].is_monotonic_increasing


def test_the_gate_benchmark_finds_a_leak_and_resumes_from_its_store(tmp_path):
    case = Case("Tree", "grown out", DecisionTreeClassifier(), "gaussian", 200)
    first, again = (
        pd.DataFrame(row for table, row in case_rows(case, tmp_path, 32) if table == "runs")
        for _ in "12"
    )
    assert first.equals(again) and len(list(tmp_path.glob("gate/*.npz"))) == 1
    assert set(first.query("evidence == 'default'")["outcome"]) == {"fail"}
    assert first["worst"].min() > 0.9 and not any(row["alarm"] for _, row in recipe_rows(case))


@pytest.mark.hub
@pytest.mark.data
@pytest.mark.filterwarnings("ignore:.*Train more shadow models")
def test_two_refits_of_a_real_language_model_agree_with_lira(tmp_path):
    rows = list(target_rows(Recipe("all weights", 1e-4, 1, "SST-2", 100), 1, tmp_path, 12))
    gates = {row["evidence"]: row for table, row in rows if table == "gates"}
    assert gates["two refits"]["mean"] == pytest.approx(gates["two refits"]["truth"], abs=0.12)
    assert gates["two refits"]["outcome"] == "fail"
    assert 0.6 < gates["one model"]["mean"] < gates["two refits"]["mean"]


def test_a_report_quotes_the_errors_of_the_recorded_runs():
    assert json.loads(TRACK_RECORD.read_text()) == track_record()


def test_the_networks_benchmark_agrees_with_a_settings_own_run(tmp_path, monkeypatch):
    monkeypatch.setattr(network_accuracy, "_REFITS", (0, 2))
    tables, audits = network_accuracy.measure_case(case := recorded("digits", tmp_path), 1)
    own = bands(load_run("digits"), target=0)
    np.testing.assert_allclose(
        [row["predicted"] for row in tables["bands"]], own["predicted"], atol=0.05
    )
    assert [row["refits"] for row in tables["refits"]] == [0, 2]
    # With the audit's own rates as the truth, the fit must come back to them from its start.
    ((clues, _),) = audits
    rates = clues.law().success(0.01)["attack_accuracy"]
    table = network_tuning.fit([(case, [(clues, pd.DataFrame({"asr": rates}))])])
    fitted = replace(TUNING, **table.set_index("constant")["fitted"].dropna())
    errors = [
        np.abs(clues.law(tuning).success(0.01)["attack_accuracy"] - rates).max()
        for tuning in (fitted, replace(TUNING, **network_tuning._START))
    ]
    assert errors[0] < errors[1] / 3
