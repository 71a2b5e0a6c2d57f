"""Small fitted models, and their scores by dense automatic differentiation."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
import torch
from torch.func import grad, jacrev, vmap
from torch.nn import functional as F

import mia
from mia.scores.problem import Problem
from mia.scores.records import check_records


def descend(model, optimizer, inputs, labels, steps, **loss):
    """Train a classifier on all of its records at each step, and return it."""
    for _ in range(steps):
        optimizer.zero_grad()
        F.cross_entropy(model(inputs), torch.as_tensor(labels), **loss).backward()
        optimizer.step()
    return model


@dataclass
class Case:
    """A linear head. Row 0 of `theta` is the bias, and `outputs` is 1 for one logit."""

    x: torch.Tensor
    y: torch.Tensor
    theta: torch.Tensor
    ridge: float
    weights: torch.Tensor
    smoothing: float = 0.0

    @property
    def regression(self):
        return self.y.is_floating_point()

    def logits(self, theta, x):
        z = x @ theta[1:] + theta[0]
        return z if self.regression or z.shape[-1] > 1 else F.pad(z, (1, 0))

    def loss(self, theta, x, y):
        z = self.logits(theta, x)
        if self.regression:
            return (z - y).square().sum(-1)
        hot = (torch.arange(z.shape[-1]) == y[..., None]).double()
        soft = (1 - self.smoothing) * hot + self.smoothing / z.shape[-1]
        return -(soft * z.log_softmax(-1)).sum(-1)

    def signal(self, theta, x, y):
        z = self.logits(theta, x)
        if self.regression:
            return (y - z)[0]
        hot = torch.arange(len(z)) == y
        return (z * hot).sum() - z.masked_fill(hot, -1e9).logsumexp(0)

    def objective(self, theta):
        penalty = self.ridge * theta[1:].square().sum() * (1 if self.regression else 0.5)
        return self.weights @ self.loss(theta, self.x, self.y) + penalty

    def inverse_hessian(self):
        dense = jacrev(jacrev(self.objective))(self.theta).reshape(self.theta.numel(), -1)
        return torch.linalg.pinv(dense, hermitian=True, rtol=1e-13)

    def gradients(self, function):
        return vmap(grad(function), (None, 0, 0))(self.theta, self.x, self.y).flatten(1)

    def without(self, record):
        return replace(self, weights=self.weights * (torch.arange(len(self.x)) != record))

    def fitted(self, steps=12):
        case = self
        for _ in range(1 if self.regression else steps):
            step = case.inverse_hessian() @ grad(case.objective)(case.theta).flatten()
            case = replace(case, theta=case.theta - step.view_as(case.theta))
        return case

    def arrays(self):
        return self.x, self.x @ self.theta[1:] + self.theta[0], self.y

    def problem(self, **options):
        task = "regression" if self.regression else "classification"
        records = check_records(*self.arrays(), self.weights, task)
        options = {"ridge": self.ridge, "label_smoothing": self.smoothing, **options}
        return Problem(records, torch.device("cpu"), **options)

    def score(self, **options):
        task = "regression" if self.regression else "classification"
        given = {"ridge": self.ridge, "sample_weight": self.weights, "task": task, **options}
        return mia.score(*self.arrays(), label_smoothing=self.smoothing, **given)


@pytest.fixture
def make_case():
    def make(kind, records=24, features=3, ridge=0.3, weighted=False, smoothing=0.0, seed=0):
        task, outputs = kind
        rng = np.random.default_rng(seed)
        x = torch.tensor(rng.standard_t(5, (records, features)) + 1)
        z = (x - 1) @ torch.tensor(rng.normal(size=(features, max(outputs, 2)))) / features**0.5
        noise = torch.tensor(rng.gumbel(size=z.shape))
        y = (z + noise)[:, :outputs] if task == "regression" else (z + noise).argmax(1)
        weights = torch.tensor(rng.uniform(0.2, 2, records) if weighted else np.ones(records))
        theta = torch.zeros(features + 1, outputs, dtype=torch.float64)
        return Case(x, y, theta, ridge, weights, smoothing).fitted()

    return make


@pytest.fixture(
    params=[("regression", 1), ("regression", 3), ("logit", 1), ("softmax", 2), ("softmax", 5)],
    ids=lambda kind: f"{kind[0]}-{kind[1]}",
)
def kind(request):
    return request.param
