"""Training by each kind of recipe."""

from dataclasses import replace
from functools import partial
from unittest.mock import patch

import numpy as np
import pytest
import torch
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch.nn import functional as F
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from mia._devices import resolve_device
from mia.training.encoding import Encoded
from mia.training.linear import fit_probes, fit_ridges, probe_batches
from mia.training.networks import Standardize, build, restore
from mia.training.recipe import ModelId, Recipe
from mia.training.single import fit_networks, is_compiled, predict
from mia.training.stacked import fit_mlps
from mia.training.trainer import RecipeTrainer

COMMON = {"epochs": 2, "batch_size": 8, "learning_rate": 0.01, "precision": "float32"}
RECIPES = {
    "ridge": Recipe("ridge", alpha=2.0),
    "probe": Recipe("probe", backbone="cached", label_smoothing=0.1, **COMMON),
    "mlp": Recipe("mlp", widths=(6, 5), dropout=0.2, **COMMON),
    "cnn": Recipe("cnn", widths=(2, 3, 4), dropout=0.5, **COMMON),
    "resnet": Recipe("resnet", widths=(2, 3, 4), dropout=0.3, optimizer="sgd", **COMMON),
}
TARGETS = [ModelId(0, "target", number) for number in range(3)]
each_model = pytest.mark.parametrize("name", RECIPES)


def train_group(recipe, data, models, device):
    return RecipeTrainer(recipe, data, device).train(models)


def pool(name):
    rng = np.random.default_rng(0)
    inputs = rng.normal(2, 3, (32, 4)).astype(np.float32)
    if name in ("cnn", "resnet"):
        inputs = rng.integers(256, size=(32, 8, 8, 3), dtype=np.uint8)
    if name == "ridge":
        return Encoded(inputs, rng.normal(size=32), 0)
    return Encoded(inputs, rng.integers(3, size=32), 3)


@each_model
def test_a_non_member_has_no_effect_and_a_member_has(name):
    data, members = pool(name), TARGETS[0].members(32)

    def outputs(changed):
        inputs, targets = data.inputs.copy(), data.targets.copy()
        inputs[changed], targets[changed] = 9, 1
        altered = replace(data, inputs=inputs, targets=targets)
        return train_group(RECIPES[name], altered, TARGETS, "cpu")[0].outputs[members][1:]

    np.testing.assert_allclose(outputs(~members), outputs([]), atol=1e-6)
    assert np.abs(outputs(members.argmax()) - outputs([])).max() > 1e-4


@each_model
@pytest.mark.usefixtures("two_threads")
def test_a_model_is_the_same_alone_and_restores_from_its_weights(name):
    data, recipe = pool(name), RECIPES[name]
    if name in ("cnn", "resnet"):  # a group of these draws its dropout masks as one
        recipe = replace(recipe, dropout=0.0)
    together = train_group(recipe, data, TARGETS, "cpu")[1]
    (alone,) = train_group(recipe, data, TARGETS[1:2], "cpu")
    np.testing.assert_allclose(together.outputs, alone.outputs, atol=1e-4)
    again = predict(restore(recipe, data, together.weights), torch.tensor(data.inputs))
    np.testing.assert_allclose(again, together.outputs, atol=1e-4)
    assert name == "ridge" or together.epoch_losses.shape == (2, 16)


@each_model
def test_a_recipe_trains_on_the_rows_that_it_is_given(name):
    data, rows = pool(name), np.arange(5, 26)

    def outputs(changed):
        targets = data.targets.copy()
        targets[changed] = (targets[changed] + 1) % 3
        network = RecipeTrainer(RECIPES[name], replace(data, targets=targets), "cpu")(rows, seed=4)
        return predict(network, torch.tensor(data.inputs))

    np.testing.assert_allclose(outputs([0, 4, 26]), outputs([]), atol=1e-6)
    assert all((outputs(row) - outputs([])).abs().max() > 1e-4 for row in (5, 25))


def test_ridges_match_scikit_learn():
    data, members = pool("ridge"), TARGETS[1].members(32)
    model = make_pipeline(StandardScaler(), Ridge(2.0)).fit(
        data.inputs[members], data.targets[members]
    )
    ours = train_group(RECIPES["ridge"], data, TARGETS, "cpu")[1].outputs[:, 0]
    np.testing.assert_allclose(ours, model.predict(data.inputs), atol=1e-5)


