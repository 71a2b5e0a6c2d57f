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
from tools.winograd.resnet import Body, unmet_need
from tools.winograd.train import fill, train

pytestmark = pytest.mark.skipif(bool(unmet_need()), reason=f"needs {unmet_need()}")

RECIPE = Recipe(
    "resnet", widths=(16, 32, 64), dropout=0.3, optimizer="sgd", learning_rate=1e-3,
    weight_decay=5e-4, batch_size=8, epochs=2, label_smoothing=0.1, precision="float32",
)  # fmt: skip
TARGET = ModelId(0, "target", 0)


@pytest.fixture
def data():
    generator = np.random.default_rng(0)
    images = generator.integers(256, size=(30, 32, 32, 3), dtype=np.uint8)
    return Encoded(images, generator.integers(5, size=30), 5)


def relu_like(body, images):
    """A ReLU that takes the kernels' side for values within rounding error of zero.

    One such value on the other side would move every earlier gradient by about a percent.
    """
    activations = [each for block in body.blocks for each in (block.entry, block.inner)]
    masks = [
        torch.from_numpy(np.unpackbits(each.active.numpy(), bitorder="little"))
        .view(each.before.values.shape)
        .bool()
        for each in activations
    ]
    masks.append(body.blocks[-1].exit.values > 0)

    def relu(values, inplace=False):
        theirs = masks.pop(0)[:images].permute(0, 3, 1, 2)
        return values * torch.where(values.abs() < 1e-4, theirs, values > 0)

    return relu


@pytest.mark.parametrize("dropout", [0.0, 0.3])
def test_features_gradients_and_statistics_match_float64_autodiff(data, dropout, monkeypatch):
    network = build(replace(RECIPE, dropout=dropout), data, TARGET).body
    for parameter in network.parameters():
        if parameter.ndim == 1:
            parameter.data += 0.3 * torch.randn_like(parameter)
    reference, body = deepcopy(network).double(), Body(network, 8)
    # A full batch and then a short one, which finds the buffers in use.
    for batch in torch.tensor(data.inputs[:13]).split(8):
        pull = torch.randn(len(batch), 64)
        with torch.random.fork_rng([]):
            features = body.forward(batch)
        monkeypatch.setattr(F, "relu", relu_like(body, len(batch)))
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


def test_the_store_gets_the_model_that_the_package_would_train(data, tmp_path):
    dataset = Dataset("noise", data.inputs, data.targets, tuple("abcde"))
    fill(ensemble := Ensemble(dataset, RECIPE, tmp_path, device="cpu"), [TARGET])
    (ours,), (theirs,) = ensemble.models("target", 1), train_group(RECIPE, data, [TARGET], "cpu")
    assert "Winograd" in ours.facts["precision"]
    np.testing.assert_allclose(ours.outputs, theirs.outputs, atol=1e-4)
    np.testing.assert_allclose(ours.epoch_losses, theirs.epoch_losses, atol=1e-4)
    for name, start in build(RECIPE, data, TARGET).state_dict().items():
        moved = np.linalg.norm(theirs.weights[name] - start.numpy())
        assert np.linalg.norm(ours.weights[name] - theirs.weights[name]) < 0.1 * moved, name


@pytest.mark.parametrize("change", [{"widths": (8, 16, 32)}, {"model": "cnn"}])
def test_another_architecture_is_refused(data, change):
    with pytest.raises(ValueError, match="mia benchmark"):
        train(replace(RECIPE, **change), data, TARGET)
