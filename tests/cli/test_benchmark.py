import numpy as np
import pytest

from mia.benchmark import load_run, settings
from mia.cli import main
from mia.training import ensemble

SMALL = ["--shadows", "48", "--targets", "2", "--attack", "lira"]


def test_all_runs_each_of_the_papers_settings(tmp_path, monkeypatch):
    assert len(settings.paper_settings()) == 8
    monkeypatch.setattr(settings, "paper_settings", lambda: ["diabetes", "digits"])
    assert main(["benchmark", "--all", *SMALL, "--pool", "200", "--out", str(tmp_path)]) == 0
    for name in ("diabetes", "digits"):
        assert load_run(name, results=tmp_path).manifest["shadows"] == 48


def test_a_scheduler_takes_over_the_training(tmp_path, monkeypatch):
    distributed = pytest.importorskip("distributed")

    def rates(name, *options):
        folders = ["--out", str(tmp_path / name), "--store", str(tmp_path / f"{name}-store")]
        assert main(["benchmark", "diabetes", *SMALL, *folders, *options]) == 0
        return load_run("diabetes", results=tmp_path / name).tables["asr"]["lira"]

    local = rates("local")
    monkeypatch.delattr(ensemble.Ensemble, "_train_here")
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 100}
    with distributed.LocalCluster(n_workers=1, threads_per_worker=1, **options) as cluster:
        np.testing.assert_allclose(rates("remote", "--scheduler", cluster.scheduler_address), local)
