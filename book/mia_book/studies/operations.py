"""Counted floating-point operations of the convolutional settings, at the paper's scale."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from mia.benchmark.full_influence import curvature
from mia.benchmark.influence_samples import expected_products
from mia.benchmark.settings import load_setting
from mia.training.encoding import Encoded
from mia.training.networks import build
from mia.training.recipe import ModelId

_CLASSES = {"cifar10-cnn": 10, "cifar100-resnet20": 100}


def counted(work: Callable[[], Any]) -> tuple[Any, int]:
    """What `work` returns, and the operations in its convolutions and matrix products."""
    with FlopCounterMode(display=False) as counter:
        return work(), counter.get_total_flops()


def _for_each_image(network: nn.Module, data: Encoded) -> tuple[float, float]:
    """The operations of a training step, and of a product with the Gauss–Newton matrix."""
    images, labels = data.tensors(torch.device("cpu"))
    _, step = counted(lambda: network(images).sum().backward())
    vector = nn.utils.parameters_to_vector(network.parameters()).detach()
    _, product = counted(partial(curvature(network.eval(), images, labels, True), vector))
    return step / len(images), product / len(images)


def operations(iterations: float) -> dict[str, float]:
    """By task. `iterations` are those that conjugate gradients would take for each record."""
    counts, influence = {}, {}
    for name, classes in _CLASSES.items():
        setting = load_setting(name, "paper")
        data = Encoded(np.zeros((2, 32, 32, 3), np.uint8), np.arange(2), classes)
        step, product = _for_each_image(build(setting.recipe, data, ModelId(0, "shadow", 0)), data)
        members, product = (setting.pool or 0) // 2, product * setting.hessian_sample
        seen = members * setting.recipe.epochs * (setting.shadows + setting.targets)
        counts[f"{setting.title}: training"] = step * seen
        if records := setting.influence_sample * setting.influence_targets:
            sketched = expected_products(setting, members)
            influence[f"{setting.title}: influence, sketched"] = product * sketched
            influence[f"{setting.title}: influence, if solved"] = product * records * iterations
    return counts | influence
