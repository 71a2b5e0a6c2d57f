import subprocess
import sys

import numpy as np
import pytest

from mia.benchmark import load_run, runs, settings
from mia.cli import main
from mia.training import ensemble

SMALL = ["--shadows", "48", "--targets", "2", "--attack", "lira"]


def test_all_runs_each_of_the_papers_settings(tmp_path, monkeypatch):
    assert len(settings.paper_settings()) == 8
    monkeypatch.setattr(settings, "paper_settings", lambda: ["diabetes", "digits"])
    assert main(["benchmark", "--all", *SMALL, "--pool", "200", "--out", str(tmp_path)]) == 0
    for name in ("diabetes", "digits"):
        assert load_run(name, results=tmp_path).manifest["shadows"] == 48


def test_record_replaces_the_books_run_and_only_in_a_checkout(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(runs, "sources_folder", lambda: tmp_path)
    assert main(["benchmark", "diabetes", *SMALL, "--record"]) == 1
    assert "needs a checkout" in capsys.readouterr().err and not (tmp_path / "book").exists()
    monkeypatch.setattr(runs, "PACKAGE", tmp_path / "mia")
    for seed in (0, 1):
        assert main(["benchmark", "diabetes", *SMALL, "--record", "--seed", str(seed)]) == 0
        assert load_run("diabetes").manifest["seed"] == seed
    assert (tmp_path / "book/results/diabetes/paper/asr.parquet").exists()
    check = ["benchmark", "diabetes", *SMALL, "--check", "0.01", "--out", str(tmp_path / "runs")]
    assert main([*check, "--seed", "1"]) == 0 and main(check) == 1


def test_the_winograd_command_fills_the_store_that_a_benchmark_reads(tmp_path, monkeypatch):
    setting = "[mine]\ndata = 'diabetes'\nshadows = 48\ntargets = 2\nrecipe = { model = 'ridge' }"
    (path := tmp_path / "mine.toml").write_text(setting)
    command = [sys.executable, "-m", "tools.winograd.train", path, "--scale", "paper"]
    subprocess.run(command, cwd=runs.sources_folder(), check=True)
    monkeypatch.delattr(ensemble.RecipeTrainer, "train")
    assert main(["benchmark", str(path), "--attack", "lira", "--out", str(tmp_path)]) == 0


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
