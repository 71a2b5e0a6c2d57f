"""Influence through all of a network's parameters, by conjugate gradients."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import nn

from mia._arrays import slices
from mia._devices import device_seconds, resolve_device
from mia._progress import progress
from mia.benchmark.settings import Setting
from mia.training.ensemble import Ensemble
from mia.training.grouping import fitting_on_gpu, record_bytes
from mia.training.networks import restore
from mia.training.recipe import ModelId
from mia.training.single import record_losses
from mia.training.store import Trained, read_arrays, write_arrays
from mia.training.trainer import RecipeTrainer

_RECORDS_PER_SOLVE = 100
Product = Callable[[torch.Tensor], torch.Tensor]


class Influence(NamedTuple):
    """One entry per record."""

    values: np.ndarray
    iterations: np.ndarray
    residuals: np.ndarray  # relative to the gradient
    converged: np.ndarray
    gauss_newton: np.ndarray


def conjugate_gradients(
    product: Product, damping: float, right: torch.Tensor, tolerance: float, most: int
) -> tuple[torch.Tensor, int, torch.Tensor] | None:
    """bᵀ(A + damping × I)⁻¹b for each row b of `right`, the iterations, and the relative residuals.

    All rows search the same block of directions, so what one learns of A's large eigenvalues
    spares the others. Returns None if the matrix proves not to be positive definite.
    """
    solution, residual, directions = torch.zeros_like(right), right.clone(), right
    lengths, iterations = right.norm(dim=1).clamp_min(torch.finfo(right.dtype).tiny), 0
    while iterations < most and (residual.norm(dim=1) > tolerance * lengths).any():
        directions = torch.linalg.qr(directions.T).Q.T
        images = product(directions) + damping * directions
        factor, indefinite = torch.linalg.cholesky_ex(directions @ images.T)
        if indefinite:
            return None
        steps = torch.cholesky_solve(directions @ residual.T, factor).T
        solution += steps @ directions
        residual -= steps @ images
        directions = residual - torch.cholesky_solve(images @ residual.T, factor).T @ directions
        iterations += 1
    # Adding xᵀr leaves an error of second order in the residual.
    return (solution * (right + residual)).sum(1), iterations, residual.norm(dim=1) / lengths


def _flat(parts: Sequence[torch.Tensor]) -> torch.Tensor:
    return torch.cat([part.flatten() for part in parts])


def _curvature(
    network: nn.Module, inputs: torch.Tensor, targets: torch.Tensor, gauss_newton: bool
) -> Product:
    """Products with the mean loss's Hessian, or with its Gauss–Newton part JᵀWJ."""
    parameters, outputs = list(network.parameters()), network(inputs)
    loss = record_losses(outputs, targets, 0.0).mean()
    back = partial(torch.autograd.grad, retain_graph=True, materialize_grads=True)
    if not gauss_newton:
        gradient = _flat(back(loss, parameters, create_graph=True))
        return lambda vector: _flat(back(gradient, parameters, vector))
    # Jᵀu is linear in u, so differentiating it in u gives products with J.
    (slopes,) = back(loss, outputs, create_graph=True)
    probe = torch.zeros_like(outputs, requires_grad=True)
    pulled = _flat(back(outputs, parameters, probe, create_graph=True))
    return lambda v: _flat(back(outputs, parameters, back(slopes, outputs, back(pulled, probe, v))))


def full_influence(
    network: nn.Module,
    inputs: torch.Tensor,
    targets: torch.Tensor,
    records: np.ndarray,
    hessian_records: np.ndarray,
    *,
    damping: float = 10.0,
    tolerance: float = 1e-2,
    most_iterations: int = 50,
    products_at_once: int = 1,
) -> Influence:
    """∇ℓᵢᵀ (H + damping × I)⁻¹ ∇ℓᵢ, with H the Hessian of the mean loss on `hessian_records`.

    If a solve finds that matrix indefinite, all start again with H's Gauss–Newton part.
    """
    parameters = list(network.eval().parameters())

    def gradient(record: int) -> torch.Tensor:
        own = slice(record, record + 1)
        loss = record_losses(network(inputs[own]), targets[own], 0.0).sum()
        return _flat(torch.autograd.grad(loss, parameters))

    def products(vectors: torch.Tensor) -> torch.Tensor:
        if products_at_once == 1:
            return torch.stack([product(vector) for vector in vectors])
        images: torch.Tensor = torch.vmap(product, chunk_size=products_at_once)(vectors)
        return images

    for gauss_newton in (False, True):
        sample = inputs[hessian_records], targets[hessian_records]
        product, rows = _curvature(network, *sample, gauss_newton), list[tuple[float, int, float]]()
        with progress("Full-network influence", len(records), "record") as bar:
            for block in slices(len(records), _RECORDS_PER_SOLVE):
                right = torch.stack([gradient(record) for record in records[block]])
                solved = conjugate_gradients(products, damping, right, tolerance, most_iterations)
                if solved is None:
                    break
                found, steps, left = solved
                rows += zip(found.tolist(), [steps] * len(right), left.tolist(), strict=True)
                bar.update(len(right))
        if len(rows) == len(records):
            values, iterations, residuals = np.array(rows).T
            converged, kinds = residuals <= tolerance, np.full(len(rows), gauss_newton)
            return Influence(values, iterations.astype(int), residuals, converged, kinds)
    raise ValueError("Full-network influence met a curvature that is not finite. Lower the rate.")


def _sample(
    trainer: RecipeTrainer, model: ModelId, weights: dict[str, np.ndarray], sizes: list[int]
) -> dict[str, Any]:
    """One target's influence on a random sample of its members. It can run on any worker."""
    data, device = trainer.data, resolve_device(trainer.device)
    members = np.flatnonzero(model.members(len(data.targets)))
    generator = model.generator("influence")
    records, for_hessian = (np.sort(generator.permutation(members)[:size]) for size in sizes)
    network, at_once = restore(trainer.recipe, data, weights), 1
    if device.type == "cuda":  # a product holds each activation's tangent, forward and backward
        at_once = fitting_on_gpu(3 * len(for_hessian) * record_bytes(network, data), device)
    arguments, began = (network.to(device), *data.tensors(device)), device_seconds(device)
    result = full_influence(*arguments, records, for_hessian, products_at_once=at_once)._asdict()
    seconds = np.full(len(records), (device_seconds(device) - began) / len(records))
    return {"record": records, "full_influence": result.pop("values"), **result, "seconds": seconds}


def sampled_influence(
    setting: Setting, ensemble: Ensemble, targets: list[Trained]
) -> list[pd.DataFrame]:
    """A table for each of the setting's first few targets, kept in the store once it is known."""
    models = ensemble.ids("target", min(setting.influence_targets, len(targets)))
    sizes = [setting.influence_sample, setting.hessian_sample]
    files = {m: ensemble.derived_file([m.number, *sizes], [Path(__file__)]) for m in models}
    found = {m: stored[0] for m, path in files.items() if (stored := read_arrays(path))}
    jobs = [(m, targets[m.number].weights, sizes) for m in models if m not in found]
    for (model, _, _), columns in ensemble.each(_sample, jobs):
        write_arrays(files[model], columns, {})
        found[model] = columns
    return [pd.DataFrame({"target": model.number, **found[model]}) for model in models]
