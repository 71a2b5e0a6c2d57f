"""The body of the package's ResNet-20, run forward and backward by the C++ kernels."""

from ctypes import CDLL
from typing import Any

import torch
from torch import nn

from tools.winograd.bindings import BACKWARD, Activation, Body, Layer, kernels


class _Block:
    """A residual block. Its `exit` is computed by the convolution that reads it."""

    def __init__(self, module: Any, entry: Activation) -> None:
        first, first_norm, _, dropout, second, second_norm = module.branch
        images, self.entry = len(entry.values), entry
        side = entry.before.side // first.stride[0]
        self.first = Layer(first, first_norm, images, side)
        self.second = Layer(second, second_norm, images, side)
        # The backward pass has read an image's values by the time it writes this gradient.
        self.inner = Activation(self.first, self.second.values, dropout=dropout)
        self.opening = [self.first]
        if isinstance(module.shortcut, nn.Identity):
            identity = torch.tensor([[1.0], [0.0]]).repeat(1, self.first.width)
            self.exit = Activation(self.second, entry.gradient, (entry.values, identity))
        else:
            shortcut = Layer(module.shortcut[0], module.shortcut[1], images, side)
            gradient = torch.zeros_like(shortcut.values)
            self.exit = Activation(self.second, gradient, (shortcut.values, shortcut.affine))
            shortcut.output.gradient = gradient.data_ptr()
            self.opening.append(shortcut)

    def run(self, library: CDLL, mode: int, images: int) -> None:
        steps = [(self.entry, self.opening), (self.inner, [self.second])]
        if mode == BACKWARD:
            steps.reverse()
            for shortcut in self.opening[1:]:
                library.gradient_sums(shortcut.width, shortcut.pointer, images)
        for source, layers in steps:
            kernel = library.halve if len(layers) == 2 else library.convolve
            outputs = (layer.pointer for layer in layers)
            kernel(mode, source.before.width, source.pointer, *outputs, images)


class ResNet(Body):
    """Widths 16, 32 and 64."""

    def __init__(self, body: nn.Sequential, images: int) -> None:
        super().__init__(body, images, kernels("resnet"))
        no_skip = self.stem.values, torch.zeros(2, self.stem.width)
        entry = Activation(self.stem, torch.zeros_like(self.stem.values), no_skip)
        self.blocks = []
        for module in body[4:-1]:
            self.blocks.append(block := _Block(module, entry))
            entry = block.exit

    def forward(self, batch: torch.Tensor) -> torch.Tensor:
        mode, images = self.begin(batch), len(batch)
        for block in self.blocks:
            block.inner.seed_dropout()
            block.run(self.library, mode, images)
        scale, shift = block.second.affine[:2]
        maps = block.exit.values[:images]
        torch.addcmul(shift, block.second.values[:images], scale, out=maps)
        return maps.add_(block.entry.values[:images]).relu_().flatten(1, 2).mean(1)

    def backward(self, gradient: torch.Tensor) -> None:
        last, images = self.blocks[-1], self.images
        maps = torch.sign(last.exit.values[:images], out=last.exit.gradient[:images])
        maps *= gradient[:, None, None] / maps.shape[1] ** 2
        self.library.gradient_sums(last.second.width, last.second.pointer, images)
        for block in reversed(self.blocks):
            block.run(self.library, BACKWARD, images)
        self.run_stem(BACKWARD)
