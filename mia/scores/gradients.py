"""Each record's inputs and gradients in a network's linear, convolutional and embedding layers."""

import inspect
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import cache, partial
from types import FunctionType
from typing import Any, Self

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from mia._arrays import Array, slices
from mia._devices import cudnn_flags
from mia._memory import is_out_of_memory
from mia._progress import progress
from mia.scores.head import as_batch, evaluating

_SLIDING = ("stride", "padding", "dilation")
_LOOK_UPS = (F.embedding, F.embedding_bag)
# The functions to watch, with the names of their positional arguments.
_ARGUMENTS: dict[Any, Iterable[str]] = {
    torch.addmm: ("bias", "input", "weight"),  # the linear layers of GPT-2
    F.linear: ("input", "weight"),
    **dict.fromkeys((F.conv1d, F.conv2d, F.conv3d), ("input", "weight", "bias", *_SLIDING)),
    **{function: inspect.signature(function).parameters for function in _LOOK_UPS},
}
# Functions that may put the records in another order, which differs between batches
_REORDERING = {"argsort", "sort", "index_select", "_pack_padded_sequence"}
COMPUTED = "computed weight"  # begins the name of a weight that is no parameter
_BASE = 8  # records are told apart by powers of two, which half precision keeps exactly
_MOST_SHARED = 0.1  # of a call's rows that may serve several records, before the call is left out


@dataclass(frozen=True)
class Call:
    """One run of a layer. Its rows are tokens, positions or pictures, with channels next."""

    name: str  # of the weight
    inputs: torch.Tensor  # in an embedding table, a token's number, or −1 for padding
    gradient: torch.Tensor  # of the signals in the layer's outputs
    records: Any = None  # whose each row is, counted within the batch
    slide: Callable[..., torch.Tensor] | None = None  # a convolution, of (inputs, weight)
    shape: tuple[int, ...] = ()  # of the weight. It is empty for an embedding table.
    leading: int = 0  # the size of the inputs' first axis, if that may be the records

    @property
    def is_embedding(self) -> bool:
        return not self.shape


Layers = dict[tuple[str, tuple[int, ...]], list[Call]]  # by the weight's name and shape


def _probe_like(outputs: torch.Tensor) -> torch.Tensor:
    """Return zeros to add to a layer's outputs. Their gradient is that of the outputs."""
    return outputs.new_zeros(()).expand_as(outputs).requires_grad_()


def _owners(
    gradients: Callable[[Any], tuple[torch.Tensor, ...]],
    unscaled: tuple[torch.Tensor, ...],
    count: int,
) -> list[torch.Tensor]:
    """Return for each call the record of each row, or a negative number if it serves several.

    Scaling a record's signal scales its own rows' gradients and no others, however the model lays
    them out. So each backward pass gives one digit of the record's number.
    """
    owners = [gradient.new_zeros(len(gradient), dtype=torch.long) for gradient in unscaled]
    place = 1
    while place < count:
        digits = torch.arange(count)[:, None] // place % _BASE
        for records, whole, scaled in zip(owners, unscaled, gradients(0.5**digits), strict=True):
            whole = whole.flatten(1).float()
            scaled = scaled.flatten(1).float()
            lengths = whole.norm(dim=1)
            halvings = (lengths / scaled.norm(dim=1)).log2()
            digit = halvings.nan_to_num(0).round().clamp(0, _BASE - 1)
            is_own = (scaled * 2 ** digit[:, None] - whole).norm(dim=1) < 0.1 * lengths
            records += (place * digit.long()).where(is_own, -_BASE * count)
        place *= _BASE
    return owners


def _may_reorder(function: Any, args: Any) -> bool:
    """Return whether a call sorts, or picks rows by their numbers or by a mask."""
    name = getattr(function, "__name__", "")
    if name != "__getitem__":
        return name in _REORDERING
    if args[0].dtype == torch.bool:  # Transformers spreads its attention masks in this way
        return False
    first = args[1][0] if isinstance(args[1], tuple) and args[1] else args[1]
    return isinstance(first, torch.Tensor | np.ndarray | list)


