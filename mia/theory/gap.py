"""The expected gap between a record's loss as a non-member and as a member."""

import numpy as np
from numpy.typing import ArrayLike

from mia.theory.quantities import checked, chi_square_nodes


def _share_removed(leverage: np.ndarray, dof: np.ndarray) -> np.ndarray:
    """Return E[1 − (V / (V + h̄))²], written so that nothing cancels."""
    values, weights = chi_square_nodes(dof)
    own = leverage[..., None] / (values + leverage[..., None])
    return (weights * own * (2 - own)).sum(-1)


def expected_gap(
    *, leverage: ArrayLike, error: ArrayLike, noise: ArrayLike, dof: ArrayLike
) -> np.ndarray:
    """Return the exact gap E[ℓ₋ − ℓ] = E[(ε² + σ²h̄ / V)(1 − V² / (V + h̄)²)], for V ~ χ²(n − p).

    With several outputs, pass ‖ε‖ as `error` and the root of the noise covariance's trace as
    `noise`.

    >>> from mia.theory import expected_gap
    >>> round(float(expected_gap(leverage=12, error=2, noise=1.5, dof=30)), 6)
    2.505287
    """
    h, epsilon, sigma, k = checked(leverage=leverage, error=error, noise=noise, dof=dof)
    # Dividing by V turns the density of χ²(k) into that of χ²(k − 2), over k − 2.
    from_noise = sigma**2 * h / (k - 2) * _share_removed(h, k - 2)
    return np.asarray(epsilon**2 * _share_removed(h, k) + from_noise)


def asymptotic_gap(
    *, leverage: ArrayLike, error: ArrayLike, noise: ArrayLike, dof: ArrayLike, order: int = 2
) -> np.ndarray:
    """Return the expected gap to the first or second `order` in 1 / k, for k = n − p well above h̄.

    That is 2ε²h̄ / k + (4ε²h̄ + 2σ²h̄² − 3ε²h̄²) / k².
    """
    if order not in (1, 2):
        raise ValueError(f"order must be 1 or 2, got {order!r}.")
    h, epsilon, sigma, k = checked(leverage=leverage, error=error, noise=noise, dof=dof)
    second = 4 * epsilon**2 * h + 2 * sigma**2 * h**2 - 3 * epsilon**2 * h**2
    return np.asarray(2 * epsilon**2 * h / k + (order == 2) * second / k**2)
