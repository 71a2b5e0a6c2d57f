"""Training by a user's own function, or by a recipe's loop around a user's own module."""

import inspect
import random
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import nn

from mia._arrays import slices
from mia._calling import asked_for
from mia._devices import cudnn_flags, device_seconds, hardware_name, resolve_device
from mia._progress import progress
from mia.scores.head import as_batch, evaluating, first_weight
from mia.training.encoding import Encoded
from mia.training.networks import seeded
from mia.training.pool import as_numpy
from mia.training.recipe import ModelId, Recipe
from mia.training.single import epoch_batches, make_optimizer, record_losses
from mia.training.store import Trained
from mia.training.trace import WITNESS, Trace, take_trace

Train = Callable[..., Any]  # from (rows, seed) to a module, or to a module after each epoch
BATCH = 256  # records that a module predicts at once


@contextmanager
def _reproducibly(model: ModelId, device: torch.device) -> Iterator[int]:
    """Yield a model's seed, with the global generators of PyTorch, NumPy and Python seeded."""
    seed = int(model.generator("train").integers(2**31))
    with ExitStack() as restoring:
        restoring.enter_context(seeded(model, "train", device))
        restoring.enter_context(cudnn_flags(deterministic=True, benchmark=False))
        restoring.callback(random.setstate, random.getstate())
        restoring.callback(np.random.set_state, np.random.get_state())  # noqa: NPY002
        random.seed(seed)
        np.random.seed(seed)  # noqa: NPY002
        yield seed


def outputs_of(module: Any, inputs: np.ndarray) -> np.ndarray:
    """Return a user's module's outputs in evaluation mode, with the records on the first axis."""
    if not isinstance(module, nn.Module):
        raise TypeError(
            f"train gave a {type(module).__name__}. It must return the trained torch.nn.Module."
        )
    parts = []
    with evaluating(module):
        for rows in slices(len(inputs), BATCH):
            try:
                outputs = module(as_batch(inputs[rows], module))
            except Exception as error:
                error.add_note(
                    f"The trained module was given {inputs.dtype} records of shape "
                    f"{inputs[rows].shape}. Put any preprocessing inside it."
                )
                raise
            if not torch.is_tensor(outputs) or outputs.numel() % len(inputs[rows]):
                raise TypeError(
                    "The trained module must return a tensor with a row of logits or a prediction "
                    f"for each record, and gave a {type(outputs).__name__}. Put it inside a "
                    "module whose forward returns only that tensor."
                )
            row = outputs.shape[1:] if outputs.ndim > 1 else (-1,)
            parts.append(outputs.reshape(len(inputs[rows]), *row).float().cpu())
    return torch.cat(parts).numpy()


