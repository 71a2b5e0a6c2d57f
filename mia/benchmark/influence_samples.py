"""Full-network influence on a sample of each target's members, kept in the store."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import nn

from mia._devices import device_seconds, resolve_device
from mia.benchmark import full_influence as solvers
from mia.benchmark.settings import Setting
from mia.training.ensemble import Ensemble
from mia.training.grouping import fitting_on_gpu, record_bytes
from mia.training.networks import restore
from mia.training.recipe import ModelId
from mia.training.store import Trained, read_arrays, write_arrays
from mia.training.trainer import RecipeTrainer


def expected_products(setting: Setting, members: int) -> int:
    """Estimate how many Hessian-vector products a run takes, for targets with these `members`."""
    records = min(setting.influence_sample, members)
    each = 3 * records  # the iterations of conjugate gradients on CIFAR-10
    if setting.influence_rank:
        each = min(setting.influence_rank, records) + min(solvers.RECORDS_CHECKED, records)
    return each * min(setting.influence_targets, setting.targets)


def samples(model: ModelId, pool: int, sizes: Sequence[int]) -> list[np.ndarray]:
    """Draw a target's members: one sample of each size, where a larger extends a smaller."""
    members, generator = np.flatnonzero(model.members(pool)), model.generator("influence")
    return [np.sort(generator.permutation(members)[:size]) for size in sizes]


def products_at_once(
    trainer: RecipeTrainer, network: nn.Module, hessian_records: int, device: torch.device
) -> int:
    """Return how many Hessian-vector products to batch: as many as fit for an MLP on a GPU, else
    one.

    `torch.vmap` cannot batch the second derivatives of cuDNN's convolutions.
    """
    if device.type != "cuda" or trainer.recipe.model != "mlp":
        return 1
    # A product holds each activation's tangent, forward and backward.
    return fitting_on_gpu(3 * hessian_records * record_bytes(network, trainer.data), device)


def _sample(
    trainer: RecipeTrainer, model: ModelId, weights: dict[str, np.ndarray], sizes: list[int]
) -> dict[str, Any]:
    """Return one target's influence on a random sample of its members. It can run on any worker."""
    data, device, rank = trainer.data, resolve_device(trainer.device), sizes[2]
    records, for_hessian = samples(model, len(data.targets), sizes[:2])
    network = restore(trainer.recipe, data, weights)
    at_once = products_at_once(trainer, network, len(for_hessian), device)
    arguments = network.to(device), *data.tensors(device), records, for_hessian
    began = device_seconds(device)
    if rank:
        values, bound = solvers.sketched_influence(*arguments, rank)
        result: dict[str, Any] = {
            "values": values,
            "rank": rank,
            "error_bound": bound,
            "gauss_newton": True,
        }
    else:
        result = solvers.full_influence(*arguments, products_at_once=at_once)._asdict()
    result["seconds"] = (device_seconds(device) - began) / len(records)
    columns = {"record": records, "full_influence": result.pop("values"), **result}
    return {name: np.broadcast_to(column, len(records)) for name, column in columns.items()}


def sampled_influence(
    setting: Setting, ensemble: Ensemble, targets: list[Trained]
) -> list[pd.DataFrame]:
    """Return a table for each of the first few targets, from the store or computed now."""
    models = ensemble.ids("target", min(setting.influence_targets, len(targets)))
    sizes = [setting.influence_sample, setting.hessian_sample, setting.influence_rank]
    sources = [Path(__file__), Path(solvers.__file__)]
    files = {m: ensemble.derived_file([m.number, *sizes], sources) for m in models}
    found = {m: stored[0] for m, path in files.items() if (stored := read_arrays(path))}
    jobs = [(m, targets[m.number].weights, sizes) for m in models if m not in found]
    for (model, _, _), columns in ensemble.each(_sample, jobs):
        write_arrays(files[model], columns, {})
        found[model] = columns
    return [pd.DataFrame({"target": model.number, **found[model]}) for model in models]
