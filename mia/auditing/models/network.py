"""Running a PyTorch model over its records again: backwards, and with earlier weights."""

import copy
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import nn

from mia._devices import cudnn_flags
from mia._progress import progress
from mia._wording import counted
from mia.auditing.models.batches import Batches
from mia.auditing.models.calling import Caller
from mia.auditing.models.checkpoints import listed, load
from mia.auditing.models.gradients import Layers, Watcher
from mia.auditing.notes import Note


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Enter evaluation mode without gradients, and restore each mode and the random state after."""
    modes = [(module, module.training) for module in model.modules()]
    gpus = sorted({p.device.index for p in model.parameters() if p.is_cuda})
    try:
        with torch.no_grad(), torch.random.fork_rng(gpus):
            model.eval()
            yield
    finally:
        for module, training in modes:  # parents first, since train() also sets their children
            module.train(training)


@dataclass(frozen=True)
class Network:
    """A model whose earlier layers may have been trained, with its records."""

    caller: Caller
    head: str
    batches: Batches
    unchanged: set[str]  # the tensors that training is known to have left as they were
    has_initial: bool
    checkpoints: Any

    def pass_back(self, directions: np.ndarray, visit: Callable[[Layers, slice], None]) -> None:
        """Hand `visit` each batch's layers and rows. `directions` are the signals' gradients."""
        model = self.caller.model
        watcher, rows = Watcher(model, self.unchanged), slice(0)
        # cuDNN takes a recurrent layer's gradient only in training mode.
        recurrent = any(isinstance(module, nn.RNNBase) for module in model.modules())
        with (
            torch.inference_mode(False),
            evaluating(model),
            torch.enable_grad(),
            cudnn_flags(enabled=False) if recurrent else nullcontext(),
            progress("All layers", len(directions), "record") as bar,
        ):
            for batch in self.batches:
                with watcher:
                    outputs = self.caller.run(batch, self.head)[0].outputs
                rows = slice(rows.stop, rows.stop + len(outputs))
                visit(watcher.collect(outputs, torch.tensor(directions[rows])), rows)
                bar.update(len(outputs))

    def earlier_outputs(self) -> Iterator[np.ndarray]:
        """Yield each checkpoint's outputs, which a copy of the model computes."""
        caller = copy.copy(self.caller)
        caller.model = copy.deepcopy(caller.model)
        with progress("Checkpoints", None, "checkpoint") as bar:
            for checkpoint in listed(self.checkpoints):
                with evaluating(caller.model):
                    load(caller.model, checkpoint, self.unchanged)
                    calls = (caller.run(batch, self.head)[0] for batch in self.batches)
                    outputs = np.concatenate([call.outputs.cpu() for call in calls])
                bar.update()
                yield outputs

    def left_out(self, covered: Iterable[str]) -> list[Note]:
        """Return a note on the parameters in other layers than those of the `covered` weights."""
        layers = {self.head} | {name.rpartition(".")[0] for name in covered}
        sizes = {
            name: weight.numel()
            for name, weight in self.caller.model.named_parameters()
            if name not in self.unchanged
        }
        others = [name for name in sizes if name.rpartition(".")[0] not in layers]
        note = Note(
            f"The order leaves out {counted(sum(map(sizes.__getitem__, others)), 'parameter')} of "
            f"{sum(sizes.values()):,}, which are not in a linear, convolutional or embedding layer "
            "that one record's gradient reaches. The largest are "
            f"{', '.join(sorted(others, key=sizes.__getitem__, reverse=True)[:3])}."
        )
        return [note] if others else []
