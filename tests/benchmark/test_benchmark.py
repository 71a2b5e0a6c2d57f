import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge
from sklearn.preprocessing import scale

import mia
from mia._files import digest
from mia.attacks import lira, rmia, success_rate, top_k_recall
from mia.attacks.signals import margin
from mia.benchmark import evaluate_score, load_run, run_benchmark
from mia.benchmark.comparison import contrast
from mia.benchmark.ground_truth import threshold_power
from mia.benchmark.headline import recall_noise, recalls
from mia.benchmark.runs import Run, differences, recorded_folder
from mia.benchmark.settings import load_setting, paper_settings
from mia.benchmark.shadows import Shadows
from mia.cli import main
from mia.training.datasets import load_dataset, take_pool
from mia.training.ensemble import Ensemble
from mia_book.analysis.summaries import standard_error

SMALL = ["--shadows", "48", "--targets", "2", "--attack", "lira"]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    attacks, store = ["lira", "lira-signed", "rmia"], tmp_path_factory.mktemp("store")
    return run_benchmark("diabetes", targets=4, attacks=attacks, store=store)


def test_scores_are_those_of_auditing_the_same_model(run):
    data, scores = load_dataset("diabetes"), run.tables["scores"]
    x, y = scale(data.inputs[scores["record"]]), data.targets[scores["record"]]
    wanted = mia.audit(Ridge(1).fit(x, y), x, y).table
    np.testing.assert_allclose(scores["newton"], wanted["newton"], rtol=2e-3, atol=1e-3)
    assert recalls(run, "lira-signed")["newton"].mean() > 0.4


def test_a_saved_run_opens_whole_and_a_changed_one_is_told_apart(run, tmp_path):
    folder = run.save(tmp_path)
    loaded = load_run("diabetes", results=tmp_path)
    assert loaded.manifest == {**run.manifest, "format": 2}
    assert loaded.tables.keys() == run.tables.keys() and not differences(run, loaded, 1e-4)
    loaded.tables["asr"]["rmia"] += 0.02
    assert "rmia" in differences(run, loaded, 0.01)[0]
    fewer = {"asr": run.tables["asr"].drop(columns="rmia")}
    fewer["recall"] = run.tables["recall"].query("attack != 'rmia'")
    assert not differences(Run(run.manifest, fewer), loaded, 0.01)
    (folder / "manifest.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(ValueError, match="format 99"):
        load_run("diabetes", results=tmp_path)


def test_an_own_score_needs_no_shadows_and_the_same_data(run, tmp_path):
    table = evaluate_score(lambda t: (t.outputs[:, 0] - t.targets) ** 2, run, store=tmp_path)
    recorded = run.tables["recall"].query("score == 'loss'")
    np.testing.assert_allclose(table["recall"], recorded["recall"])
    assert not list(tmp_path.rglob("*shadow*"))
    with pytest.raises(ValueError, match="fingerprint"):
        evaluate_score(len, replace(run, manifest={**run.manifest, "fingerprint": "other"}))


def test_a_trial_never_touches_the_recorded_runs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    before = digest(recorded_folder())
    assert main(["benchmark", "digits", *SMALL, "--recipe", "epochs", "2"]) == 0
    assert load_run("digits", results="runs").short_scale == "custom"
    assert main(["benchmark", "digits", *SMALL, "--out", str(recorded_folder())]) == 1
    assert main(["benchmark", "digits", *SMALL, "--recipe", "epoch", "2"]) == 1
    assert "epochs" in capsys.readouterr().err and digest(recorded_folder()) == before


@pytest.mark.parametrize("setting", ["my data.csv", "mine.toml"])
@pytest.mark.parametrize("target", ["c", "kind"])
def test_an_own_score_on_an_own_table_from_any_folder(setting, target, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(80, 3)), columns=list("abc"))
    table.assign(kind=np.where(table["a"] > table["c"], "ill", "well")).to_csv("my data.csv")
    toml = f"[mine]\ndata = 'my data.csv'\ntarget = '{target}'\npool = 60\nrecipe.epochs = 9"
    (tmp_path / "mine.toml").write_text(toml)
    flags = ["--target", target] if setting.endswith(".csv") else []
    assert main(["benchmark", setting, *flags, *SMALL]) == 0
    run = load_run(setting, results="runs")

    def loss(model):
        if target == "c":
            return (model.outputs[:, 0] - model.targets) ** 2
        return -margin(model.outputs, model.targets)

    monkeypatch.chdir("runs")
    recorded = run.tables["recall"].query("score == 'loss'")["recall"]
    np.testing.assert_allclose(evaluate_score(loss, run)["recall"], recorded)
    moved = (tmp_path / "my data.csv").rename("moved.csv")
    del run.manifest["table"]
    again = evaluate_score(loss, run, data=moved, target_column=target)
    np.testing.assert_allclose(again["recall"], recorded)


def test_every_setting_has_both_scales_and_the_records_are_small():
    assert len(paper_settings()) == 8
    assert {load_setting(name, "paper").shadows for name in paper_settings()} == {200}
    assert sum(path.stat().st_size for path in recorded_folder().rglob("*")) < 20e6


