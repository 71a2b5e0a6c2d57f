"""Each record's inputs and gradients in a network's linear, convolutional and embedding layers."""

import inspect
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

_SLIDING = ("stride", "padding", "dilation")
_ARGUMENTS: dict[Any, Any] = {
    torch.addmm: ("bias", "input", "weight"),  # the linear layers of GPT-2
    **dict.fromkeys((F.linear, F.conv1d, F.conv2d, F.conv3d), ("input", "weight", "", *_SLIDING)),
    **{each: inspect.signature(each).parameters for each in (F.embedding, F.embedding_bag)},
}
_BASE = 8  # records are told apart by powers of two, which half precision keeps exactly


@dataclass(frozen=True)
class Call:
    """One run of a layer. Its rows are tokens, positions or pictures, with channels next."""

    name: str  # of the weight
    inputs: torch.Tensor  # in a table, a token's number, or −1 for padding
    gradient: torch.Tensor  # of the signals in the layer's outputs
    records: Any = None  # whose each row is, counted within the batch
    slide: Callable[..., torch.Tensor] | None = None  # a convolution, of (inputs, weight)
    shape: tuple[int, ...] = ()  # of the weight. It is empty for a table.


Layers = dict[tuple[str, tuple[int, ...]], list[Call]]  # by the weight's name and shape


class Watcher(TorchFunctionMode):
    """Enter it around each batch's forward pass, then `collect`.

    It watches functions and not modules, so it also sees weights that are tied, wrapped or scaled.
    It adds zeros to each layer's outputs, so that frozen layers have gradients too.
    """

    def __init__(self, model: nn.Module, unchanged: set[str]) -> None:
        super().__init__()
        self._names = {weight.data_ptr(): name for name, weight in model.named_parameters()}
        self._unchanged, self._calls = unchanged, list[Call]()
        self._in_order: dict[tuple[int, str], bool] = {}  # False if all records share the rows

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        outputs = function(*args, **kwargs or {})
        given = dict(zip(_ARGUMENTS.get(function, ()), args, strict=False)) | (kwargs or {})
        if function not in _ARGUMENTS or "weight" not in given:
            return outputs
        inputs, weight = given["input"].detach(), given["weight"].detach()
        name = self._names.get(weight.data_ptr(), f"computed weight {len(self._calls)}")
        if name in self._unchanged or inputs.layout != torch.strided or weight.ndim < 2:
            return outputs
        if function in (F.embedding, F.embedding_bag):
            return self._look_up(name, function, given)
        if weight.ndim == 2:
            probe, slide = _zeros(outputs.reshape(-1, outputs.shape[-1])), None
            inputs = inputs.reshape(len(probe), -1)
        else:
            probe = _zeros(outputs)
            slide = partial(function, **{key: given[key] for key in _SLIDING if key in given})
        self._calls.append(Call(name, inputs, probe, slide=slide, shape=weight.shape))
        return outputs + probe.view_as(outputs)

    def _look_up(self, name: str, function: Any, given: dict[str, Any]) -> torch.Tensor:
        """Return the same vectors, from a table with a row for each token and one for padding."""
        tokens, weight = given["input"].flatten(), given["weight"].detach()
        probe = _zeros(vectors := weight[tokens])
        if (padding := given["padding_idx"]) is not None:
            tokens = tokens.where(tokens != padding % len(weight), -1)
        self._calls.append(Call(name, tokens.long(), probe))
        if function is F.embedding:
            return (vectors + probe).view(*given["input"].shape, weight.shape[1])
        places = torch.arange(last := len(tokens)).to(tokens).where(tokens >= 0, last)
        table = F.pad(vectors + probe, (0, 0, 0, 1))
        own = {"input": places.view_as(given["input"]), "weight": table, "padding_idx": last}
        plain = {"max_norm": None, "scale_grad_by_freq": False, "sparse": False}
        return function(**given | own | plain)

    def collect(self, outputs: torch.Tensor, directions: torch.Tensor) -> Layers:
        """Pass back the signals, whose gradients in `outputs` are `directions`.

        Return each call's rows that one record's signal, and no other, depends on.
        """
        calls, self._calls, count = self._calls, [], len(outputs)

        def gradients(scales: Any) -> tuple[torch.Tensor, ...]:
            probes, towards = [call.gradient for call in calls], (scales * directions).to(outputs)
            return torch.autograd.grad(outputs, probes, towards, True, materialize_grads=True)

        layers, plain, found = defaultdict(list), gradients(1), list[torch.Tensor]()
        for number, (call, gradient) in enumerate(zip(calls, plain, strict=True)):
            is_used = gradient.flatten(1).any(1) & (True if call.shape else call.inputs >= 0)
            in_order = self._in_order.get(place := (number, call.name))
            if in_order is False or not is_used.any():
                continue
            records = torch.arange(len(gradient), device=gradient.device) * count // len(gradient)
            if not in_order or len(gradient) % count:
                found = found or _owners(gradients, plain, count)
                owners = found[number]
                if (owners[is_used] < 0).float().mean() > 0.1:
                    self._in_order[place] = False
                    continue
                is_used &= owners >= 0
                if count > 2 and len(gradient) % count == 0 and (owners == records)[is_used].all():
                    self._in_order[place] = True
                records = owners
            rows = slice(None) if is_used.all() else is_used
            own: Any = {"inputs": call.inputs[rows], "gradient": gradient[rows].float()}
            layers[call.name, call.shape].append(replace(call, records=records[rows], **own))
        return layers


def _zeros(like: torch.Tensor) -> torch.Tensor:
    return like.new_zeros(()).expand_as(like).requires_grad_()


def _owners(
    gradients: Callable[[Any], tuple[torch.Tensor, ...]],
    plain: tuple[torch.Tensor, ...],
    count: int,
) -> list[torch.Tensor]:
    """Return for each call the record of each row, or a negative number if it serves several.

    Scaling a record's signal scales its own rows' gradients and no others, however the model lays
    them out. So each backward pass gives one digit of the record's number.
    """
    owners, place = [each.new_zeros(len(each), dtype=torch.long) for each in plain], 1
    while place < count:
        digits = torch.arange(count)[:, None] // place % _BASE
        for records, *pair in zip(owners, plain, gradients(0.5**digits), strict=True):
            whole, scaled = (each.flatten(1).float() for each in pair)
            lengths = whole.norm(dim=1)
            digit = (lengths / scaled.norm(dim=1)).log2().nan_to_num(0).round().clamp(0, _BASE - 1)
            is_own = (scaled * 2 ** digit[:, None] - whole).norm(dim=1) < 0.1 * lengths
            records += (place * digit.long()).where(is_own, -_BASE * count)
        place *= _BASE
    return owners
