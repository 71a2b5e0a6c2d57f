"""What was written against a release still runs, and what it stored still opens whole."""

import json
import re
import runpy
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import mia
from mia.benchmark import load_run
from mia.benchmark.runs import differences
from mia.training.store import read_arrays

HERE = Path(__file__).parent
PROGRAMS = {path.parent.name: runpy.run_path(path) for path in sorted(HERE.glob("*/program.py"))}
PARTS = [(release, part) for release, program in PROGRAMS.items() for part in program["PARTS"]]

# Answers of 0.1.0 that were wrong, as 0.2.0 gives them. Each has a test against an independent one.
# - reason: it did not follow the leverage, nor the prediction.
# - scoring/4 and auditing/2: an output's unit mattered.
# - auditing/4: class weights were not smoothed with the labels.
CORRECTED = json.loads((HERE / "0.1.0/corrected.json").read_text())
# These audits are now ranked, or measured by another estimator. All but their estimates is kept.
ESTIMATED = re.compile(
    r"(0.1.0/auditing/[345]|0.1.0/auditing_files/0|0.2.0/auditing/[235-9]"
    r"|0.2.0/auditing_files/[045]|0.3.0/auditing(_files)?/[012])"
    r"/.*(accuracy|_rate|_low|_high|separation|highest_record|top|predicted|measured|error|band)$"
    r"|0.2.0/auditing/[478]/(estimator|refits)|0.[23].0/auditing_files/[126]/estimator"
    r"|0.2.0/auditing_files/[26]/(predicted|measured|refits)|0.1.0/auditing_files/[235]/top"
)
# The order and the counts of a linear model now go by the stronger of two attackers, and a tree's
# leaf reveals a record. The changelog has both breaks. The attack accuracies are still compared.
BY_STRONGER_ATTACKER = re.compile(
    r"0.1.0/auditing(_files)?/\d/top$|0.2.0/deciding/verdicts/0/2$|0.3.0/auditing/0/reason$"
    r"|0.2.0/deciding/(table|file)/(exposed|highest|typical|newly_exposed)$"
)
CORRECTED |= {f"0.2.0/auditing/{n}/estimator": "layers" for n in (5, 6)}  # networks
CORRECTED["0.2.0/deciding/verdicts/2/3"] = False  # being ranked is no caveat
CORRECTED["0.3.0/auditing/3/2"] = "undecided"  # a person is near the limit, on 48 shadow models
# A Poisson model's fingerprint depended on its fit, and not only on the data.
CORRECTED["0.2.0/auditing/4/fingerprint"] = (
    "9d00dbb1c1b5c765eb815b0ba5ad28b3c9825d6245db495f70d981ca53e958aa"
)
CORRECTED["0.2.0/benchmarking/0/0"] = "reduced"  # the scale that was called cpu
# A rerun now also has a folder of tables and figures.
CORRECTED["0.1.0/notebooks"] = [f"membership-3fec2b65{end}" for end in ("", ".html", ".ipynb")]
# A plain ridge regression's rates were capped at an ε that it never had.
CORRECTED["0.2.0/auditing/1"] = {"task": "regression", "estimator": "refits"}
# The report took ids that were called "record" for positions.
CORRECTED["0.4.0/claimed/ids"] = "its record"
CORRECTED["0.4.0/auditing/5/1/1"] = 60  # the leaves of a grown tree hold every target
# Most of these texts have rare words, and such a reason now goes only to those that it sets apart.
COMMON_REASON = re.compile(r"(0.2.0/auditing/[67]|0.4.0/auditing/0)/reason$")
# The changelog has two more breaks: a network's order now has its last layer in it, and fewer than
# eight refits are halves, which only rank. A derived audit's accuracies are still compared.
RANKED_ANEW = re.compile(
    r"0.4.0/auditing/(0/(separation|note)|4/[12]/0)$"
    r"|0.4.0/auditing/[12]/(estimator|.*accuracy.*|true_positive_rate|separation|reason)$"
    r"|0.4.0/auditing_files/0/(estimator|refits|accuracy_(low|high)|separation|rare_in)$"
)
# These digests cover the last bits of a matrix product, which differ between processors.
COMPUTED_DATA = re.compile(
    r"(0.2.0/auditing/[01]|0.3.0/auditing/[02]|0.4.0/auditing/[123])/fingerprint"
)
# LiRA on four shadow models has exact ties, which those bits decide. The release itself gives 0.121
# on one processor and 0.133 on another.
TIED = "0.4.0/benchmarking/0/other_half"
MISSING = object()
UNREAD = ["gain", "predicted_tpr", "measured_tpr"]  # columns that new runs lack

# The program's ensembles are tiny, so that the stored ones are.
pytestmark = pytest.mark.filterwarnings("ignore:.*Train more shadow models", "ignore:A ranking is")


def assert_holds(found, released, path=""):
    """`found` has all that `released` has, and may have more keys."""
    changed = ESTIMATED, BY_STRONGER_ATTACKER, COMMON_REASON, RANKED_ANEW, COMPUTED_DATA
    if path == TIED or any(pattern.match(path) for pattern in changed):
        return
    released = CORRECTED.get(path, released)
    if isinstance(released, dict):
        for key, value in released.items():
            if path.startswith("0.2.0/benchmarking") and key in ("precision", "laws"):
                continue  # tables that a new run of so few shadow models lacks
            assert_holds(found.get(key, MISSING), value, f"{path}/{key}")
    elif isinstance(released, list):
        for i, pair in enumerate(zip(found, released, strict=True)):
            assert_holds(*pair, f"{path}/{i}")
    elif isinstance(released, float):
        assert found == pytest.approx(released, rel=1e-4, abs=1e-9, nan_ok=True), path
    else:
        assert found == released, path


