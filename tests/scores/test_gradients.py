"""Each record's gradient in each layer, against one backward pass per record."""

from unittest.mock import Mock

import numpy as np
import pytest
import torch
from token_networks import LABELS, LAYOUTS, TOKENS, Net, bert_with_inputs
from torch import nn

from mia.scores import all_layers
from mia.scores.gradients import Network
from mia.scores.head import as_batch
from mia.scores.order import signal_directions

UNITS = np.arange(30)


def network_of(net, inputs, batch_size=64):
    with torch.no_grad():
        outputs = net(as_batch(inputs, net)).cpu().numpy()
    directions = signal_directions(outputs, LABELS, "classification")
    return Network.on_array(net, inputs, directions, batch_size)


def one_by_one(outputs, weight):
    """Return each record's gradient of its margin in `weight`."""

    def margin(i):
        logits = outputs([i])[0]
        return logits[LABELS[i]] - logits[np.arange(3) != LABELS[i]].logsumexp(0)

    return torch.stack([torch.autograd.grad(margin(i), weight)[0] for i in range(30)]).cpu()


def dense(entries):
    table = np.zeros((30, 60))
    table[entries["record"], entries["token"]] = entries["length"]
    return table


@pytest.mark.parametrize("batch_size", [9, 64])  # as many records as tokens, too
@pytest.mark.parametrize("layout", LAYOUTS)
def test_gradients_in_a_table_are_each_records_own(layout, batch_size):
    net = Net(layout)
    tables = all_layers.first_pass(network_of(net, TOKENS, batch_size), UNITS)[1]
    assert list(tables) == ["table.weight"] and all(p.grad is None for p in net.parameters())
    expected = one_by_one(lambda i: net(torch.tensor(TOKENS[i])), net.table.weight).norm(dim=2)
    np.testing.assert_allclose(dense(entries := tables["table.weight"]), expected, 1e-3, 1e-6)
    assert entries["holders"].tolist() == (expected > 0).sum(0)[entries["token"]].tolist()


def test_a_transformers_words_are_found_under_inference_mode():
    net, inputs = bert_with_inputs()
    directions = signal_directions(net(**inputs).logits.detach().numpy(), LABELS, "classification")
    network = Network(net, [inputs], lambda batch: net(**batch).logits, directions)
    with torch.inference_mode():
        factors, tables = all_layers.first_pass(network, UNITS)
    assert [name.split(".")[2] for name in tables] == ["word_embeddings", "token_type_embeddings"]
    assert len(factors) == sum(isinstance(module, nn.Linear) for module in net.modules())
    expected = one_by_one(
        lambda i: net(**{key: value[i] for key, value in inputs.items()}).logits,
        net.get_input_embeddings().weight,
    )
    np.testing.assert_allclose(dense(next(iter(tables.values()))), expected.norm(dim=2), 1e-2, 1e-7)


def test_a_transformers_later_batches_are_passed_back_once(monkeypatch):
    net, inputs = bert_with_inputs()
    batches = [{key: value[i : i + 6] for key, value in inputs.items()} for i in range(0, 30, 6)]
    network = Network(net, batches, lambda batch: net(**batch).logits, np.ones((30, 3)))
    monkeypatch.setattr(torch.autograd, "grad", grad := Mock(wraps=torch.autograd.grad))
    all_layers.first_pass(network, UNITS)
    assert grad.call_count == len(batches) + 1  # that one finds out whose each row is


class Twice(nn.Module):
    """Uses one layer twice, once with time first."""

    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(5, 5)

    def forward(self, x):
        return self.layer(self.layer(x.transpose(0, 1)).tanh().mean(0))


def gpt_linear():
    layer = pytest.importorskip("transformers.pytorch_utils").Conv1D(6, 5)
    nn.init.normal_(layer.weight)
    return layer


BODIES = {
    "linear": (lambda: nn.Linear(5, 6), (5,)),
    "linear on each position": (lambda: nn.Linear(5, 6), (7, 5)),
    "used twice": (Twice, (4, 5)),
    "GPT-2's linear": (gpt_linear, (2, 5)),
    "1d": (lambda: nn.Conv1d(3, 4, 3, dilation=2, padding="same"), (3, 9)),
    "2d": (lambda: nn.Conv2d(3, 4, (2, 3), 2, 1), (3, 6, 7)),
    "reflected": (lambda: nn.Conv2d(3, 4, 3, padding=1, padding_mode="reflect"), (3, 4, 4)),
    "grouped": (lambda: nn.Conv2d(4, 6, 3, groups=2), (4, 5, 5)),
    "3d": (lambda: nn.Conv3d(2, 3, 2), (2, 3, 3, 3)),
}


