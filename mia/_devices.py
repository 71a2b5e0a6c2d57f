"""Choosing a PyTorch device, naming it, and timing work on it."""

import platform
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import torch


def resolve_device(device: str | torch.device = "auto") -> torch.device:
    """Turn "auto", "cpu", "cuda" or "cuda:N" into a device that exists on this machine."""
    if device == "auto":
        device = "cuda" if torch.cuda.is_available() else "cpu"
    advice = 'Use "auto", "cpu", "cuda" or "cuda:N".'
    try:
        chosen = torch.device(device)
    except (RuntimeError, TypeError) as error:
        raise ValueError(f"device={device!r} is not a device. {advice}") from error
    if chosen.type not in ("cpu", "cuda"):
        raise ValueError(f"device={device!r} is not supported: scores need float64. {advice}")
    if chosen.type == "cuda" and (chosen.index or 0) >= torch.cuda.device_count():
        raise ValueError(
            f"device={device!r} is not available: PyTorch sees {torch.cuda.device_count()} CUDA "
            'devices. Use device="cpu", or check the driver and CUDA_VISIBLE_DEVICES.'
        )
    if chosen.type == "cuda":
        _check_kernels(chosen)
    return chosen


@cache
def _check_kernels(device: torch.device) -> None:
    """Refuse a card that PyTorch lists but has no code for."""
    try:
        torch.ones(1, device=device).add_(1).item()
    except RuntimeError as error:
        if "no kernel image" not in str(error):
            raise
        raise ValueError(
            f"PyTorch {torch.__version__} does not support the {hardware_name(device)}. Install "
            'a build for it from pytorch.org, or use the device "cpu".'
        ) from error


@contextmanager
def exact_float32() -> Iterator[None]:
    """Run convolutions without TF32, and by deterministic cuDNN algorithms."""
    with torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False):
        yield


@contextmanager
def threads(count: int) -> Iterator[None]:
    """Run PyTorch on `count` threads."""
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def _processor_info(field: str) -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    return next((line.partition(":")[2].strip() for line in lines if line.startswith(field)), "")


def has_fast_bfloat16(device: torch.device) -> bool:
    """Return whether the hardware multiplies in bfloat16. Emulation is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    flags = set(_processor_info("flags").split())
    return device.type == "cpu" and bool(flags & {"avx512_bf16", "amx_bf16"})


def hardware_name(device: torch.device) -> str:
    """Return the make of the processor or GPU, for a run's record."""
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return _processor_info("model name") or platform.processor() or platform.machine()


def device_seconds(device: torch.device) -> float:
    """Read a clock of the work done: seconds on a GPU, core-seconds on a CPU.

    Core-seconds do not grow when another program shares the processor.
    """
    if device.type == "cuda":
        torch.cuda.synchronize(device)
        return time.perf_counter()
    return time.process_time()
