"""The body of the package's ResNet-20, run forward and backward by the C++ kernels."""

import ctypes
import shutil
import subprocess
import tempfile
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

_EVALUATE, _TRAIN, _BACKWARD = range(3)


def unmet_need() -> str | None:
    """What this machine lacks to run the kernels, if anything."""
    if torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"):
        return "an x86 processor with AVX2"
    return None if shutil.which("g++") else "g++ on PATH"


@cache
def kernels() -> ctypes.CDLL:
    """Compile and load the kernels. Their buffers are static, so a process runs one at a time."""
    if need := unmet_need():
        raise RuntimeError(f"These kernels need {need}. `mia benchmark` trains without them.")
    source = Path(__file__).with_name("kernels.cpp")
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder, "kernels.so")
        options = ["-std=c++20", "-O2", "-march=native", "-shared", "-fPIC"]
        subprocess.run(["g++", *options, source, "-o", library], check=True)
        return ctypes.CDLL(str(library))


def _pointers(*names: str) -> list[tuple[str, Any]]:
    return [(name, ctypes.c_void_p) for name in names]


class _Output(ctypes.Structure):
    _fields_ = (
        *_pointers("weight", "norm_weight", "norm_bias"),
        *_pointers("weight_gradient", "norm_weight_gradient", "norm_bias_gradient"),
        *_pointers("running_mean", "running_var", "values", "affine", "sums", "moments"),
        *_pointers("gradient"),
    )


class _Input(ctypes.Structure):
    _fields_ = (
        *_pointers("before", "skip", "skip_affine", "values", "active", "gradient", "random"),
        ("threshold", ctypes.c_int),
        ("gain", ctypes.c_float),
    )


class _Layer:
    """A convolution and its batch norm."""

    def __init__(self, convolution: Any, norm: Any, images: int) -> None:
        self.width = convolution.out_channels
        side = 32 * 16 // self.width
        self.values = torch.zeros(images, side, side, self.width)
        self.affine = torch.zeros(4, self.width)
        self.statistics = torch.zeros(2, 2, self.width, dtype=torch.float64)
        parameters = convolution.weight, norm.weight, norm.bias
        for parameter in parameters:
            parameter.grad = torch.zeros_like(parameter)
        shared = *parameters, *(p.grad for p in parameters), norm.running_mean, norm.running_var
        own = self.values, self.affine, *self.statistics
        self.output = _Output(*(tensor.data_ptr() for tensor in (*shared, *own)))
        self.pointer = ctypes.byref(self.output)


class _Activation:
    """A convolution's input. With a `skip` (values and affine), it is a block's result."""

    def __init__(
        self, before: _Layer, gradient: torch.Tensor, skip: tuple[torch.Tensor, torch.Tensor] | None
    ) -> None:
        self.before, self.gradient, self.skip = before, gradient, skip
        self.active = torch.zeros(before.values.numel() // 8, dtype=torch.uint8)
        self.input = _Input(
            before=ctypes.addressof(before.output),
            active=self.active.data_ptr(),
            gradient=gradient.data_ptr(),
            gain=1,
        )
        self.pointer = ctypes.byref(self.input)
        before.output.gradient = gradient.data_ptr()
        if skip:
            self.values = torch.zeros_like(before.values)
            self.input.values = self.values.data_ptr()
            self.input.skip, self.input.skip_affine = skip[0].data_ptr(), skip[1].data_ptr()

    def drop(self, rate: float) -> None:
        """Seed the mask as the package's dropout does."""
        self.input.threshold, self.input.gain = round(rate * 2**16), 1 / (1 - rate)
        if rate:
            self.random = np.random.SFC64(int(torch.randint(2**62, ()))).state["state"]["state"]
            self.input.random = self.random.ctypes.data


class _Block:
    """A residual block. Its `exit` is computed by the convolution that reads it."""

    def __init__(self, module: Any, entry: _Activation) -> None:
        first, first_norm, _, self.dropout, second, second_norm = module.branch
        images, self.entry = len(entry.values), entry
        self.first = _Layer(first, first_norm, images)
        self.second = _Layer(second, second_norm, images)
        # The backward pass has read an image's values by the time it writes this gradient.
        self.inner = _Activation(self.first, self.second.values, None)
        self.opening = [self.first]
        if isinstance(module.shortcut, nn.Identity):
            identity = torch.tensor([[1.0], [0.0]]).repeat(1, self.first.width)
            self.exit = _Activation(self.second, entry.gradient, (entry.values, identity))
        else:
            shortcut = _Layer(module.shortcut[0], module.shortcut[1], images)
            gradient = torch.zeros_like(shortcut.values)
            self.exit = _Activation(self.second, gradient, (shortcut.values, shortcut.affine))
            shortcut.output.gradient = gradient.data_ptr()
            self.opening.append(shortcut)

    def run(self, mode: int, images: int) -> None:
        steps = [(self.entry, self.opening), (self.inner, [self.second])]
        if mode == _BACKWARD:
            steps.reverse()
            for shortcut in self.opening[1:]:
                kernels().gradient_sums(shortcut.width, shortcut.pointer, images)
        for source, layers in steps:
            kernel = kernels().halve if len(layers) == 2 else kernels().convolve
            outputs = (layer.pointer for layer in layers)
            kernel(mode, source.before.width, source.pointer, *outputs, images)


class Body:
    """Runs `body` on at most `images` 32×32 images at a time.

    The kernels work in the memory of its parameters and their gradients, so neither may be
    replaced afterwards, as ``zero_grad`` would.
    """

    def __init__(self, body: nn.Sequential, images: int) -> None:
        self.module = body.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.pixels, convolution, norm, _, *blocks, _ = body
        self.pictures = torch.zeros(images, 34, 34, 3)
        self.stem = _Layer(convolution, norm, images)
        no_skip = self.stem.values, torch.zeros(2, self.stem.width)
        entry = _Activation(self.stem, torch.zeros_like(self.stem.values), no_skip)
        self.blocks = []
        for module in blocks:
            self.blocks.append(block := _Block(module, entry))
            entry = block.exit

    def _run_stem(self, mode: int) -> None:
        pictures = ctypes.c_void_p(self.pictures.data_ptr())
        kernels().stem(mode, pictures, self.stem.pointer, self.images)

    def forward(self, batch: torch.Tensor) -> torch.Tensor:
        """The features that the head reads."""
        self.images = images = len(batch)
        self.pictures[:images, 1:-1, 1:-1] = self.pixels(batch).permute(0, 2, 3, 1)
        mode = _TRAIN if self.module.training else _EVALUATE
        for block in self.blocks:
            block.inner.drop(block.dropout.p if mode == _TRAIN else 0.0)
        self._run_stem(mode)
        for block in self.blocks:
            block.run(mode, images)
        scale, shift = block.second.affine[:2]
        maps = block.exit.values[:images]
        torch.addcmul(shift, block.second.values[:images], scale, out=maps)
        return maps.add_(block.entry.values[:images]).relu_().flatten(1, 2).mean(1)

    def backward(self, gradient: torch.Tensor) -> None:
        """Set each parameter's gradient, from that of the last `forward`'s features."""
        last, images = self.blocks[-1], self.images
        maps = torch.sign(last.exit.values[:images], out=last.exit.gradient[:images])
        maps *= gradient[:, None, None] / maps.shape[1] ** 2
        kernels().gradient_sums(last.second.width, last.second.pointer, images)
        for block in reversed(self.blocks):
            block.run(_BACKWARD, images)
        self._run_stem(_BACKWARD)
