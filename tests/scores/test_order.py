"""A network's order, from arrays and a plain module."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

from mia.scores import last_layer, order
from mia.scores.gradients import Network

RNG = np.random.default_rng(0)
LABELS = np.arange(40) % 2


@pytest.mark.parametrize("width", [1, 2, 5])
def test_an_error_and_a_direction_make_up_the_gradient_of_cross_entropy(width):
    outputs = torch.tensor(RNG.normal(size=(40, width)), requires_grad=True)
    logits = F.pad(outputs, (1, 0)) if width == 1 else outputs
    losses = F.cross_entropy(logits, torch.tensor(LABELS), reduction="none")
    (gradient,) = torch.autograd.grad(losses.sum(), outputs)
    arrays = outputs.detach().numpy(), LABELS, "classification"
    errors = order.errors_of_outputs(*arrays)
    np.testing.assert_allclose(-errors[:, None] * order.signal_directions(*arrays), gradient)
    np.testing.assert_allclose(order.errors_of_losses(losses.detach().numpy(), arrays[2]), errors)


def test_an_error_and_a_direction_make_up_the_residual():
    outputs, targets = RNG.normal(size=(2, 40, 3))
    errors = order.errors_of_outputs(outputs, targets, "regression")
    directions = order.signal_directions(outputs, targets, "regression")
    np.testing.assert_allclose(errors[:, None] * directions, targets - outputs)
    squares = np.square(targets - outputs).sum(1)
    np.testing.assert_allclose(order.errors_of_losses(squares, "regression"), errors)


def separation(model, inputs, pulls, units=None):
    _, outputs = last_layer(model, inputs)
    directions = order.signal_directions(outputs, LABELS, "classification")
    network = Network.on_array(model, inputs, directions, batch_size=16)
    found = order.network_leverages(network, units)
    return order.network_order(found, pulls, distances=pulls, share=0).separation


def test_a_far_record_comes_first_unless_another_pulled_far_harder():
    inputs = RNG.normal(size=(40, 3))
    inputs[7] *= 20
    model = nn.Sequential(nn.Linear(3, 8), nn.Linear(8, 2))
    final = np.full(40, 1e-4)
    assert separation(model, inputs, order.record_pulls([final])).argmax() == 7
    early = np.where(np.arange(40) == 30, 1, 1e-4)
    assert separation(model, inputs, order.record_pulls([final, early])).argmax() == 30


def test_a_token_counts_by_how_few_hold_it_and_a_person_is_one_holder():
    tokens = np.zeros((40, 1), int)
    tokens[0] = 1
    tokens[1:5] = 2
    model = nn.Sequential(nn.EmbeddingBag(3, 4), nn.Linear(4, 2))
    alone, of_four, common = separation(model, tokens, np.ones(40))[[0, 1, 5]]
    assert alone > 2 * of_four > 4 * common
    people = np.r_[0, 1, 1, 1, 1, 2:37]
    assert separation(model, tokens, np.ones(40), people)[1] == pytest.approx(alone, rel=0.2)


def test_the_last_layer_counts_by_the_error_that_is_left_in_any_unit():
    targets = RNG.normal(size=(40, 2))
    errors = np.abs(RNG.normal(0, 0.1, 40))
    share = order.last_layer_share(errors, targets, "regression")
    assert 0 < share < 0.5
    assert order.last_layer_share(1e3 * errors, 1e3 * targets, "regression") == pytest.approx(share)
    shares = [order.last_layer_share(np.full(40, e), LABELS, "classification") for e in (0, 0.9)]
    assert shares == [0, 0.5]


def test_the_last_layer_moves_records_but_keeps_the_scale_and_ties():
    layers = np.r_[1:39, 20, 20].astype(float)
    distances = np.r_[100, np.ones(37), 2, 2]
    found = order.Leverages(layers, tables={}, weights=[])
    alone, mixed = (order.network_order(found, np.ones(40), distances, s).squares for s in (0, 0.5))
    np.testing.assert_allclose(alone, layers / layers.mean())
    assert mixed[0] > 10 * alone[0] and mixed[-1] == mixed[-2]
    np.testing.assert_allclose(np.sort(mixed), np.sort(alone), rtol=0.05)