def dense_leverages(net, inputs, weight, sums):
    """Return gᵀ (B ⊗ A ⊗ I)⁻¹ g from whole matrices, where A and B are the damped factors."""
    gradients = one_by_one(lambda i: net(inputs[i]), weight).double()
    a, b = (each.double().cpu() for each in (sums.inputs / sums.rows, sums.gradients))
    a, b = (each.diag() if each.ndim == 1 else each for each in (a, b))
    a, b = (each + 0.1 * each.diag().mean() * torch.eye(len(each)) for each in (a, b))
    if weight.shape[0] != len(b):  # GPT-2 keeps it transposed
        gradients = gradients.mT
    groups = len(a) // gradients.shape[2]
    blocks = [
        each.diag().view(groups, -1).diag_embed() if groups > 1 else [each] for each in (b, a)
    ]
    kernel = torch.eye(weight[0, 0].numel())
    fisher = torch.block_diag(*(x.kron(y).kron(kernel) for x, y in zip(*blocks, strict=True)))
    return ((gradients.flatten(1) @ fisher.inverse()) * gradients.flatten(1)).sum(1).numpy()


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("body", BODIES)
def test_leverage_is_that_of_dense_autodiff(body, device):
    make, shape = BODIES[body]
    inputs, net = torch.randn(30, *shape), nn.Sequential(make(), nn.Tanh(), nn.Flatten())
    net.append(nn.Linear(net(inputs).shape[1], 3)).to(device)
    network = network_of(net, inputs, 7)
    factors, weights = all_layers.first_pass(network, UNITS)[0], dict(net.named_parameters())
    assert len(factors) == 2
    expected = sum(
        dense_leverages(net, inputs.to(device), weights[name], sums)
        for (name, _), sums in factors.items()
    )
    np.testing.assert_allclose(all_layers.leverages(network, factors), expected, 1e-2)


@pytest.mark.parametrize("widest", [1024, 4])
def test_the_factors_are_second_moments_of_inputs_and_gradients(widest, monkeypatch):
    monkeypatch.setattr(all_layers, "_WIDEST", widest)
    inputs, net = torch.randn(30, 5), nn.Sequential(nn.Linear(5, 6), nn.Tanh(), nn.Linear(6, 3))
    sums = all_layers.first_pass(network_of(net, inputs, 7), UNITS)[0]["0.weight", (6, 5)]
    gradients = one_by_one(lambda i: net(inputs[i]), net[0].bias)
    for factor, rows in zip((sums.inputs, sums.gradients), (inputs, gradients), strict=True):
        expected = rows.T @ rows
        torch.testing.assert_close(factor, expected if widest > 6 else expected.diag())
    assert sums.rows == 30


@pytest.mark.parametrize("layout", ["mean bag", "reordered"])
def test_a_first_batch_that_looks_regular_says_nothing_of_the_others(layout):
    lengths = np.r_[[4] * 5, np.tile([2, 6, 4, 7, 1], 5)]  # each batch has as many tokens
    tokens = np.random.default_rng(0).integers(1, 60, (30, 9)) * (np.arange(9) < lengths[:, None])
    tokens[:5, 0] = np.arange(1, 6)
    net = Net(layout)
    entries = all_layers.first_pass(network_of(net, tokens, 5), UNITS)[1]["table.weight"]
    expected = one_by_one(lambda i: net(torch.tensor(tokens[i])), net.table.weight).norm(dim=2)
    np.testing.assert_allclose(dense(entries), expected, 1e-3, 1e-6)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_the_projections_of_pytorchs_attention_count(device):
    block = nn.TransformerEncoderLayer(4, 2, 6, batch_first=True)
    net = nn.Sequential(block, nn.Flatten(), nn.Linear(20, 3)).eval().to(device)
    inputs = torch.randn(30, 5, 4)
    network = network_of(net, inputs, 7)
    factors, weights = all_layers.first_pass(network, UNITS)[0], dict(net.named_parameters())
    assert sum("self_attn" in name for name, _ in factors) == 2
    expected = sum(
        dense_leverages(net, inputs.to(device), weights[name], sums)
        for (name, _), sums in factors.items()
    )
    np.testing.assert_allclose(all_layers.leverages(network, factors), expected, 1e-2)