@pytest.mark.data
@pytest.mark.parametrize(
    "name", ["california-mlp", "energy-mlp", "sst2-bert-tiny", "cifar10-cnn", "cifar100-resnet20"]
)
def test_recorded_runs_are_of_the_data_and_recipe_that_the_settings_name(name):
    facts = load_run(name).manifest
    setting = load_setting(name, facts["scale"])
    assert (facts["recipe"], facts["ours"]) == (setting.recipe.as_mapping(), list(setting.ours))
    assert facts["fingerprint"] == take_pool(load_dataset(setting.data), setting.pool).fingerprint


def test_attacks_are_compared_at_thresholds_that_are_all_fitted_alike(tmp_path):
    run = run_benchmark("diabetes", shadows=48, targets=1, attacks=["lira", "rmia"], store=tmp_path)
    data = load_dataset("diabetes")
    shadows = Shadows(Ensemble(data, load_setting("diabetes").recipe, tmp_path), "shadow", 0, 48)
    squares, members = (data.targets - shadows.outputs[..., 0]) ** 2, shadows.members
    table = run.tables["attacks"].set_index(["protocol", "attack"])["success"]
    for protocol, threshold in (("left out", "others"), ("in-sample", "own")):
        options = {"leave_out": threshold == "others"}
        scores = {"lira": lira(-squares, members, **options)}
        scores["rmia"] = rmia(squares / (2 * squares.mean()), members, **options)
        for attack, values in scores.items():
            wanted = success_rate(values, members, threshold=threshold).mean()
            assert table[protocol, attack] == pytest.approx(wanted)


def test_per_record_power_is_the_false_positive_rate_without_a_leak():
    rng = np.random.default_rng(0)
    members = rng.random((40, 20_000)) < 0.5
    assert threshold_power(rng.normal(size=members.shape), members, 0.1).mean() == pytest.approx(
        0.1, abs=0.005
    )


def test_a_contrasts_error_covers_its_spread_over_whole_experiments():
    def experiment(seed):
        rng = np.random.default_rng(seed)
        truth, first, second = rng.normal(size=(3, 4000))
        table = pd.DataFrame({"a": truth + first, "b": truth + 2 * second})
        return contrast(
            truth, [table.sample(frac=0.5, random_state=rng) for _ in range(8)], "a", "b"
        )

    gains, errors = np.array([experiment(seed) for seed in range(60)]).T
    assert 0.8 < errors.mean() / gains.std() < 1.4


def test_only_the_papers_settings_are_said_to_be_at_its_scale():
    scales = [load_run(name).short_scale for name in ("digits", "energy-mlp", "cifar10-cnn")]
    assert scales == ["full", "paper", "reduced"]


def test_the_reduced_scale_has_one_name_and_an_older_setting_file_opens(tmp_path):
    with pytest.raises(ValueError, match="paper or reduced"):
        load_setting("cifar10-cnn", "cpu")
    for section in ("reduced", "cpu"):
        toml = f"[mine]\ndata = 'digits'\n[mine.{section}]\npool = 9\n"
        (path := tmp_path / "mine.toml").write_text(toml)
        assert (load_setting(str(path)).pool, load_setting(str(path)).scale) == (9, "reduced")


@pytest.mark.parametrize("leak", [0.1, 0.4])
def test_a_recalls_error_covers_new_shadows_and_the_error_over_targets_does_not(leak):
    rng = np.random.default_rng(0)
    shifts = leak * rng.exponential(size=800)
    scores = shifts * rng.lognormal(0, 0.6, 800)

    def experiment():
        members = rng.random((60, 800)) < 0.5
        truth = success_rate(
            lira(rng.normal(size=members.shape) + shifts * members, members), members
        )
        halves = rng.random((16, 800)) < 0.5
        values = pd.Series([top_k_recall(truth[own], scores[own]) for own in halves])
        noise = recall_noise(Run({"pool": 800}, {}))
        return values.mean(), values.sem(), standard_error(values, noise)

    means, over_targets, errors = np.array([experiment() for _ in range(100)]).T
    assert over_targets.mean() < 0.6 * means.std()
    assert 0.9 < errors.mean() / means.std() < 2.2  # it is a bound, and errs wide


def test_no_deep_truth_is_trained_for_attacks_that_have_none(tmp_path):
    run_benchmark(
        "diabetes", shadows=16, check_shadows=80, targets=1, attacks=["rmia"], store=tmp_path
    )
    assert len(list(tmp_path.rglob("*-check-*.npz"))) == 16


def test_an_own_attack_is_judged_as_a_built_in_one_and_may_not_peek(tmp_path):
    def mine(signals, members):
        return lira(signals, members)

    sizes = {"pool": 100, "shadows": 64, "targets": 2, "store": tmp_path}
    run = run_benchmark("diabetes", attacks=["lira", "lira-signed", mine, lira], **sizes)
    success = run.tables["attacks"].query("protocol == 'left out'").set_index("attack")["success"]
    assert success["mine"] == success["own lira"] == success["lira-signed"] != success["lira"]
    assert "mine" in {*run.tables["recall"]["attack"]} & {*run.tables["roc"]}
    alone = run_benchmark("diabetes", attacks=[lambda s, m: -abs(s)], **sizes)
    assert list(alone.tables["asr"]) == ["record", "lambda"]
    alone.save(tmp_path)
    with pytest.raises(ValueError, match="own row of members"):
        run_benchmark("diabetes", attacks=[lambda s, m: lira(s, m, leave_out=False)], **sizes)
    with pytest.raises(ValueError, match="finite score for each"):
        run_benchmark("diabetes", attacks=[lambda s, m: s[0]], **sizes)
