"""Counted floating-point operations of the convolutional settings, at the paper's scale."""

import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode

from mia.benchmark.settings import load_setting
from mia.training.encoding import Encoded
from mia.training.networks import build
from mia.training.recipe import ModelId

_CLASSES = {"cifar10-cnn": 10, "cifar100-resnet20": 100}
_PASSES_PER_PRODUCT = 2  # a Hessian-vector product differentiates a forward and a backward pass


def operations(iterations: float) -> dict[str, float]:
    """By task. `iterations` are those of conjugate gradients, for each record."""
    counts = {}
    for name, classes in _CLASSES.items():
        setting, images = load_setting(name, "paper"), np.zeros((2, 32, 32, 3), np.uint8)
        data = Encoded(images, np.arange(2), classes)
        network = build(setting.recipe, data, ModelId(0, "shadow", 0))
        with FlopCounterMode(display=False) as counter:
            network(torch.from_numpy(images)).sum().backward()
        each = counter.get_total_flops() / len(images)
        seen = (setting.pool or 0) / 2 * setting.recipe.epochs * (setting.shadows + setting.targets)
        counts[f"{setting.title}: training"] = each * seen
        if records := setting.influence_sample * setting.influence_targets:
            passes = records * iterations * setting.hessian_sample * _PASSES_PER_PRODUCT
            counts[f"{setting.title}: full-network influence"] = each * passes
    return counts
