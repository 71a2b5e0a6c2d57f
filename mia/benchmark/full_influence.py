"""Influence through all of a network's parameters, by conjugate gradients."""

from collections.abc import Callable, Sequence
from functools import partial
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
    gauss_newton: np.ndarray


def conjugate_gradients(
    product: Callable[[torch.Tensor], torch.Tensor],
    damping: float,
    right: torch.Tensor,
    tolerance: float,
    most: int,
) -> tuple[torch.Tensor, int, float]:
    """Solve (A + damping × I) x = `right`. Returns x, the iterations, and the relative residual.

    It stops early at a direction of negative curvature, where the matrix is not positive definite.
    """
    solution, residual, direction = torch.zeros_like(right), right.clone(), right.clone()
    start = squared = float(right @ right)
    iterations = 0
    while iterations < most and squared > tolerance**2 * start:
        applied = product(direction) + damping * direction
        if (curvature := float(direction @ applied)) <= 0:
            break
        solution += squared / curvature * direction
        residual -= squared / curvature * applied
        previous, squared = squared, float(residual @ residual)
        direction = residual + squared / previous * direction
        iterations += 1
    return solution, iterations, (squared / start) ** 0.5 if start else 0.0


def _flat(parts: Sequence[torch.Tensor]) -> torch.Tensor:
    return torch.cat([part.flatten() for part in parts])


def _curvature(
    network: nn.Module, inputs: torch.Tensor, targets: torch.Tensor, gauss_newton: bool
) -> Callable[[torch.Tensor], torch.Tensor]:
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
) -> Influence:
    """∇ℓᵢᵀ (H + damping × I)⁻¹ ∇ℓᵢ, with H the Hessian of the mean loss on `hessian_records`.

    If a solve finds that matrix indefinite, all start again with H's Gauss–Newton part.
    """
    parameters = list(network.eval().parameters())
    for gauss_newton in (False, True):
        product = _curvature(
            network, inputs[hessian_records], targets[hessian_records], gauss_newton
        )
        rows = []
        with progress("Full-network influence", len(records), "record") as bar:
            for record in records:
                loss = record_losses(network(inputs[[record]]), targets[[record]], 0.0).sum()
                own = _flat(torch.autograd.grad(loss, parameters))
                solution, steps, residual = conjugate_gradients(
                    product, damping, own, tolerance, most_iterations
                )
                if residual > tolerance and steps < most_iterations and not gauss_newton:
                    break
                rows.append((float(own @ solution), steps, residual))
                bar.update()
        if len(rows) == len(records):
            break
    values, iterations, residuals = np.array(rows).T
    kinds = np.full(len(rows), gauss_newton)
    return Influence(values, iterations.astype(int), residuals, residuals <= tolerance, kinds)
