"""The theory chapters at another seed. Each of their checks must also catch a wrong formula."""

import matplotlib
import numpy as np
import pytest
import sympy

from mia_book import notebooks
from mia_book.checks import Checks
from mia_book.refit_accuracy import measure_accuracy
from mia_book.refit_cost import time_growth


def run(name, **values):
    matplotlib.use("agg")
    scope = {}
    for cell in notebooks.read(notebooks.locate(name)).cells:
        if cell.cell_type == "code":
            exec(cell.source, scope)
            if "parameters" in cell.metadata.get("tags", ()):
                scope.update(values)
            scope["show_figure"] = lambda figure, *_: matplotlib.pyplot.close(figure)
    return scope["checks"]


@pytest.mark.parametrize("name", ["residuals", "gap", "tradeoff", "scores", "assumptions"])
def test_every_check_passes_and_would_fail_on_a_wrong_formula(name):
    checks = run(name, seed=1)
    assert {check.kind for check in checks} == {"symbolic", "numeric"}
    assert [check for check in checks if check.catches is None] == []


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
