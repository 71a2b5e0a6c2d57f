import subprocess
import sys

import pandas as pd
import pytest
import torch

from mia.benchmark import full_influence, load_run, runs
from mia.cli import main
from mia.training import ensemble

SMALL = ["--shadows", "48", "--targets", "2", "--attack", "lira"]


@pytest.mark.data
@pytest.mark.hub
@pytest.mark.filterwarnings("ignore::UserWarning")  # so few shadows leave records blind
def test_all_runs_each_of_the_papers_settings(tmp_path):
    tiny = "--pool 24 --shadows 6 --targets 2 --check-shadows 0 --attack lira --recipe epochs 1"
    narrow, out = ["--recipe", "widths", "[4, 4, 4]"], tmp_path / "runs"
    assert main(["benchmark", "--all", *tiny.split(), *narrow, "--out", str(out)]) == 0
    made = [load_run(folder.name, results=out).manifest for folder in out.iterdir()]
    assert [(facts["pool"], facts["shadows"]) for facts in made] == [(24, 6)] * 8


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


def benchmark(tmp_path, *options):
    return main(["benchmark", "diabetes", *SMALL, "--out", str(tmp_path / "runs"), *options])


def test_rescoring_trains_only_targets_and_gives_the_whole_run_again(tmp_path, capsys):
    assert benchmark(tmp_path, "--attack", "lira-signed", "--check-shadows", "240") == 0
    first = load_run("diabetes", results=tmp_path / "runs")
    again = ["--rescore", "--store", str(tmp_path / "empty")]
    assert benchmark(tmp_path, *again) == 1 and "check_shadows = 240" in capsys.readouterr().err
    assert benchmark(tmp_path, *again, "--check-shadows", "240") == 0
    second = load_run("diabetes", results=tmp_path / "runs")
    assert {path.name.split("-")[1] for path in tmp_path.glob("empty/**/*.npz")} == {"target"}
    assert second.manifest.pop("rescored")["commit"] and second.manifest == first.manifest
    assert first.tables.keys() == second.tables.keys() >= {"worth", "precision", "attacks"}
    for name, table in first.tables.items():
        pd.testing.assert_frame_equal(second.tables[name], table)


@pytest.mark.filterwarnings("default:.*a different run")
def test_a_different_run_is_set_aside_and_the_same_one_is_not(tmp_path, capsys):
    assert benchmark(tmp_path) == benchmark(tmp_path) == 0
    assert [path.name for path in tmp_path.glob("runs/diabetes/*")] == ["paper"]
    assert benchmark(tmp_path, "--attack", "rmia") == 0
    (aside,) = tmp_path.glob("runs/diabetes/paper-*")
    assert str(aside) in capsys.readouterr().err
    assert list(load_run("diabetes", aside.name, tmp_path / "runs").tables["asr"]) == [
        "record",
        "lira",
    ]
    assert "rmia" in load_run("diabetes", results=tmp_path / "runs").tables["asr"]


@pytest.mark.parametrize("blocked", ["runs", "runs/diabetes"])
def test_a_bad_destination_is_found_before_any_work(tmp_path, capsys, blocked):
    (tmp_path / blocked).parent.mkdir(exist_ok=True)
    (file := tmp_path / blocked).write_text("x,y\n")
    assert benchmark(tmp_path) == 1 and not (tmp_path / "cache").exists()
    for command in (
        f"audit {file} --out {file}/a.csv",
        f"run gap --out {file}",
        f"book --out {file}",
    ):
        assert main(command.split()) == 1
    assert capsys.readouterr().err.count("Cannot write in") == 4


def test_running_out_of_memory_is_one_line_with_the_remedy(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(ensemble.RecipeTrainer, "train", lambda *_: torch.empty(2**60, dtype=bool))
    assert benchmark(tmp_path) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert "out of memory" in line and "MIA_GROUP_SIZE" in line


def test_the_winograd_command_fills_the_store_that_a_benchmark_reads(tmp_path, monkeypatch):
    setting = "[mine]\ndata = 'diabetes'\nshadows = 48\ntargets = 2\nrecipe = { model = 'ridge' }"
    (path := tmp_path / "mine.toml").write_text(setting)
    command = [sys.executable, "-m", "tools.winograd.train", path, "--scale", "paper"]
    subprocess.run(command, cwd=runs.sources_folder(), check=True)
    monkeypatch.delattr(ensemble.RecipeTrainer, "train")
    assert main(["benchmark", str(path), "--attack", "lira", "--out", str(tmp_path)]) == 0


def test_a_scheduler_takes_over_training_and_full_influence(tmp_path, monkeypatch):
    distributed = pytest.importorskip("distributed")
    setting = (
        "[mine]\ndata = 'diabetes'\ninfluence_sample = 5\nrecipe = { widths = [4], epochs = 2 }"
    )
    (path := tmp_path / "mine.toml").write_text(setting)

    def tables(name, *options):
        folders = ["--out", str(tmp_path / name), "--store", str(tmp_path / f"{name}-store")]
        assert main(["benchmark", str(path), *SMALL, *folders, *options]) == 0
        return load_run("mine", results=tmp_path / name).tables

    local = tables("local")
    monkeypatch.delattr(ensemble.Ensemble, "_train_here")
    monkeypatch.delattr(full_influence, "full_influence")
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 100}
    with distributed.LocalCluster(n_workers=1, threads_per_worker=1, **options) as cluster:
        remote = tables("remote", "--scheduler", cluster.scheduler_address)
    pd.testing.assert_frame_equal(remote["asr"], local["asr"], rtol=1e-3)
    # A worker rounds otherwise, so its solver may stop a step apart, at the same answer.
    answers = ["target", "record", "full_influence", "converged"]
    pd.testing.assert_frame_equal(
        remote["influence"][answers], local["influence"][answers], rtol=1e-3
    )
