"""Influence through all of a network's parameters, by conjugate gradients."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import nn

from mia._progress import progress
from mia.training.single import record_losses


class Influence(NamedTuple):
    """One entry per record."""

    values: np.ndarray
    iterations: np.ndarray
    residuals: np.ndarray  # relative to the gradient
    converged: np.ndarray


def conjugate_gradients(
    product: Callable[[torch.Tensor], torch.Tensor],
    right: torch.Tensor,
    tolerance: float,
    most: int,
) -> tuple[torch.Tensor, int, float]:
    """Solve A x = `right`. Returns x, the iterations, and the relative residual.

    It stops early at a direction of negative curvature, where A is not positive definite.
    """
    solution, residual, direction = torch.zeros_like(right), right.clone(), right.clone()
    start = squared = float(right @ right)
    iterations = 0
    while iterations < most and squared > tolerance**2 * start:
        applied = product(direction)
        if (curvature := float(direction @ applied)) <= 0:
            break
        solution += squared / curvature * direction
        residual -= squared / curvature * applied
        previous, squared = squared, float(residual @ residual)
        direction = residual + squared / previous * direction
        iterations += 1
    return solution, iterations, (squared / start) ** 0.5 if start else 0.0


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
) -> Influence:
    """∇ℓᵢᵀ (H + damping × I)⁻¹ ∇ℓᵢ, with H the Hessian of the mean loss on `hessian_records`."""
    parameters = list(network.eval().parameters())

    def gradient(rows: np.ndarray, create_graph: bool = False) -> torch.Tensor:
        loss = record_losses(network(inputs[rows]), targets[rows], 0.0).mean()
        parts = torch.autograd.grad(loss, parameters, create_graph=create_graph)
        return torch.cat([part.flatten() for part in parts])

    mean_gradient = gradient(hessian_records, create_graph=True)  # built once for every product

    def product(vector: torch.Tensor) -> torch.Tensor:
        parts = torch.autograd.grad(
            mean_gradient, parameters, vector, retain_graph=True, materialize_grads=True
        )
        return torch.cat([part.flatten() for part in parts]) + damping * vector

    rows = []
    with progress("Full-network influence", len(records), "record") as bar:
        for record in records:
            own = gradient(np.array([record]))
            solution, *report = conjugate_gradients(product, own, tolerance, most_iterations)
            rows.append((float(own @ solution), *report))
            bar.update()
    values, iterations, residuals = np.array(rows).T
    return Influence(values, iterations.astype(int), residuals, residuals <= tolerance)
