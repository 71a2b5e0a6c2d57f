"""An estimator from outside the package gets all that a built-in one does."""

import numpy as np
import pytest
from scipy.stats import norm
from sklearn.linear_model import Ridge

import mia
from mia.auditing.exposure.law import Estimate, as_law
from mia.auditing.job import Job
from mia.auditing.notes import Direction, Kind, Note
from mia.cli import main

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(40, 3)), RNG.normal(size=40)
MODEL = Ridge().fit(X, Y)
DISTANCES = 2 * np.abs(Y - MODEL.predict(X))


@pytest.fixture
def notes(monkeypatch):
    """Chooses a toy estimator for every audit, and returns the list of its notes."""
    notes = []

    def toy(members):
        distances = -2 * members.signals()
        facts = {"estimator": "twice each error"}
        return Estimate(as_law(distances, np.ones_like(distances)), facts=facts, notes=notes)

    monkeypatch.setattr(Job, "estimator", lambda *_: toy)
    return notes


def test_a_new_estimator_gets_a_table_a_gate_and_a_report(notes, tmp_path):
    result, accuracy = mia.audit(MODEL, X, Y), norm.cdf(DISTANCES / 2)
    np.testing.assert_allclose(result.table["attack_accuracy"], accuracy)
    assert list(result.top(3).index) == list(np.argsort(-accuracy)[:3])
    assert list(result.check(0.9).exposed) == list(np.flatnonzero(accuracy > 0.9)) != []
    assert result.check(0.9, allow=40) and not result.check(0.9)
    result.save(tmp_path / "audit.json")
    mia.Audit.load(tmp_path / "audit.json").save(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "The numbers come from twice each error." in page and "has not been measured" in page
    assert not mia.verify(MODEL, X, Y, shadows=32).info["verification"]["confirmed"]
    with pytest.raises(ValueError, match="cannot audit people"):
        mia.audit(MODEL, X, Y, person=np.arange(40) // 2)


@pytest.mark.parametrize("direction", Direction)
def test_a_notes_direction_and_not_its_text_decides_the_gate(notes, direction):
    notes.append(Note(Kind.METHOD, "It may be too low.", "Pass --person.", direction))
    result = mia.audit(MODEL, X, Y, ids=np.arange(40))
    assert bool(result.check(allow=40)) == (direction != Direction.TOO_LOW)
    assert bool(result.info["caveats"]) == (direction != Direction.NONE)
    assert result.info["notes"] == ["It may be too low. Pass --person."]
    assert "repeats" in mia.audit(MODEL, X, Y, ids=np.arange(40) // 2).info["too_low"][-1]


@pytest.mark.parametrize("name", ["layer.npz", "table.csv --target y"])
def test_the_command_line_takes_the_same_path(notes, name, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    np.savez("layer.npz", features=X, outputs=MODEL.predict(X), targets=Y)
    np.savetxt("table.csv", np.c_[X, Y], delimiter=",", header="a,b,c,y", comments="")
    assert main(["audit", *name.split()]) == 0
    assert "twice each error" in capsys.readouterr().out


def test_verify_refuses_an_option_that_audit_lacks():
    with pytest.raises(TypeError, match="holdout_name"):
        mia.verify(MODEL, X, Y, holdout_name="other")