def named(value):
    return value.relative_to(HERE).as_posix() if isinstance(value, Path) else None


@pytest.mark.parametrize(("release", "part"), PARTS)
def test_the_releases_program_gives_the_releases_answers(release, part, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    found = json.loads(PROGRAMS[release]["as_json"](part()))
    answers = json.loads((HERE / release / "answers.json").read_text())
    assert_holds(found, answers[part.__name__], f"{release}/{part.__name__}")


@pytest.mark.parametrize("ending", [".json", ".parquet"])
@pytest.mark.parametrize("name", [named(p)[:-8] for p in sorted(HERE.glob("*/*.parquet"))])
def test_a_saved_audit_opens_whole(name, ending, tmp_path):
    saved = json.loads((HERE / f"{name}.json").read_text())
    audit = mia.Audit.load(HERE / f"{name}{ending}")
    flat = audit.table.reset_index()[list(saved["records"][0])]
    dates = flat.select_dtypes("datetime").map(str)
    flat = flat.assign(**dates).astype(object).where(flat.notna(), None)  # JSON has no NaN
    assert flat.to_dict("records") == saved["records"]
    assert list(dates) == (["day"] if "people" in name else [])
    if ending == ".parquet":  # it came from a second audit, whose refits took another time
        saved["info"].pop("to_decide", None)
    assert_holds(audit.info, saved["info"], name)
    audit.save(tmp_path / "report.html")
    top = audit.top(1).index[0] if audit.people is None else audit.people.attack_accuracy.idxmax()
    assert str(top) in (tmp_path / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("folder", sorted(HERE.glob("*/results/*/*")), ids=named)
def test_a_run_folder_opens_whole(folder):
    run = load_run(folder.parent.name, results=folder.parents[1])
    saved = json.loads((folder / "manifest.json").read_text())
    upgraded = {"format": 3, "scale": saved["scale"].replace("cpu", "reduced")}
    assert run.manifest == saved | upgraded
    for path in set(folder.iterdir()) - {folder / "manifest.json"}:
        read = pd.read_csv if path.suffix == ".csv" else pd.read_parquet
        stored = read(path)
        if path.stem == "contrasts":  # an error now allows for how few records a top holds
            least = 1 / (max(1, round(saved["pool"] / 100)) + 2)
            stored["standard_error"] = np.hypot(stored["standard_error"], least)
        pd.testing.assert_frame_equal(run.tables[path.stem], stored)


def test_a_run_can_be_rescored(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    program, results = PROGRAMS["0.1.0"], HERE / "0.1.0/results"
    shutil.copytree(results, "runs")
    program["TABLE"].to_csv("table.csv", index=False)
    Path("mine.toml").write_text(program["SETTING"])
    program["command"]("benchmark mine.toml --rescore")
    new, old = (load_run("mine", results=folder) for folder in ("runs", results))
    assert new.manifest["commit"] == old.manifest["commit"] and not differences(new, old, 1e-4)
    assert new.tables["influence"].equals(old.tables["influence"])


def test_an_audits_store_opens_and_is_left_whole(tmp_path):
    store = shutil.copytree(HERE / "0.3.0/refits", tmp_path / "refits")
    stored = {path: path.read_bytes() for path in store.rglob("*.npz")}
    assert all(read_arrays(path)[0]["signals"].shape == (60, 1) for path in stored)
    assert PROGRAMS["0.3.0"]["refitted"](store).table.equals(PROGRAMS["0.3.0"]["refitted"]().table)
    assert all(path.read_bytes() == content for path, content in stored.items())


@pytest.mark.filterwarnings("default:.*only roughly as stored")  # other processors made them
@pytest.mark.parametrize("release", PROGRAMS)
def test_a_model_store_is_reused_and_gives_the_releases_results(release, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(HERE / release / "store", "store")
    stored = {path: path.read_bytes() for path in Path("store").rglob("seed*.npz")}
    runs = PROGRAMS[release]["stored_runs"]("store", "out")
    assert stored == {path: path.read_bytes() for path in Path("store").rglob("seed*.npz")}
    for run in runs:
        released = load_run(run.manifest["setting"], results=HERE / release / "results")
        for name in {"asr", "scores", "influence", "reliability"} & released.tables.keys():
            found, then = run.tables[name], released.tables[name]
            if name == "reliability":  # only the last layer's is still computed
                kept = "last_layer" if "last_layer" in set(then["variant"]) else "audit"
                then = then[then["variant"] == kept].drop(columns=UNREAD, errors="ignore")
            if "accuracy_last_layer" in then:
                then = then.assign(attack_accuracy=then.pop("accuracy_last_layer"))
                then = then.drop(columns="accuracy_no_holdout", errors="ignore")
            numbers = then.select_dtypes("number")
            # How a solver reached its values is not a result.
            numbers = numbers.drop(columns=["iterations", "residuals"], errors="ignore")
            np.testing.assert_allclose(found[numbers.columns], numbers, 1e-3, 1e-6)
