import csv
import json

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

import mia

MARKUP, FORMULA = "<img src=x onerror=alert(1)>", "=1+1"


@pytest.fixture(scope="module")
def audit():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(80, 2)), columns=["secret", "other"])
    frame.index = pd.Index([f"@p{i}" for i in range(80)], name="patient")
    frame.loc["@p3", "other"] = 9
    labels = np.where(frame["secret"] + rng.normal(size=80) > 0, MARKUP, FORMULA)
    groups = rng.choice(np.array(["<b>north</b>", None], dtype=object), 80)
    return mia.audit(LogisticRegression().fit(frame, labels), frame, labels, groups=groups)


@pytest.mark.parametrize("suffix", [".json", ".parquet"])
def test_a_saved_audit_opens_whole(audit, suffix, tmp_path):
    audit.save(path := tmp_path / f"audit{suffix}")
    loaded = mia.Audit.load(path)
    pd.testing.assert_frame_equal(loaded.table, audit.table, check_dtype=False)
    assert loaded.info == audit.info


def test_json_is_strict_and_a_newer_format_is_refused(audit, tmp_path):
    audit.save(path := tmp_path / "audit.json")
    content = json.loads(path.read_text(), parse_constant=pytest.fail)
    path.write_text(json.dumps({**content, "format": 99}))
    with pytest.raises(ValueError, match="format 99"):
        mia.Audit.load(path)


def test_a_formula_stays_text_in_csv(audit, tmp_path):
    audit.save(path := tmp_path / "audit.csv")
    rows = list(csv.DictReader(path.read_text().splitlines()))
    assert {row["label"] for row in rows} == {MARKUP, f"'{FORMULA}"}
    assert rows[0]["patient"] == "'@p0"


def test_a_failed_save_leaves_the_earlier_file(audit, tmp_path, monkeypatch):
    def fail(self, path, **_):
        path.write_text("half")
        raise OSError("disk full")

    (path := tmp_path / "audit.csv").write_text("earlier")
    monkeypatch.setattr(pd.DataFrame, "to_csv", fail)
    with pytest.raises(OSError, match="disk full"):
        audit.save(path)
    assert path.read_text() == "earlier" and list(tmp_path.iterdir()) == [path]


def test_the_outlier_is_called_unusual(audit):
    assert audit.table["reason"]["@p3"] in ("unusual", "both")
    assert MARKUP not in audit._repr_html_()


@pytest.mark.parametrize("shown", [False, True])
def test_the_report_in_a_browser(audit, page, shown, tmp_path):
    audit.save(path := tmp_path / "report.html", show_records=shown)
    page.set_viewport_size({"width": 380, "height": 700})
    page.goto(path.as_uri())
    text = page.inner_text("body")
    assert MARKUP in text and "<b>north</b>" in text and not page.query_selector("img, b, script")
    assert audit.top(1).index[0] in text and "no guarantee" in text
    assert ("secret:" in text) == shown
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    assert not page.problems
