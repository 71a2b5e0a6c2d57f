"""A record's leverage in all layers of a network, from two passes over the records.

In a linear or convolutional layer it is the squared length of the gradient of the record's signal
in the weights, once the layer's input and output channels are whitened, as in K-FAC. In an
embedding table each row is fitted to the few who hold its token. The chapter on ranked evidence
derives both, and says what is empirical in them.
"""

from collections import defaultdict
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd
import torch

from mia.auditing.models.gradients import Call, Layers
from mia.auditing.models.network import Network
from mia.auditing.models.tasks import Labelled

_DAMPING = 0.1  # of a factor's mean eigenvalue
_WIDEST = 1024  # past this many channels, a factor keeps only its diagonal
Factors = dict[Any, list[Any]]  # for each layer: the rows' count, Σ aaᵀ and Σ ggᵀ


def _products(values: torch.Tensor, is_grouped: bool) -> torch.Tensor:
    rows = values.float().movedim(1, -1).flatten(0, -2)
    return rows.square().sum(0) if is_grouped or rows.shape[1] > _WIDEST else rows.T @ rows


def _groups(call: Call) -> int:
    return call.inputs.shape[1] // call.shape[1] if call.slide else 1


def _entries(calls: list[Call], first: int) -> np.ndarray:
    """Return records, their tokens, and the gradient's length. A repeated token has one."""
    keys = torch.cat([call.records << 32 | call.inputs for call in calls])
    vectors = torch.cat([call.gradient for call in calls])
    keys, places = keys.unique(return_inverse=True)
    sums = vectors.new_zeros(len(keys), vectors.shape[1]).index_add_(0, places, vectors)
    columns = (first + (keys >> 32), keys % 2**32, sums.norm(dim=1))
    return np.column_stack([each.cpu() for each in columns])


def first_pass(network: Network, members: Labelled) -> tuple[Factors, dict[str, pd.DataFrame]]:
    """Return the layers' factors, and for each table an entry for each token of each record.

    An entry's holders are the records with its token, or the people where there are any.
    """
    factors: Factors = defaultdict(lambda: [0, 0, 0])
    entries, tables = defaultdict(list), {}

    def add(layers: Layers, rows: slice) -> None:
        for (name, shape), calls in layers.items():
            if not shape:
                entries[name].append(_entries(calls, rows.start))
            for call in calls if shape else ():
                sums = factors[name, shape]
                sums[0] += call.inputs[:, 0].numel()
                sums[1] += _products(call.inputs, _groups(call) > 1)
                sums[2] += _products(call.gradient, _groups(call) > 1)

    network.pass_back(members.signal_gradient()[0], add)
    for name, parts in entries.items():
        table = pd.DataFrame(np.concatenate(parts), columns=["record", "token", "length"])
        table = table.astype({"record": int, "token": int})
        units = pd.Series(members.units[table["record"]])
        tables[name] = table.assign(holders=units.groupby(table["token"]).transform("nunique"))
    return factors, tables


def _whitening(factor: torch.Tensor) -> torch.Tensor:
    damping = _DAMPING * (factor.diag() if factor.ndim > 1 else factor).mean() + 1e-30
    if factor.ndim == 1:
        return (factor + damping).rsqrt()
    identity = torch.eye(len(factor), device=factor.device)
    upper = torch.linalg.cholesky(factor + damping * identity, upper=True)
    return torch.linalg.solve_triangular(upper, identity, upper=True)


def _whitened(values: torch.Tensor, whitening: torch.Tensor) -> torch.Tensor:
    rows = values.float().movedim(1, -1)
    return (rows @ whitening if whitening.ndim > 1 else rows * whitening).movedim(-1, 1)


def _by_record(call: Call, whitenings: list[torch.Tensor], count: int) -> list[torch.Tensor]:
    """Return whitened inputs and gradients as records × groups × channels × positions.

    A convolution's input channels are then those of a whole patch.
    """
    pair = list(map(_whitened, (call.inputs, call.gradient), whitenings))
    if call.slide:
        kernel = torch.Size(call.shape[2:])
        picking = torch.eye(kernel.numel()).to(pair[0]).view(-1, 1, *kernel)
        patches = call.slide(pair[0].flatten(0, 1)[:, None], picking)
        pair[0] = patches.reshape(len(call.inputs), -1, *patches.shape[2:])
    pair = [each.reshape(len(each), _groups(call), -1, each.shape[2:].numel()) for each in pair]
    if call.records.equal(torch.arange(count).to(call.records)):
        return pair
    order, sizes = call.records.argsort(), call.records.bincount(minlength=count).tolist()
    padded = (torch.nn.utils.rnn.pad_sequence(each[order].split(sizes), True) for each in pair)
    return [each.movedim(1, -2).flatten(-2) for each in padded]


def leverages(network: Network, members: Labelled, factors: Factors) -> np.ndarray:
    """Return each record's leverage, summed over the linear and convolutional layers."""
    whitenings = {
        layer: [_whitening(inputs / rows), _whitening(gradients)]
        for layer, (rows, inputs, gradients) in factors.items()
    }
    total = np.zeros(len(members.targets))

    def add(layers: Layers, rows: slice) -> None:
        for layer in whitenings.keys() & layers.keys():
            pairs = (_by_record(c, whitenings[layer], len(total[rows])) for c in layers[layer])
            a, g = (reduce(lambda *two: torch.cat(two, -1), e) for e in zip(*pairs, strict=True))
            # Few positions are cheaper through their inner products than through the weights'.
            is_short = a.shape[3] * (a.shape[2] + g.shape[2]) < a.shape[2] * g.shape[2]
            squares = (a.mT @ a) * (g.mT @ g) if is_short else (g @ a.mT).square()
            total[rows] += squares.sum((1, 2, 3)).cpu().numpy()

    network.pass_back(members.signal_gradient()[0], add)
    return total