@pytest.mark.parametrize("name", ["probe", "mlp"])
def test_batched_training_matches_a_plain_loop_on_the_same_batches(name):
    data, recipe, model = pool(name), replace(RECIPES[name], dropout=0.0), TARGETS[1]
    members, network = model.members(32), build(recipe, data, model)
    inputs, targets = data.tensors("cpu")
    if name == "probe":
        batches = [b[members[b]] for epoch in probe_batches(recipe, members, 0) for b in epoch]
    else:
        network.body[0] = Standardize(4).fit(inputs[members])
        order, rows = model.generator("order"), np.flatnonzero(members)
        batches = [b for _ in range(2) for b in np.array_split(rows[order.permutation(16)], 2)]
    optimizer = torch.optim.Adam(network.parameters(), 0.01)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, len(batches))
    for batch in batches:
        optimizer.zero_grad()
        smoothing = recipe.label_smoothing
        F.cross_entropy(
            network(inputs[batch]), targets[batch], label_smoothing=smoothing
        ).backward()
        optimizer.step()
        schedule.step()
    ours = train_group(recipe, data, TARGETS, "cpu")[1].outputs
    np.testing.assert_allclose(ours, predict(network, inputs), atol=1e-4)


@pytest.mark.parametrize("name", ["cnn", "resnet"])
@pytest.mark.usefixtures("two_threads")
def test_convolutional_networks_side_by_side_are_those_trained_alone(name):
    recipe, data = replace(RECIPES[name], dropout=0.0, optimizer="sgd"), pool(name)
    for model, together in zip(TARGETS, train_group(recipe, data, TARGETS, "cpu"), strict=True):
        (alone,) = train_group(recipe, data, [model], "cpu")
        np.testing.assert_allclose(together.epoch_losses, alone.epoch_losses, atol=1e-3)
        for key, weights in alone.weights.items():
            np.testing.assert_allclose(together.weights[key], weights, atol=1e-3, err_msg=key)


class OneDevice(TorchDispatchMode):
    """Fails, as CUDA would, when arithmetic mixes a CPU tensor with one on the device.

    `transfers` counts those that CUDA allows, but waits for.
    """

    transfers = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        tensors = [t for t in tree_leaves((args, kwargs, result)) if torch.is_tensor(t) and t.ndim]
        if len({tensor.device for tensor in tensors}) > 1:
            assert function.overloadpacket.__name__ in ("index", "copy_", "_to_copy"), function
            self.transfers += 1
        return result


@each_model
def test_no_training_step_leaves_the_device(name):
    """On "meta", reading a value is an error, so a step cannot wait for one."""
    fit = {"ridge": fit_ridges, "probe": fit_probes, "mlp": fit_mlps}.get(name, fit_networks)
    members, transfers = np.stack([model.members(32) for model in TARGETS]), []
    for batch in (16, 8):
        recipe = replace(RECIPES[name], epochs=1, batch_size=batch)
        with OneDevice() as mode:
            result = fit(recipe, pool(name), TARGETS, members, torch.device("meta"))
        transfers.append(mode.transfers)
    assert {leaf.device.type for leaf in tree_leaves(result) if torch.is_tensor(leaf)} == {"meta"}
    assert transfers[0] == transfers[1]


@pytest.mark.usefixtures("two_threads")
def test_small_models_train_on_one_thread_and_give_the_others_back():
    counts, before = [], torch.get_num_threads()
    with patch.object(torch, "set_num_threads", counts.append):
        train_group(RECIPES["mlp"], pool("mlp"), TARGETS, "cpu")
    assert counts == [1, before]


@pytest.mark.gpu
@each_model
def test_the_gpu_trains_the_same_model(name):
    recipe = replace(RECIPES[name], dropout=0.0)
    on_gpu, on_cpu = (train_group(recipe, pool(name), TARGETS, d)[0] for d in ("cuda", "cpu"))
    np.testing.assert_allclose(on_gpu.outputs, on_cpu.outputs, atol=0.02)


@pytest.mark.parametrize("name", ["cnn", "resnet"])
def test_a_network_compiles_once_and_whole_and_trains_the_same_model(name, monkeypatch):
    recipe = replace(RECIPES[name], dropout=0.0)  # whose masks a CPU draws outside PyTorch
    monkeypatch.setenv("MIA_COMPILE", "1")
    assert [is_compiled(recipe, torch.device(kind)) for kind in ("cuda", "cpu")] == [True, False]
    plain = train_group(recipe, pool(name), TARGETS[:1], "cpu")[0]
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph)
        return graph

    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=backend, fullgraph=True))
    monkeypatch.setattr("mia.training.single.is_compiled", lambda *_: True)
    compiled = train_group(recipe, pool(name), TARGETS[:1], "cpu")[0]
    np.testing.assert_allclose(compiled.outputs, plain.outputs, atol=1e-4)
    count = len(graphs)
    train_group(recipe, pool(name), TARGETS[1:2], "cpu")
    assert 0 < count == len(graphs)


def test_a_missing_device_and_divergence_are_clear_errors():
    with pytest.raises(ValueError, match="not available"):
        resolve_device("cuda:99")
    wild = replace(RECIPES["mlp"], optimizer="sgd", learning_rate=1e30)
    with pytest.raises(ValueError, match="Lower the recipe's learning_rate"):
        train_group(wild, pool("mlp"), TARGETS, "cpu")
