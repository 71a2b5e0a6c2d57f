from copy import deepcopy
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from mia.training.datasets import Dataset
from mia.training.encoding import Encoded
from mia.training.ensemble import Ensemble, train_group
from mia.training.networks import build
from mia.training.recipe import ModelId, Recipe
from tools.winograd.bindings import unmet_need
from tools.winograd.cnn import CNN
from tools.winograd.train import BODIES, fill, train

pytestmark = pytest.mark.skipif(bool(unmet_need()), reason=f"needs {unmet_need()}")

RECIPE = Recipe(
    "resnet", widths=(16, 32, 64), dropout=0.3, optimizer="sgd", learning_rate=1e-3,
    weight_decay=5e-4, batch_size=8, epochs=2, label_smoothing=0.1, precision="float32",
)  # fmt: skip
TARGET = ModelId(0, "target", 0)


@pytest.fixture(params=BODIES, ids=lambda shape: shape[0])
def recipe(request):
    model, widths = request.param
    return replace(RECIPE, model=model, widths=widths)


@pytest.fixture
def data():
    generator = np.random.default_rng(0)
    images = generator.integers(256, size=(30, 32, 32, 3), dtype=np.uint8)
    return Encoded(images, generator.integers(5, size=30), 5)


def relu_like(body, images):
    """A ReLU that takes the kernels' side for values within rounding error of zero.

    One such value on the other side would move every earlier gradient by about a percent.
    """
    if isinstance(body, CNN):
        activations, last = [source for source, _ in body.steps], body.maps
    else:
        activations = [each for block in body.blocks for each in (block.entry, block.inner)]
        last = body.blocks[-1].exit.values
    masks = [
        torch.from_numpy(np.unpackbits(each.active.numpy(), bitorder="little"))
        .view(each.before.passed_on.shape)
        .bool()
        for each in activations
    ]
    masks.append(last > 0)

    def relu(values, inplace=False):
        theirs = masks.pop(0)[:images].permute(0, 3, 1, 2)
        return values * torch.where(values.abs() < 1e-4, theirs, values > 0)

    return relu


def pooling_like(body, images):
    """A max-pooling that takes the kernels' winner among values within rounding error of it."""
    winners = [
        layer.values == layer.passed_on.repeat_interleave(2, 1).repeat_interleave(2, 2)
        for _, layer in body.steps[::2]
    ]

    def pool(maps, *arguments, **options):
        favoured = maps + 1e-4 * winners.pop(0)[:images].permute(0, 3, 1, 2)
        # Rounding makes true ties exact, so that the first of them wins.
        _, places = F.max_pool2d_with_indices(favoured.round(decimals=9), 2)
        return maps.flatten(2).gather(2, places.flatten(2)).view(places.shape)

    return pool


@pytest.mark.parametrize("dropout", [0.0, 0.3])
def test_features_gradients_and_statistics_match_float64_autodiff(
    recipe, data, dropout, monkeypatch
):
    torch.manual_seed(0)
    network = build(replace(recipe, dropout=dropout), data, TARGET).body
    for parameter in network.parameters():
        if parameter.ndim == 1:
            parameter.data += 0.3 * torch.randn_like(parameter)
            parameter.data[::3] *= -1  # a negative weight turns which value a pooling takes
    data.inputs[0] = 200  # a flat image gives it ties
    reference, body = deepcopy(network).double(), BODIES[recipe.model, recipe.widths](network, 8)
    # A full batch and then a short one, which finds the buffers in use.
    for batch in torch.tensor(data.inputs[:13]).split(8):
        pull = torch.randn(len(batch), recipe.widths[-1])
        monkeypatch.undo()
        with torch.random.fork_rng([]):
            features = body.forward(batch)
        monkeypatch.setattr(F, "relu", relu_like(body, len(batch)))
        if recipe.model == "cnn":
            monkeypatch.setattr(F, "max_pool2d", pooling_like(body, len(batch)))
        body.backward(pull)
        reference.zero_grad()
        (wanted := reference(batch)).backward(pull.double())
        torch.testing.assert_close(features, wanted.float(), atol=1e-4, rtol=0)
        for (name, ours), theirs in zip(
            network.named_parameters(), reference.parameters(), strict=True
        ):
            assert (ours.grad - theirs.grad).norm() < 1e-4 * theirs.grad.norm(), name
    for ours, theirs in zip(network.buffers(), reference.buffers(), strict=True):
        if ours.is_floating_point():
            torch.testing.assert_close(ours, theirs.float(), atol=1e-5, rtol=1e-5)


def test_the_store_gets_the_model_that_the_package_would_train(recipe, data, tmp_path):
    dataset = Dataset("noise", data.inputs, data.targets, tuple("abcde"))
    fill(ensemble := Ensemble(dataset, recipe, tmp_path, device="cpu"), [TARGET])
    (ours,), (theirs,) = ensemble.models("target", 1), train_group(recipe, data, [TARGET], "cpu")
    assert "Winograd" in ours.facts["precision"]
    np.testing.assert_allclose(ours.outputs, theirs.outputs, atol=1e-4)
    np.testing.assert_allclose(ours.epoch_losses, theirs.epoch_losses, atol=1e-4)
    for name, start in build(recipe, data, TARGET).state_dict().items():
        moved = np.linalg.norm(theirs.weights[name] - start.numpy())
        assert np.linalg.norm(ours.weights[name] - theirs.weights[name]) < 0.1 * moved, name


@pytest.mark.parametrize("change", [{"widths": (8, 16, 32)}, {"model": "cnn"}])
def test_another_architecture_is_refused(data, change):
    with pytest.raises(ValueError, match="mia benchmark"):
        train(replace(RECIPE, **change), data, TARGET)
