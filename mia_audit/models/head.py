"""Finding the linear layer whose output is the model's, by running the model."""

from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.nn import functional as F

from mia.scores.head import LinearCall, linear_layers

_OR_SIGNAL = "With signal= and train=, any model can be audited."
TIME_FIRST = (
    "If it takes time first, as an LSTM does by default, keep records first in data and pass "
    "preprocess=lambda batch: batch.transpose(0, 1)."
)
_ROUNDING_STEPS = 8  # of the coarser precision, by which two ways to compute a number may differ
_LEAST_TOLERANCE = 1e-5

# What a model may do to the outputs of its head, by name.
_ENDINGS: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    "": lambda logits: logits,
    "softmax": partial(F.softmax, dim=1),
    "log-softmax": partial(F.log_softmax, dim=1),
    "sigmoid": torch.sigmoid,
    "log-sigmoid": F.logsigmoid,
}


@dataclass(frozen=True)
class HeadCall(LinearCall):
    """One run of the model's head, with a row for each record."""

    ending: str  # what the model does to `outputs`


def candidates(model: nn.Module, head: str | nn.Module | None) -> dict[str, nn.Linear]:
    """Return the linear layers that may be the head, by name."""
    if not any(isinstance(layer, nn.Linear) for layer in model.modules()):
        raise ValueError(
            "The model has no torch.nn.Linear layer, so it has no head to score. " + _OR_SIGNAL
        )
    return linear_layers(model, head)


def _tensors(result: Any) -> list[torch.Tensor]:
    """Return the tensors in a model's result that may be its predictions."""
    if isinstance(result, Mapping):
        result = [result["logits"]] if "logits" in result else list(result.values())
    if isinstance(result, list | tuple):
        return [tensor for part in result for tensor in _tensors(part)]
    if isinstance(result, torch.Tensor) and result.is_floating_point():
        return [result]
    return []


def _finite_or_zero(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.nan_to_num(nan=0, posinf=0, neginf=0)


def agree(first: torch.Tensor, second: torch.Tensor, terms: float = 0.0) -> bool:
    """Return whether two tensors differ only by rounding, in sums of terms of this size."""
    rounding = max(torch.finfo(first.dtype).eps, torch.finfo(second.dtype).eps)
    tolerance = max(_ROUNDING_STEPS * rounding, _LEAST_TOLERANCE)
    first = first.double()
    second = second.double()
    largest = float(_finite_or_zero(second.detach()).abs().max())
    scale = max(largest, terms)
    return torch.allclose(first, second, rtol=0, atol=tolerance * scale, equal_nan=True)


def _one_row_per_record(call: LinearCall, final: torch.Tensor, records: int) -> LinearCall | None:
    """Return the rows of a call that may have become `final`, or None if the sizes rule it out."""
    layer = call.layer
    if final.numel() != records * layer.out_features or call.outputs.numel() % final.numel() != 0:
        return None
    features = call.features.to(call.outputs.device).reshape(records, -1, layer.in_features)
    outputs = call.outputs.reshape(records, -1, layer.out_features)
    # A decoder classifies every token and returns the last one's logits.
    distances = (outputs - final.reshape(records, 1, -1)).abs().sum(dim=2)
    positions = distances.argmin(dim=1)[:, None, None]
    # Indexing by row numbers would look like a reordering, which costs further backward passes.
    picked = [each.take_along_dim(positions, dim=1)[:, 0] for each in (features, outputs)]
    return LinearCall(call.name, layer, *picked)


def _recomputed(call: LinearCall, ending: str) -> HeadCall:
    """Return the call with outputs in float32 or better, checked to be linear in its features."""
    layer = call.layer
    precise = torch.promote_types(call.features.dtype, torch.float32)
    features = call.features.to(layer.weight.device, precise)
    weight = layer.weight.to(precise)
    bias = None if layer.bias is None else layer.bias.to(precise)
    with torch.autocast(features.device.type, enabled=False):
        outputs = F.linear(features, weight, bias)

    # Large terms may cancel in an output, and their rounding does not.
    terms = _finite_or_zero(features).norm(dim=1).max() * weight.norm(dim=1).max()
    if not agree(outputs, call.outputs.to(outputs.device), terms=terms.item()):
        raise ValueError(
            f"The layer {call.name!r} does not compute weight × input + bias. Merge any adapter "
            "into it, and remove any hook that changes its output."
        )
    return HeadCall(name=call.name, layer=layer, features=features, outputs=outputs, ending=ending)


def _why_no_head(calls: deque[LinearCall], finals: list[torch.Tensor], records: int) -> str:
    """Return the likeliest reason why none of the `calls` gave one of the model's results."""
    if not calls:
        return "The head did not run. Name the model's last linear layer with head=."
    last = calls[-1]
    if last.outputs.ndim == 2 and len(last.outputs) != records:
        return f"The model gives {len(last.outputs)} rows for {records}. {TIME_FIRST}"
    if any(final.ndim > 2 and final.shape == last.outputs.shape for final in finals):
        return (
            f"The layer {last.name!r} gives one output per token or position, of shape "
            f"{tuple(last.outputs.shape)}. Only a model with one prediction per record can be "
            "read, such as a sequence classifier, or Hugging Face's own causal language model. "
            f"{_OR_SIGNAL}"
        )
    return (
        f"The model's output is not that of its linear layer {last.name!r}, nor its softmax "
        "or sigmoid. Audit the part of the model that ends in the linear layer its loss was on. "
        f"{_OR_SIGNAL}"
    )


def confirm(calls: deque[LinearCall], result: Any, records: int) -> HeadCall:
    """Return the latest call whose output, or its softmax or sigmoid, is the model's result."""
    finals = _tensors(result)
    for whole_call in reversed(calls):
        # A model on several cards hands its result back to the card of its input.
        for final in (each.to(whole_call.outputs.device) for each in finals):
            call = _one_row_per_record(whole_call, final, records)
            if call is None:
                continue
            for ending, function in _ENDINGS.items():
                if agree(function(call.outputs), final.reshape(call.outputs.shape)):
                    return _recomputed(call, ending)
    raise ValueError(_why_no_head(calls, finals, records))
