import json
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.linear_model import Ridge
from sklearn.preprocessing import scale

import mia
from mia._files import digest
from mia.attacks import lira, rmia, success_rate
from mia.benchmark import evaluate_score, load_run, run_benchmark
from mia.benchmark.comparison import contrast
from mia.benchmark.full_influence import full_influence
from mia.benchmark.ground_truth import threshold_power
from mia.benchmark.headline import recalls
from mia.benchmark.prediction import RECORD_FPR
from mia.benchmark.runs import differences, recorded_folder
from mia.benchmark.settings import load_setting, paper_settings
from mia.benchmark.shadows import Shadows
from mia.cli import main
from mia.training.datasets import load_dataset, take_pool
from mia.training.encoding import Encoded
from mia.training.ensemble import Ensemble
from mia.training.networks import build
from mia.training.recipe import ModelId, Recipe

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
    assert loaded.manifest == {**run.manifest, "format": 1}
    assert loaded.tables.keys() == run.tables.keys() and not differences(run, loaded, 1e-4)
    loaded.tables["asr"]["rmia"] += 0.02
    assert "rmia" in differences(run, loaded, 0.01)[0]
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


def test_a_toml_setting_on_a_readers_table(tmp_path):
    rng = np.random.default_rng(0)
    pd.DataFrame(rng.normal(size=(60, 3)), columns=list("abc")).to_csv(tmp_path / "t.csv")
    toml = "[mine]\ndata = 't.csv'\ntarget = 'c'\nrecipe = { model = 'ridge' }\n"
    (path := tmp_path / "mine.toml").write_text(toml)
    assert main(["benchmark", str(path), *SMALL, "--out", str(tmp_path)]) == 0
    assert load_run("mine", results=tmp_path).manifest["head"] == {"features": 2, "outputs": 1}


def test_every_setting_has_both_scales_and_the_records_are_small():
    assert len(paper_settings()) == 8
    assert {load_setting(name, "paper").shadows for name in paper_settings()} == {200}
    assert sum(path.stat().st_size for path in recorded_folder().rglob("*")) < 15e6


@pytest.mark.data
@pytest.mark.parametrize(
    "name", ["california-mlp", "energy-mlp", "sst2-bert-tiny", "cifar10-cnn", "cifar100-resnet20"]
)
def test_recorded_runs_are_of_the_data_and_recipe_that_the_settings_name(name):
    facts = load_run(name).manifest
    setting = load_setting(name, facts["scale"])
    assert (facts["recipe"], facts["ours"]) == (setting.recipe.as_mapping(), list(setting.ours))
    assert facts["fingerprint"] == take_pool(load_dataset(setting.data), setting.pool).fingerprint


def test_full_influence_matches_a_dense_solve_and_reports_a_failure():
    net = torch.nn.Sequential(
        torch.nn.Linear(3, 4), torch.nn.Tanh(), torch.nn.Linear(4, 2)
    ).double()
    x, y, rows = torch.randn(20, 3).double(), torch.randint(2, (20,)), np.arange(20)
    flat = torch.nn.utils.parameters_to_vector(net.parameters()).detach()

    def logits(flat):
        first, bias, second, offset = flat.split([12, 4, 8, 2])
        return (x @ first.view(4, 3).T + bias).tanh() @ second.view(2, 4).T + offset

    def losses(flat):
        return torch.nn.functional.cross_entropy(logits(flat), y, reduction="none")

    hessian = torch.autograd.functional.hessian(lambda v: losses(v).mean(), flat) + torch.eye(26)
    gradients = torch.autograd.functional.jacobian(losses, flat)
    result = full_influence(net, x, y, rows, rows, damping=1, tolerance=1e-8)
    np.testing.assert_allclose(result.values, (gradients @ hessian.inverse() * gradients).sum(1))
    assert result.converged.all() and not result.gauss_newton.any()
    few = full_influence(net, x, y, rows[:2], rows, damping=1, tolerance=1e-8, products_at_once=2)
    np.testing.assert_allclose(few.values, result.values[:2])
    assert few.iterations[0] > 2
    cut = full_influence(net, x, y, rows[:2], rows, damping=1, most_iterations=1)
    assert not cut.converged.any()

    margins = torch.autograd.functional.jacobian(lambda v: logits(v).diff()[:, 0], flat)
    dense = margins.T * logits(flat).softmax(1).prod(1) @ margins / 20 + 1e-3 * torch.eye(26)
    result = full_influence(net, x, y, rows, rows, damping=1e-3, tolerance=1e-8)
    assert result.gauss_newton.all()
    wanted = (gradients @ dense.inverse() * gradients).sum(1)
    np.testing.assert_allclose(result.values, wanted, rtol=1e-5)


@pytest.mark.parametrize("model", ["cnn", "resnet"])
def test_influence_of_many_records_at_once_is_that_of_each_alone(model):
    rng, rows = np.random.default_rng(0), np.arange(12)
    data = Encoded(rng.integers(256, size=(12, 8, 8, 3), dtype=np.uint8), rows % 3, 3)
    network = build(Recipe(model, widths=(2, 3, 4)), data, ModelId(0, "target", 0))
    solve = partial(full_influence, network, *data.tensors("cpu"), hessian_records=rows, damping=1)
    together, alone = solve(rows[:6], products_at_once=4), [solve(rows[[i]]) for i in range(6)]
    np.testing.assert_allclose(together.values, [each.values[0] for each in alone], rtol=0.01)
    assert together.converged.all()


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
    assert threshold_power(
        rng.normal(size=members.shape), members, RECORD_FPR
    ).mean() == pytest.approx(RECORD_FPR, abs=0.005)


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
    assert scales == ["full", "paper", "cpu"]