@cache
def _attention_in_sight() -> Callable[..., Any]:
    """Return PyTorch's attention without its first step, which hides its layers from a watcher."""
    original: Any = F.multi_head_attention_forward
    names = original.__globals__ | {"has_torch_function": lambda _: False}
    return FunctionType(original.__code__, names, argdefs=original.__defaults__)


class _Watcher(TorchFunctionMode):
    """Enter it around each batch's forward pass, then `collect`.

    It watches functions and not modules, so it also sees weights that are tied, wrapped or scaled.
    It adds zeros to each layer's outputs, so that frozen layers have gradients too.
    """

    def __init__(self, model: nn.Module, unchanged: Collection[str]) -> None:
        super().__init__()
        self._names = {weight.data_ptr(): name for name, weight in model.named_parameters()}
        self._unchanged = unchanged
        self._calls: list[Call] = []
        self._may_reorder = False
        # What earlier batches showed of a call, by its number and its weight's name.
        self._in_order: set[tuple[int, str]] = set()  # each record has its rows in turn
        self._shared: set[tuple[int, str]] = set()  # all records use the same rows

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if function is F.multi_head_attention_forward:
            with self:
                return _attention_in_sight()(*args, **kwargs)
        outputs = function(*args, **kwargs)
        if function not in _ARGUMENTS:
            self._may_reorder |= _may_reorder(function, args)
            return outputs
        given = dict(zip(_ARGUMENTS[function], args, strict=False)) | kwargs
        if "weight" not in given:
            return outputs
        inputs = given["input"].detach()
        weight = given["weight"].detach()
        name = self._names.get(weight.data_ptr(), f"{COMPUTED} {len(self._calls)}")
        whole = given["weight"]._base  # if this is a slice, as in attention over other tokens
        if whole is not None and self._names.get(whole.data_ptr()) in self._unchanged:
            return outputs
        if name in self._unchanged or inputs.layout != torch.strided or weight.ndim < 2:
            return outputs
        if function in _LOOK_UPS:
            return self._look_up(name, function, given)
        leading = len(inputs)
        if weight.ndim == 2:
            probe = _probe_like(outputs.reshape(-1, outputs.shape[-1]))
            inputs = inputs.reshape(len(probe), -1)
            slide = None
        else:
            probe = _probe_like(outputs)
            slide = partial(function, **{key: given[key] for key in _SLIDING if key in given})
        self._calls.append(
            Call(name, inputs, probe, slide=slide, shape=weight.shape, leading=leading)
        )
        return outputs + probe.view_as(outputs)

    def _look_up(self, name: str, function: Any, given: dict[str, Any]) -> torch.Tensor:
        """Return the same vectors, from a table with a row for each token and one for padding."""
        tokens = given["input"].flatten()
        weight = given["weight"].detach()
        vectors = weight[tokens]
        probe = _probe_like(vectors)
        if given["padding_idx"] is not None:
            tokens = tokens.where(tokens != given["padding_idx"] % len(weight), -1)
        leading = len(given["input"]) if given["input"].ndim > 1 else 0  # flat ones may be ragged
        self._calls.append(Call(name, tokens.long(), probe, leading=leading))
        if function is F.embedding:
            return (vectors + probe).view(*given["input"].shape, weight.shape[1])
        padding = len(tokens)
        places = torch.arange(len(tokens)).to(tokens).where(tokens >= 0, padding)
        changes = {
            "input": places.view_as(given["input"]),
            "weight": F.pad(vectors + probe, (0, 0, 0, 1)),
            "padding_idx": padding,
            "max_norm": None,
            "scale_grad_by_freq": False,
            "sparse": False,
        }
        return function(**(given | changes))

    def collect(self, outputs: torch.Tensor, directions: torch.Tensor) -> Layers:
        """Pass back the signals, whose gradients in `outputs` are `directions`.

        Return each call's rows that one record's signal, and no other, depends on.
        """
        calls = self._calls
        self._calls = []
        count = len(outputs)

        def gradients(scales: Any) -> tuple[torch.Tensor, ...]:
            return torch.autograd.grad(
                outputs,
                [call.gradient for call in calls],
                grad_outputs=(scales * directions).to(outputs),
                retain_graph=True,
                materialize_grads=True,
            )

        unscaled = gradients(1)
        owners = cache(partial(_owners, gradients, unscaled, count))  # it takes further passes
        layers = defaultdict(list)
        for number, (call, gradient) in enumerate(zip(calls, unscaled, strict=True)):
            is_used = gradient.any(tuple(range(1, gradient.ndim)))
            if call.is_embedding:
                is_used &= call.inputs >= 0
            place = number, call.name
            if place in self._shared or not is_used.any():
                continue
            in_turn = torch.arange(len(gradient), device=gradient.device) * count // len(gradient)
            # Only a first axis of records shows that all batches are laid out as an earlier one.
            is_regular = call.leading == count and not self._may_reorder
            if place in self._in_order and is_regular:
                records = in_turn
            else:
                records = owners()[number]
                if (records[is_used] < 0).float().mean() > _MOST_SHARED:
                    self._shared.add(place)
                    continue
                is_used &= records >= 0
                if count > 2 and is_regular and (records == in_turn)[is_used].all():
                    self._in_order.add(place)
            rows = slice(None) if is_used.all() else is_used  # a slice makes no copy
            own = replace(
                call,
                inputs=call.inputs[rows],
                gradient=gradient[rows].float(),
                records=records[rows],
            )
            layers[call.name, call.shape].append(own)
        return layers


