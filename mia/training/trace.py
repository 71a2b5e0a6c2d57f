"""Telling a change in the code of a training from another machine's rounding.

A *trace* is what two trainings show of the code, on the two halves of a pool and from one seed:

- the optimizer's settings at every step;
- the first step's gradient, in which rounding errors have had no time to grow;
- the outputs at the end.

The same code gives the very same trace on the same machine. On another, the outputs may drift far,
but no further than training on other records takes them.
"""

import hashlib
import sys
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.nn import functional as F
from torch.optim.optimizer import register_optimizer_step_pre_hook

from mia._devices import hardware_name
from mia.training.recipe import ModelId

WITNESS = ModelId(0, "check", 10**6)  # the model that a trace watches. No ensemble has it.
_LENGTH = 1021  # of a summary. It is a prime, so that no layer's shape lines up with it.
# How far rounding moves a first gradient, as a share of its length. A GPU may add in any order.
_ON_ONE_MACHINE = {"cpu": 1e-5, "cuda": 2e-3}
_BETWEEN_MACHINES = 0.02
_NOT_SETTINGS = ("params", "param_names", "foreach", "fused", "capturable")


def _digest(*parts: Any) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:8]


def _summary(values: torch.Tensor) -> np.ndarray:
    """Fold any number of values into a few sums, which keep distances roughly as they are."""
    values = values.detach().flatten().double().nan_to_num(0, 0, 0)
    return F.pad(values, (0, -len(values) % _LENGTH)).view(-1, _LENGTH).sum(0).cpu().numpy()


def _relative_gap(new: np.ndarray, old: np.ndarray, unit: np.ndarray) -> float:
    return float(np.linalg.norm(new - old) / (np.linalg.norm(unit) or 1))


def is_same_model(new: np.ndarray, old: np.ndarray, other: np.ndarray, *, is_exact: bool) -> bool:
    """Return whether `new` outputs are the `old` ones, to rounding. `other` had other records."""
    if new.shape != old.shape:
        return False
    return _relative_gap(new, old, other - old) < (1e-3 if is_exact else 1)


@dataclass(frozen=True, eq=False)
class Trace:
    """What a training shows of its code."""

    arithmetic: str  # the kind of device, and a digest of how this machine rounds
    settings: str  # a digest
    values: np.ndarray  # three summaries: the first gradient, and the outputs of the two models
    code: str = ""  # `code_digest` of a user's function

    @property
    def facts(self) -> dict[str, str]:
        return {"arithmetic": self.arithmetic, "settings": self.settings, "code": self.code}

    @property
    def digest(self) -> str:
        return _digest(self.settings, self.code, self.values.tobytes())

    def matches(self, old: "Trace") -> bool:
        """Return whether this is the code that left the trace `old`, to rounding."""
        same_python = self.code.partition(":")[0] == old.code.partition(":")[0]
        if self.settings != old.settings or (same_python and self.code != old.code):
            return False
        is_elsewhere, start, _ = self.distance(old)
        allowed = _ON_ONE_MACHINE[self.arithmetic.partition("-")[0]]
        if start > (_BETWEEN_MACHINES if is_elsewhere else allowed):
            return False
        outputs, old_outputs = self.values[1:], old.values[1:]
        of_other_half = old_outputs[::-1]
        # A training that starts with the very same bits has no rounding to blame for its end.
        is_exact = not is_elsewhere and start == 0
        return is_same_model(outputs, old_outputs, of_other_half, is_exact=is_exact)

    def distance(self, old: "Trace") -> tuple[bool, float, float]:
        """Return whether `old` is another machine's, and the gaps in gradient and in outputs."""
        start = _relative_gap(self.values[0], old.values[0], old.values[0])
        end = _relative_gap(self.values[1:], old.values[1:], old.values[1:])
        return self.arithmetic != old.arithmetic, start, end

    def match_among(self, earlier: Sequence["Trace"]) -> "Trace | None":
        """Return one code's trace that matches. One from this machine overrules all others."""
        from_here = [each for each in earlier if each.arithmetic == self.arithmetic]
        return min(filter(self.matches, from_here or earlier), key=self.distance, default=None)


def _arithmetic(device: torch.device) -> str:
    """Name how a device rounds, by its make and by the last bits of a few common operations."""
    values = torch.arange(4 * 16**3, device=device).mul(0.37).sin().view(4, 16, 16, 16)
    matrix = values.view(128, 128)
    results = F.conv2d(values, values[:, :, :3, :3]), matrix @ matrix, matrix.softmax(1)
    bits = [each.cpu().numpy().tobytes() for each in results]
    machine = (
        hardware_name(device),
        torch.__version__,
        torch.get_num_threads(),
        sys.version_info[:2],
    )
    return f"{device.type}-{_digest(*machine, *bits)}"


def _setting(value: Any) -> Any:
    """Return an optimizer's setting without its last digits, which may depend on the machine."""
    if isinstance(value, list | tuple):
        return [_setting(each) for each in value]
    if isinstance(value, int | float) or (torch.is_tensor(value) and value.numel() == 1):
        return f"{float(value):.6g}"
    return value if isinstance(value, str) else None


def take_trace(
    outputs: Callable[[np.ndarray], np.ndarray], pool: int, device: torch.device
) -> Trace:
    """Watch two calls of `outputs`, which trains on a mask of the pool and predicts all of it."""
    steps: list[str] = []
    gradients: list[np.ndarray] = []
    thread = threading.current_thread()

    def watch(optimizer: torch.optim.Optimizer, *_: Any) -> None:
        if threading.current_thread() is not thread:
            return
        for group in optimizer.param_groups:
            values = {k: _setting(v) for k, v in group.items() if k not in _NOT_SETTINGS}
            # Without those that are off, so that a new option of PyTorch's is no change.
            used = sorted((k, v) for k, v in values.items() if v not in (None, "0"))
            steps.append(_digest(type(optimizer).__name__, used))
        if not gradients:
            weights = (weight for group in optimizer.param_groups for weight in group["params"])
            gradients.extend(_summary(w.grad.to_dense()) for w in weights if w.grad is not None)

    half = WITNESS.members(pool)
    with register_optimizer_step_pre_hook(watch):
        ends = [_summary(torch.tensor(outputs(members))) for members in (half, ~half)]
    # Without a gradient before a step, the training is taken to be too direct for errors to grow.
    start = np.sum(gradients, axis=0) if gradients else ends[0] - ends[1]
    return Trace(_arithmetic(device), _digest(steps), np.array([start, *ends]))