@dataclass(frozen=True)
class OwnTrainer:
    """Calls a user's function for each model. It touches no file, so it can run on any worker."""

    function: Train
    data: Encoded
    positions: np.ndarray | None  # of the pool's records in the user's data, if it is a part
    device: str = "auto"

    def _fit(self, model: ModelId, members: np.ndarray) -> tuple[nn.Module, Trained]:
        """Return a trained module with its outputs, and a target's losses after each epoch."""
        data = self.data
        device = resolve_device(self.device)
        rows = np.flatnonzero(members)
        extras = asked_for(self.function, inputs=data.inputs, targets=data.targets, device=device)
        if pool := extras.keys() - {"device"}:
            tensors = {"targets": data.target_tensor()}
            if data.inputs.dtype != object:
                tensors["inputs"] = torch.tensor(data.inputs)
            extras |= {name: tensors[name] for name in pool & tensors.keys()}
        given = rows.copy() if pool or self.positions is None else self.positions[rows]
        try:
            inspect.signature(self.function).bind(given, 0, **extras)
        except TypeError as error:
            raise TypeError(f"train must take (rows, seed), and does not: {error}.") from error
        targets = data.target_tensor()[rows]
        losses = []
        with _reproducibly(model, device) as seed, torch.enable_grad():
            module = result = self.function(given, seed, **extras)
            if isinstance(result, Iterator):
                for module in result:
                    if model.is_target:
                        outputs = torch.tensor(outputs_of(module, data.inputs[rows]))
                        losses.append(record_losses(outputs, targets, 0.0).numpy())
            outputs_on_pool = outputs_of(module, data.inputs)
        if not np.isfinite(outputs_on_pool).all():
            raise ValueError(
                "A trained module has an output that is not finite. Check the inputs for NaN, or "
                "lower the learning rate."
            )
        return module, Trained(outputs_on_pool, epoch_losses=np.array(losses) if losses else None)

    def witness(self, portable: bool) -> tuple[Trace, nn.Module]:
        """Train on the pool's two halves, and check that the function starts afresh on its rows.

        Return the trace, and one of the modules, which is on the CPU if it must be `portable`.
        """
        modules = []
        firsts = []  # the first module's outputs, after each training

        def outputs(members: np.ndarray) -> np.ndarray:
            module, trained = self._fit(WITNESS, members)
            modules.append(module)
            firsts.append(outputs_of(modules[0], self.data.inputs[:BATCH]))
            bar.update()
            return trained.outputs

        with progress("Checking the training", 2, "model") as bar:
            trace = take_trace(outputs, len(self.data.targets), resolve_device(self.device))
        first, second = ({w for w in each.parameters() if w.requires_grad} for each in modules)
        if first & second or np.abs(firsts[1] - firsts[0]).max() > 1e-3 * firsts[0].std():
            raise ValueError(
                "The modules of train share weights or statistics, so each would know the records "
                "of those before it. Build the module inside train, or copy.deepcopy it there. A "
                "part may be shared only if it has requires_grad_(False), and stays in eval()."
            )
        if np.array_equal(*trace.values[1:]):
            raise ValueError(
                "train gave the same outputs for two different sets of rows, so no record would "
                "seem exposed. Train on `rows` and no others, for one step or more."
            )
        return trace, modules[0].cpu() if portable else modules[0]

    def groups(self, role: str, count: int) -> list[range]:
        """Return the numbers of the models that train together: each by itself."""
        return [range(number, number + 1) for number in range(count)]

    def train(self, models: list[ModelId]) -> list[Trained]:
        """Train a group's one model on its half of the pool."""
        (model,) = models
        began = device_seconds(device := resolve_device(self.device))
        module, trained = self._fit(model, model.members(len(self.data.targets)))
        weight = first_weight(module)
        trained.facts = {
            "seconds": device_seconds(device) - began,
            "device": weight.device.type,
            "hardware": hardware_name(weight.device),
            "precision": str(weight.dtype).removeprefix("torch."),
        }
        if model.is_target:
            state = module.state_dict()
            trained.weights = {k: as_numpy(v) for k, v in state.items() if torch.is_tensor(v)}
        return [trained]

    def restore(self, model: ModelId, trained: Trained, module: nn.Module) -> nn.Module:
        """Return a stored target: its weights in a `module` of the user's, or else trained anew."""
        shapes = {k: v.shape for k, v in module.state_dict().items() if torch.is_tensor(v)}
        # The shapes may depend on the rows, as a vocabulary's does.
        if shapes == {name: value.shape for name, value in trained.weights.items()}:
            state = {name: torch.tensor(value) for name, value in trained.weights.items()}
            module.load_state_dict(state, strict=False)
            gaps = outputs_of(module, self.data.inputs[:BATCH]) - trained.outputs[:BATCH]
            if np.abs(gaps).max() <= 1e-3 * trained.outputs.std():
                return module.eval()
        warnings.warn(
            "The module's state_dict does not restore it, so the targets are trained again to be "
            "scored. To spare that, keep all that depends on the rows in buffers of fixed shape.",
            stacklevel=2,
        )
        return self._fit(model, model.members(len(self.data.targets)))[0].eval()


@dataclass(frozen=True)
class RecipeLoop:
    """A training function, from a user's way to build a module and a recipe for the rest."""

    build: Callable[..., nn.Module]
    recipe: Recipe
    outputs: int

    def __call__(
        self, rows: np.ndarray, seed: int, inputs: Any, targets: torch.Tensor, device: torch.device
    ) -> Iterator[nn.Module]:
        recipe = self.recipe
        module = self.build(**asked_for(self.build, outputs=self.outputs)).to(device)
        count = recipe.batches_per_epoch(len(rows))
        optimizer, schedule = make_optimizer(recipe, module.parameters(), count * recipe.epochs)
        order = np.random.default_rng(seed)
        for _ in range(recipe.epochs):
            module.train()
            for batch in epoch_batches(rows, count, None, order):
                outputs = module(as_batch(inputs[batch], module)).reshape(len(batch), -1)
                losses = record_losses(outputs, targets[batch].to(device), recipe.label_smoothing)
                optimizer.zero_grad()
                losses.mean().backward()
                optimizer.step()
                schedule.step()
            yield module