@contextmanager
def _naming_a_remedy_for_memory() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if is_out_of_memory(error):
            error.add_note("That was in the gradients of all layers. Use smaller batches.")
        raise


@dataclass(frozen=True)
class Network:
    """A trained module with its records, and the signal of each that an attacker watches."""

    model: nn.Module
    batches: Iterable[Any]  # the same ones in the same order, each time they are iterated over
    run: Callable[[Any], torch.Tensor]  # from a batch to the outputs of the last linear layer
    directions: np.ndarray  # records × outputs: the gradient of each signal in its outputs
    unchanged: Collection[str] = ()  # weights that training left as they were

    @classmethod
    def on_array(
        cls, model: nn.Module, inputs: Array, directions: np.ndarray, batch_size: int
    ) -> Self:
        """Take a plain module, which reads one tensor and returns its last layer's outputs."""

        def run(rows: slice) -> torch.Tensor:
            return model(as_batch(inputs[rows], model)).reshape(rows.stop - rows.start, -1)

        return cls(model, list(slices(len(inputs), batch_size)), run, directions)

    def pass_back(self, visit: Callable[[Layers, slice], None]) -> None:
        """Run each batch forward and back, and hand `visit` its layers and its records' rows."""
        watcher = _Watcher(self.model, self.unchanged)
        # cuDNN takes a recurrent layer's gradient only in training mode.
        is_recurrent = any(isinstance(module, nn.RNNBase) for module in self.model.modules())
        with (
            torch.inference_mode(False),
            evaluating(self.model),
            torch.enable_grad(),
            cudnn_flags(enabled=False) if is_recurrent else nullcontext(),
            progress("All layers", len(self.directions), "record") as bar,
        ):
            start = 0
            for batch in self.batches:
                with _naming_a_remedy_for_memory():
                    with watcher:
                        outputs = self.run(batch)
                    rows = slice(start, start + len(outputs))
                    # The caller's autocast is for the model, and not for these sums.
                    with torch.autocast(outputs.device.type, enabled=False):
                        visit(watcher.collect(outputs, torch.tensor(self.directions[rows])), rows)
                start = rows.stop
                bar.update(len(outputs))
