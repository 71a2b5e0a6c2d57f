"""Compiles the C++ kernels, and holds the memory that they work in."""

import ctypes
import shutil
import subprocess
import tempfile
from abc import ABC, abstractmethod
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

EVALUATE, TRAIN, BACKWARD = range(3)


def unmet_need() -> str | None:
    """What this machine lacks to run the kernels, if anything."""
    if torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"):
        return "an x86 processor with AVX2"
    return None if shutil.which("g++") else "g++ on PATH"


@cache
def kernels(network: str) -> ctypes.CDLL:
    """Compile and load a network's kernels. Their buffers are static, so only one runs at once."""
    if need := unmet_need():
        raise RuntimeError(f"These kernels need {need}. `mia benchmark` trains without them.")
    source = Path(__file__).with_name(f"{network}.cpp")
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder, f"{network}.so")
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
        *_pointers("gradient", "pooled"),
    )


class _Input(ctypes.Structure):
    _fields_ = (
        *_pointers("before", "skip", "skip_affine", "values", "active", "gradient", "random"),
        ("threshold", ctypes.c_int),
        ("gain", ctypes.c_float),
    )


class Layer:
    """A convolution and its batch norm."""

    def __init__(self, convolution: Any, norm: Any, images: int, side: int) -> None:
        self.width, self.side = convolution.out_channels, side
        self.passed_on = self.values = torch.zeros(images, side, side, self.width)
        self.affine = torch.zeros(4, self.width)
        self.statistics = torch.zeros(2, 2, self.width, dtype=torch.float64)
        parameters = convolution.weight, norm.weight, norm.bias
        for parameter in parameters:
            parameter.grad = torch.zeros_like(parameter)
        shared = *parameters, *(p.grad for p in parameters), norm.running_mean, norm.running_var
        own = self.values, self.affine, *self.statistics
        self.output = _Output(*(tensor.data_ptr() for tensor in (*shared, *own)))
        self.pointer = ctypes.byref(self.output)

    def add_pooling(self) -> None:
        """Pass on only the value that wins each 2×2 window."""
        self.passed_on = torch.zeros_like(self.values[:, ::2, ::2])
        self.output.pooled = self.passed_on.data_ptr()


class Activation:
    """A convolution's input. With a `skip` (values and affine), it is a block's result."""

    def __init__(
        self,
        before: Layer,
        gradient: torch.Tensor,
        skip: tuple[torch.Tensor, torch.Tensor] | None = None,
        dropout: Any = None,
    ) -> None:
        self.before, self.gradient, self.skip, self.dropout = before, gradient, skip, dropout
        self.active = torch.zeros(before.passed_on.numel() // 8, dtype=torch.uint8)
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

    def seed_dropout(self) -> None:
        """Seed the next pass's mask, if there is one, as the package's dropout does."""
        rate = self.dropout.p if self.dropout and self.dropout.training else 0.0
        self.input.threshold, self.input.gain = round(rate * 2**16), 1 / (1 - rate)
        if rate:
            self.random = np.random.SFC64(int(torch.randint(2**62, ()))).state["state"]["state"]
            self.input.random = self.random.ctypes.data


class Body(ABC):
    """Runs a network's `body` on at most `images` 32×32 images at a time.

    The kernels work in the memory of its parameters and their gradients, so neither may be
    replaced afterwards, as ``zero_grad`` would.
    """

    def __init__(self, body: nn.Sequential, images: int, library: ctypes.CDLL) -> None:
        self.module = body.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.library = library
        self.pictures = torch.zeros(images, 34, 34, 3)
        self.stem = Layer(body[1], body[2], images, side=32)

    def begin(self, batch: torch.Tensor) -> int:
        """Run the stem on `batch`, and return the mode of this pass."""
        self.images = len(batch)
        self.pictures[: self.images, 1:-1, 1:-1] = self.module[0](batch).permute(0, 2, 3, 1)
        mode = TRAIN if self.module.training else EVALUATE
        self.run_stem(mode)
        return mode

    def run_stem(self, mode: int) -> None:
        pictures = ctypes.c_void_p(self.pictures.data_ptr())
        self.library.stem(mode, pictures, self.stem.pointer, self.images)

    @abstractmethod
    def forward(self, batch: torch.Tensor) -> torch.Tensor:
        """The features that the head reads."""

    @abstractmethod
    def backward(self, gradient: torch.Tensor) -> None:
        """Set each parameter's gradient, from that of the last `forward`'s features."""
