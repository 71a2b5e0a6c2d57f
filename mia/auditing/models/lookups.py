"""Which rows of its embedding tables a network looks up for each record, and how they matter."""

import inspect
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from mia.auditing.models.model import Lookups

_SIGNATURES = {function: inspect.signature(function) for function in (F.embedding, F.embedding_bag)}
_BASE = 8  # records are told apart by powers of two, which half precision keeps exactly
_SHARED, _IN_ORDER = "shared", "in order"


@dataclass(frozen=True)
class _Call:
    table: str
    tokens: torch.Tensor  # flat, and −1 for padding
    guess: torch.Tensor  # each token's record, if records come first
    probe: torch.Tensor  # zeros that were added to the tokens' vectors


def _storage(tensor: torch.Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def _as_bags(given: dict[str, Any], vectors: torch.Tensor, tokens: torch.Tensor) -> torch.Tensor:
    """Return the same bags, drawn from a table with a row for each token, and one for padding."""
    last = len(tokens)
    places = torch.arange(last, dtype=tokens.dtype, device=tokens.device).where(tokens >= 0, last)
    own = {"input": places.view_as(given["input"]), "weight": F.pad(vectors, (0, 0, 0, 1))}
    plain = {"max_norm": None, "scale_grad_by_freq": False, "sparse": False, "padding_idx": last}
    arguments: dict[str, Any] = given | own | plain
    return F.embedding_bag(**arguments)


class LookupWatcher(TorchFunctionMode):
    """Enter it around each batch's forward pass, then `collect`. It watches the two functions, and
    not modules, so it also sees tables that are tied, wrapped or scaled."""

    def __init__(self, model: nn.Module, unchanged: set[str]) -> None:
        super().__init__()
        tensors = [*model.named_parameters(), *model.named_buffers()]
        self._names = {_storage(t): name for name, t in tensors if not t.is_sparse}
        self._unchanged, self._calls = unchanged, list[_Call]()
        self._layouts: dict[tuple[str, int], str] = {}
        self._entries: dict[str, list[torch.Tensor]] = defaultdict(list)
        self._records = 0

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function not in (F.embedding, F.embedding_bag):
            return function(*args, **kwargs or {})
        bound = _SIGNATURES[function].bind(*args, **kwargs or {})
        bound.apply_defaults()
        given = bound.arguments
        ids, weight, padding = given["input"], given["weight"], given["padding_idx"]
        tokens, places = ids.flatten(), torch.arange(ids.numel(), device=ids.device)
        probe = weight.new_zeros(len(tokens), weight.shape[1], requires_grad=True)
        vectors = F.embedding(tokens, weight.detach()) + probe
        if padding is not None:
            tokens = tokens.where(tokens != padding % len(weight), -1)
        guess = places // max(ids.shape[1:].numel(), 1)
        if given.get("offsets") is not None:
            guess = torch.searchsorted(given["offsets"].long(), places, right=True) - 1
        name = self._names.get(_storage(weight), f"a computed table of {len(weight):,} rows")
        if name not in self._unchanged:
            self._calls.append(_Call(name, tokens.long(), guess, probe))
        if function is F.embedding:
            return vectors.view(*ids.shape, weight.shape[1])
        return _as_bags(given, vectors, tokens)

    def collect(self, outputs: torch.Tensor, directions: torch.Tensor) -> None:
        """Keep what the signals, whose gradients in `outputs` are `directions`, owe each token."""
        calls, self._calls = self._calls, []
        first, self._records = self._records, self._records + len(outputs)
        if not (calls and outputs.requires_grad):
            return

        def gradients(some: list[_Call], scales: torch.Tensor | int) -> list[torch.Tensor]:
            probes, towards = [call.probe for call in some], (scales * directions).to(outputs)
            computed = torch.autograd.grad(outputs, probes, towards, True, materialize_grads=True)
            return [each.float() for each in computed]

        parts = defaultdict(list)
        for number, (call, gradient) in enumerate(zip(calls, gradients(calls, 1), strict=True)):
            layout, counts = self._layouts.get((call.table, number)), gradient.any(1)
            if layout == _SHARED or not (counts := counts & (call.tokens >= 0)).any():
                continue
            owners = call.guess
            if layout != _IN_ORDER:
                owners = _owners(gradients, call, gradient, len(outputs))
                if (owners[counts] < 0).float().mean() > 0.1:
                    self._layouts[call.table, number] = _SHARED
                    continue
                counts &= owners >= 0
                if owners[counts].any() and (owners == call.guess)[counts].all():
                    self._layouts[call.table, number] = _IN_ORDER
            keys = call.tokens * len(outputs) + owners
            parts[call.table].append((keys[counts], gradient[counts]))
        for table, pairs in parts.items():  # a token that a record repeats has one gradient
            keys, vectors = map(torch.cat, zip(*pairs, strict=True))
            keys, places = keys.unique(return_inverse=True)
            sums = vectors.new_zeros(len(keys), vectors.shape[1]).index_add_(0, places, vectors)
            columns = (
                first + keys % len(outputs),
                keys // len(outputs),
                sums.double().square().sum(1),
            )
            self._entries[table].append(torch.stack([each.double() for each in columns]).cpu())

    def tables(self) -> list[Lookups]:
        """Return the collected tables, but none that a whole batch shares, such as positions."""
        entries = {name: torch.cat(parts, 1).numpy() for name, parts in self._entries.items()}
        return [
            Lookups(name, records.astype(np.int64), tokens.astype(np.int64), squares)
            for name, (records, tokens, squares) in entries.items()
            if len(records)
        ]


def _owners(
    gradients: Callable[[list[_Call], torch.Tensor], list[torch.Tensor]],
    call: _Call,
    gradient: torch.Tensor,
    count: int,
) -> torch.Tensor:
    """Return each token's record, or −1 if it serves several.

    Scaling a record's signal scales its tokens' gradients and no others, however the model lays
    them out. So each backward pass gives one digit of the record's number.
    """
    owners, lengths = torch.zeros_like(call.tokens), gradient.double().norm(dim=1)
    alone, place = lengths > 0, 1
    while place < count:
        digits = torch.arange(count, device=gradient.device)[:, None] // place % _BASE
        scaled = gradients([call], 0.5**digits)[0].double()
        digit = (lengths / scaled.norm(dim=1)).log2().nan_to_num(0).round().clamp(0, _BASE - 1)
        alone &= (scaled * 2 ** digit[:, None] - gradient).norm(dim=1) < 0.1 * lengths
        owners, place = owners + place * digit.long(), place * _BASE
    return owners.where(alone, -1)


def embedding_tables(model: nn.Module) -> dict[str, torch.Tensor]:
    """Return the embedding tables by name. A tied table has its first name."""
    names = {weight: name for name, weight in model.named_parameters()}
    return {
        names.get(part.weight, name): part.weight  # type: ignore[call-overload]
        for name, part in model.named_modules()
        if isinstance(part, nn.Embedding | nn.EmbeddingBag)
    }


def may_have_learned(model: nn.Module, unchanged: set[str]) -> bool:
    """Return whether there is a table, or an adapter on one, that is not known to be untrained."""
    adapted = any("lora_embedding" in name for name, _ in model.named_parameters())
    return adapted or not embedding_tables(model).keys() <= unchanged
