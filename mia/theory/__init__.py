"""What one record does to a least-squares fit of Gaussian data, in closed form.

Every function takes the same four quantities, and broadcasts over them: the record's population
``leverage`` h̄ = xᵀΣ⁻¹x, its structural ``error`` ε = y − xᵀθ, the ``noise`` σ, and
``dof`` = n − p.
"""

from mia.theory.gap import asymptotic_gap, expected_gap
from mia.theory.tradeoff import loss_cdf, true_positive_rate

__all__ = ["asymptotic_gap", "expected_gap", "loss_cdf", "true_positive_rate"]
