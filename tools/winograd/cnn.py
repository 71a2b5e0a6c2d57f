"""The body of the package's CNN, run forward and backward by the C++ kernels."""

import torch
from torch import nn

from tools.winograd.bindings import BACKWARD, Activation, Body, Layer, kernels

_MODULES_PER_BLOCK = 8


class CNN(Body):
    """Widths 32, 64 and 128. PyTorch runs what follows the last pooling, which is little."""

    def __init__(self, body: nn.Sequential, images: int) -> None:
        super().__init__(body, images, kernels("cnn"))
        self.steps: list[tuple[Activation, Layer]] = []
        self.last = self.stem
        for at, side in zip(range(1, len(body), _MODULES_PER_BLOCK), (32, 16, 8), strict=False):
            if self.steps:
                gradient = torch.zeros_like(self.last.passed_on)
                entry = Activation(self.last, gradient, dropout=body[at - 1])
                self._add(entry, Layer(body[at], body[at + 1], images, side))
            second = Layer(body[at + 3], body[at + 4], images, side)
            second.add_pooling()
            # The backward pass has read an image's values by the time it writes this gradient.
            self._add(Activation(self.last, second.values), second)
        self.tail = body[-4:]
        self.last_gradient = torch.zeros_like(self.last.passed_on)
        self.last.output.gradient = self.last_gradient.data_ptr()

    def _add(self, source: Activation, layer: Layer) -> None:
        self.steps.append((source, layer))
        self.last = layer

    def forward(self, batch: torch.Tensor) -> torch.Tensor:
        mode = self.begin(batch)
        for number, (source, layer) in enumerate(self.steps):
            source.seed_dropout()
            self.library.convolve(mode, number, source.pointer, layer.pointer, self.images)
        scale, shift = self.last.affine[:2]
        self.maps = torch.addcmul(shift, self.last.passed_on[: self.images], scale).requires_grad_()
        features: torch.Tensor = self.tail(self.maps.permute(0, 3, 1, 2))
        self.features = features
        return features.detach()

    def backward(self, gradient: torch.Tensor) -> None:
        (self.last_gradient[: self.images],) = torch.autograd.grad(
            self.features, self.maps, gradient
        )
        self.library.last_gradient_sums(self.last.pointer, self.images)
        for number, (source, layer) in reversed(list(enumerate(self.steps))):
            self.library.convolve(BACKWARD, number, source.pointer, layer.pointer, self.images)
        self.run_stem(BACKWARD)
