"""The two losses and their derivatives with respect to the outputs, for a few records."""

from functools import cached_property

import torch
from torch.nn import functional as F

# A probability of exactly 0 has no curvature, which would make a misclassified record's score
# infinite. With this floor it is finite, and still larger than any other.
_LEAST_PROBABILITY = 1e-30


class SquaredLoss:
    """ℓ = ‖y − ŷ‖². Derivatives are those of ℓ/2, whose Hessian is XᵀX."""

    scale = 2.0  # ℓ over the loss that is differentiated

    def __init__(self, outputs: torch.Tensor, targets: torch.Tensor) -> None:
        self.outputs = outputs
        self.gradient = outputs - targets
        self.value = self.gradient.square().sum(1)
        self.mean_curvature = torch.ones_like(self.value)


class CrossEntropy:
    """Softmax cross-entropy: g = p − y and W = diag(p) − ppᵀ. One logit z stands for (0, z)."""

    scale = 1.0

    def __init__(
        self,
        outputs: torch.Tensor,
        targets: torch.Tensor,
        smoothing: float,
        class_weight: torch.Tensor | None = None,
    ) -> None:
        self.outputs = F.pad(outputs, (1, 0)) if outputs.shape[1] == 1 else outputs
        self.classes = self.outputs.shape[1]
        labels = targets.argmax(1, keepdim=True) if targets.shape[1] > 1 else targets.long()
        self._is_label = torch.arange(self.classes, device=outputs.device) == labels
        # The share of y that smoothing gives to each class. PyTorch weighs it by that class.
        weights = outputs.new_ones(self.classes) if class_weight is None else class_weight
        spread = smoothing / self.classes * weights
        totals = (1 - smoothing) * weights[labels] + spread.sum()
        self._spread = spread / torch.where(totals > 0, totals, 1)
        self._smoothing = self._spread.sum(1, keepdim=True)
        # The top class is set apart so that 1 − p and log p keep their digits as p nears 1.
        top, where = self.outputs.max(1, keepdim=True)
        is_top = torch.arange(self.classes, device=outputs.device) == where
        others = (self.outputs - top).exp().masked_fill(is_top, 0).sum(1, keepdim=True)
        self._log_probabilities = self.outputs - top - others.log1p()
        self._probabilities = self._log_probabilities.exp()
        self._complements = -self._log_probabilities.expm1()

    @cached_property
    def value(self) -> torch.Tensor:
        on_label = self._log_probabilities.masked_fill(~self._is_label, 0).sum(1)
        on_all = (self._spread * self._log_probabilities).sum(1)
        return -(1 - self._smoothing[:, 0]) * on_label - on_all

    @cached_property
    def gradient(self) -> torch.Tensor:
        on_label = self._smoothing - self._complements
        return torch.where(self._is_label, on_label, self._probabilities) - self._spread

    @cached_property
    def entropy(self) -> torch.Tensor:
        return -(self._probabilities * self._log_probabilities).sum(1)

    @cached_property
    def probabilities(self) -> torch.Tensor:
        return self._probabilities.clamp_min(_LEAST_PROBABILITY)

    @cached_property
    def variances(self) -> torch.Tensor:
        """The diagonal of W."""
        least = (self.classes - 1) * _LEAST_PROBABILITY
        return self.probabilities * self._complements.clamp_min(least)

    @cached_property
    def mean_curvature(self) -> torch.Tensor:
        return self.variances.mean(1)
