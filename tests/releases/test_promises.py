"""What was written against a release still runs, and what it stored still opens whole."""

import json
import re
import runpy
import shutil
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import mia
from mia.benchmark import load_run
from mia.benchmark.runs import differences
from mia.training.trainer import RecipeTrainer

RELEASE = Path(__file__).with_name("0.1.0")
PROGRAM = runpy.run_path(RELEASE / "program.py")
ANSWERS = json.loads((RELEASE / "answers.json").read_text())

# The answers that were wrong, each of which now has a test against an independent one.
CORRECTED = re.compile(
    r".*/reason"  # it did not follow the leverage, nor the prediction
    r"|(scoring/4|auditing/2)/(attack_accuracy|true_positive_rate|top)"  # an output's unit mattered
    r"|auditing/4/(?!id|label|prediction|entropy|group|ridge|method)\w+"  # smoothed class weights
    r"|auditing/3/(attack_accuracy|true_positive_rate|top)"  # one gain for all was too blunt
)

# The program's ensembles are tiny, so that the stored ones are.
pytestmark = pytest.mark.filterwarnings("ignore:.*Train more shadow models", "ignore:A ranking is")


def assert_holds(found, released, path=""):
    """`found` has all that `released` has, and may have more keys."""
    if CORRECTED.fullmatch(path):
        assert len(found) == len(released) if isinstance(released, list) else found is not None
    elif isinstance(released, dict):
        for key, value in released.items():
            assert_holds(found[key], value, f"{path}/{key}")
    elif isinstance(released, list):
        for i, pair in enumerate(zip(found, released, strict=True)):
            assert_holds(*pair, f"{path}/{i}")
    elif isinstance(released, float):
        assert found == pytest.approx(released, rel=1e-4, abs=1e-9, nan_ok=True), path
    else:
        assert found == released, path


@pytest.mark.parametrize("part", PROGRAM["PARTS"], ids=lambda part: part.__name__)
def test_the_releases_program_gives_the_releases_answers(part, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert_holds(json.loads(PROGRAM["as_json"](part())), ANSWERS[part.__name__], part.__name__)


@pytest.mark.parametrize("name", ["audit.json", "audit.parquet"])
def test_a_saved_audit_opens_whole(name, tmp_path):
    saved, audit = json.loads((RELEASE / "audit.json").read_text()), mia.Audit.load(RELEASE / name)
    assert audit.table.reset_index().to_dict("records") == saved["records"]
    assert audit.info.items() >= saved["info"].items()
    assert audit.info["caveats"] == []
    audit.save(tmp_path / "report.html")
    assert audit.top(1).index[0] in (tmp_path / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("folder", sorted(RELEASE.glob("results/*/*")), ids=lambda f: f.parent.name)
def test_a_run_folder_opens_whole(folder):
    run = load_run(folder.parent.name, results=RELEASE / "results")
    assert run.manifest.items() >= json.loads((folder / "manifest.json").read_text()).items()
    for path in set(folder.iterdir()) - {folder / "manifest.json"}:
        read = pd.read_csv if path.suffix == ".csv" else pd.read_parquet
        pd.testing.assert_frame_equal(run.tables[path.stem], read(path))


def test_a_run_can_be_rescored(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(RELEASE / "results", "runs")
    PROGRAM["TABLE"].to_csv("table.csv", index=False)
    Path("mine.toml").write_text(PROGRAM["SETTING"])
    with warnings.catch_warnings(action="default"):
        assert "lacks those two" in PROGRAM["command"]("benchmark mine.toml --rescore")
    new, old = (load_run("mine", results=folder) for folder in ("runs", RELEASE / "results"))
    assert new.manifest["commit"] == old.manifest["commit"] and not differences(new, old, 1e-4)
    assert new.tables["influence"].equals(old.tables["influence"])


def test_a_model_store_is_reused_and_gives_the_releases_results(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(RELEASE / "store", "store")
    monkeypatch.delattr(RecipeTrainer, "train")
    for run in PROGRAM["stored_runs"]("store", "out"):
        released = load_run(run.manifest["setting"], results=RELEASE / "results")
        for name in {"asr", "scores", "influence", "reliability"} & released.tables.keys():
            found, then = run.tables[name], released.tables[name]
            if name == "reliability":  # a network's level was corrected, and a variant added
                is_linear = run.manifest["recipe"].get("model") == "ridge"
                kept = set(then["variant"]) if is_linear else {"last_layer"}
                found, then = (
                    t[t["variant"].isin(kept)].drop(columns="gain") for t in (found, then)
                )
            numbers = then.select_dtypes("number")
            # How a solver reached its values is not a result.
            numbers = numbers.drop(columns=["iterations", "residuals"], errors="ignore")
            np.testing.assert_allclose(found[numbers.columns], numbers, 1e-3, 1e-6)
