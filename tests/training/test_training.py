from dataclasses import replace
from functools import partial
from types import SimpleNamespace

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
from mia._hugging_face import pretrained
from mia.training.datasets import Dataset
from mia.training.encoding import Encoded, encode
from mia.training.grouping import group_size, groups
from mia.training.linear import fit_probes, fit_ridges, probe_batches
from mia.training.networks import Standardize, _MapDropout, _Projection, build, restore
from mia.training.recipe import ModelId, Recipe
from mia.training.single import fit_networks, predict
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


@pytest.mark.parametrize("channels", [2, 7, 8])
def test_a_projection_of_any_width_has_the_value_and_gradient_of_its_sum(channels):
    layer = _Projection(channels, 4, 1, 2, bias=False).to(memory_format=torch.channels_last)
    maps, pull = torch.randn(8, 15, 15, channels).permute(0, 3, 1, 2), torch.randn(8, 4, 8, 8)
    wanted = torch.einsum("nihw,oi->nohw", maps[:, :, ::2, ::2], layer.weight[:, :, 0, 0])
    torch.testing.assert_close(result := layer(maps), wanted)
    gradients = (torch.autograd.grad(each, layer.weight, pull) for each in (result, wanted))
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-4)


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


def test_cheap_dropout_drops_its_share_and_keeps_the_mean():
    dropped = _MapDropout(0.3)(torch.ones(20, 5, 31, 31))
    assert (dropped == 0).float().mean() == pytest.approx(0.3, abs=0.01)
    assert dropped.mean() == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize("name", ["cnn", "resnet"])
def test_convolutional_networks_side_by_side_are_those_trained_alone(name):
    recipe, data = replace(RECIPES[name], dropout=0.0, optimizer="sgd"), pool(name)
    for model, together in zip(TARGETS, train_group(recipe, data, TARGETS, "cpu"), strict=True):
        (alone,) = train_group(recipe, data, [model], "cpu")
        np.testing.assert_allclose(together.epoch_losses, alone.epoch_losses, atol=1e-3)
        for key, weights in alone.weights.items():
            np.testing.assert_allclose(together.weights[key], weights, atol=1e-3, err_msg=key)


def test_a_gpus_groups_shrink_with_its_memory_and_with_the_batch(monkeypatch):
    data = Encoded(np.zeros((2000, 32, 32, 3), np.uint8), np.zeros(2000, int), 10)

    def size(gigabytes, batch, role="shadow"):
        card = SimpleNamespace(total_memory=gigabytes * 10**9)
        monkeypatch.setattr(torch.cuda, "get_device_properties", lambda device: card)
        recipe = Recipe("cnn", widths=(64, 128, 256), batch_size=batch)
        return group_size(recipe, data, role, torch.device("cuda"))

    assert 200 > size(80, 256) > size(80, 1024) > size(1, 256) == 1
    assert (size(10**4, 256), size(10**4, 256, "target")) == (200, 16)
    # The first block alone keeps four maps of 64 channels for each record of a batch.
    assert size(80, 256) * 256 * 4 * 64 * 32 * 32 * 4 < 40e9
    monkeypatch.setenv("MIA_GROUP_SIZE", "3")
    assert size(80, 256) == 3


@pytest.mark.parametrize("gigabytes", [2, 10**4])
def test_a_small_request_trains_few_models_on_a_gpu_in_the_same_groups(monkeypatch, gigabytes):
    card = SimpleNamespace(total_memory=gigabytes * 10**9)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda device: card)
    data = Encoded(np.zeros((20_000, 4), np.float32), np.zeros(20_000), 0)
    grouped = partial(groups, RECIPES["mlp"], data, "shadow", torch.device("cuda"))
    assert [n for group in grouped(2000) for n in group][:2000] == list(range(2000))
    assert grouped(8) == [range(8)] and grouped(200)[-1].stop == 200 and len(grouped(200)) <= 6
    for count in (4, 9, 25, 65, 201):
        own = grouped(count)
        assert own == grouped(2000)[: len(own)] and count <= own[-1].stop < 3.1 * count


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


def test_small_models_train_on_one_thread_and_give_the_others_back(monkeypatch):
    counts, before = [], torch.get_num_threads()
    monkeypatch.setattr(torch, "set_num_threads", counts.append)
    train_group(RECIPES["mlp"], pool("mlp"), TARGETS, "cpu")
    assert counts == [1, before]


def test_a_card_that_pytorch_has_no_code_for_is_named(monkeypatch):
    def fail(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device")

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 8)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda device: "Tesla P100")
    monkeypatch.setattr(torch, "ones", fail)
    with pytest.raises(ValueError, match="does not support the Tesla P100. Install"):
        resolve_device("cuda:7")


@pytest.mark.gpu
@each_model
def test_the_gpu_trains_the_same_model(name):
    recipe = replace(RECIPES[name], dropout=0.0)
    on_gpu, on_cpu = (train_group(recipe, pool(name), TARGETS, d)[0] for d in ("cuda", "cpu"))
    np.testing.assert_allclose(on_gpu.outputs, on_cpu.outputs, atol=0.02)


def test_a_missing_device_and_divergence_are_clear_errors():
    with pytest.raises(ValueError, match="not available"):
        resolve_device("cuda:99")
    wild = replace(RECIPES["mlp"], optimizer="sgd", learning_rate=1e30)
    with pytest.raises(ValueError, match="Lower the recipe's learning_rate"):
        train_group(wild, pool("mlp"), TARGETS, "cpu")


@pytest.mark.hub
def test_our_bert_and_cached_features_match_the_library(tmp_path):
    name, cpu = "google/bert_uncased_L-2_H-128_A-2", torch.device("cpu")
    texts = np.array(["a fine , warm film", "dull", "not worth it"], dtype=object)
    dataset = Dataset("texts", texts, np.array([1, 0, 0]), ("bad", "good"))
    tokens = pretrained("AutoTokenizer", name)(list(texts), padding=True, return_tensors="pt")
    wanted = pretrained("AutoModel", name)(**tokens).pooler_output.detach()
    data = encode(dataset, recipe := Recipe("transformer", name), tmp_path, cpu)
    body = build(recipe, data, TARGETS[0]).body
    np.testing.assert_allclose(predict(body, torch.tensor(data.inputs)), wanted, atol=1e-5)
    frozen = encode(dataset, Recipe("probe", name), tmp_path, cpu)
    np.testing.assert_allclose(frozen.inputs, wanted, atol=1e-5)
    assert encode(dataset, Recipe("probe", name), tmp_path, cpu).seconds == frozen.seconds
