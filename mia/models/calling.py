"""Calling a PyTorch model on a batch: its arguments, their device and their precision."""

import inspect
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import nn

from mia.models.hugging_face import pretrained


def _is_raw(values: Any) -> bool:
    """Whether a batch is still text or PIL pictures."""
    first = values[0] if isinstance(values, tuple | list) and values else None
    return isinstance(first, str) or hasattr(first, "getpixel")


class Caller:
    """Feeds batches to `model`, where it is and in the precision it has."""

    def __init__(self, model: nn.Module, preprocess: Callable[..., Any] | None) -> None:
        self._model, self._preprocess = model, preprocess
        weight = next(p for p in model.parameters() if p.is_floating_point())
        self._device, self._dtype = weight.device, weight.dtype
        self._config: Any = getattr(model, "config", None)
        self._is_transformer = hasattr(model, "name_or_path")
        kinds = (inspect.Parameter.VAR_KEYWORD, inspect.Parameter.VAR_POSITIONAL)
        parameters = inspect.signature(model.forward).parameters.values()
        self._names = [p.name for p in parameters if p.kind not in kinds]
        self._required = sum(p.default is p.empty for p in parameters if p.kind not in kinds)
        self.truncated = 0

    def split(self, inputs: Any, targets: Any) -> tuple[Any, Any]:
        """Part a batch of three items or more into the model's arguments and the targets."""
        if targets is not None or not isinstance(inputs, list) or len(inputs) < 3:
            return inputs, targets
        if len(inputs) == self._required:
            return inputs, None
        if self._required == 1 and len(self._names) == 1:
            return inputs[0], inputs[1]  # what follows is an index or the like
        return inputs[:-1], inputs[-1]

    def __call__(self, inputs: Any) -> Any:
        inputs = self._encoded(inputs)
        if isinstance(inputs, Mapping):
            if named := {key: value for key, value in inputs.items() if key in self._names}:
                return self._model(**self._placed(named))
            tensors = [value for value in inputs.values() if isinstance(value, torch.Tensor)]
            if len(tensors) == len(inputs) == 1:
                return self._model(self._placed(tensors[0]))
            if self._names[:1] not in (["batch"], ["inputs"], ["data"], ["features"]):
                raise ValueError(
                    f"None of the data's columns {list(inputs)} is an argument of the model, "
                    f"{self._names}. Pass preprocess=, a function from a batch to its input."
                )
        if isinstance(inputs, list | tuple) and len(self._names) > 1:
            return self._model(*self._placed(inputs))
        return self._model(self._placed(inputs))

    def _encoded(self, inputs: Any) -> Any:
        """Text and pictures as tensors."""
        own = self._preprocess is not None and not hasattr(self._preprocess, "save_pretrained")
        if own and self._preprocess is not None:
            return self._preprocess(list(inputs) if isinstance(inputs, tuple) else inputs)
        raw = [inputs] if _is_raw(inputs) else []
        if isinstance(inputs, Mapping) and not inputs.keys() & set(self._names):
            columns = {key: values for key, values in inputs.items() if _is_raw(values)}
            raw = [v for v in columns.values() if not isinstance(v[0], str)] or [*columns.values()]
            if len(raw) > 1 and self._is_transformer:
                raise ValueError(
                    f"data has several text or picture columns, {list(columns)}. Keep one, or pass "
                    "preprocess=, a function from a batch to the model's input."
                )
        if not raw or (isinstance(inputs, Mapping) and not self._is_transformer):
            return inputs
        if not isinstance(raw[0][0], str):
            return self._processor([image.convert("RGB") for image in raw[0]], return_tensors="pt")
        if not all(isinstance(text, str) for text in raw[0]):
            raise ValueError("data has a missing value among its texts. Fill it or remove it.")
        longest = getattr(self._config, "max_position_embeddings", 512)
        longest = min(longest, self._tokenizer.model_max_length)
        tokens = self._tokenizer(
            list(raw[0]), padding=True, truncation=True, max_length=longest, return_tensors="pt"
        )
        self.truncated += int((tokens["attention_mask"].sum(1) == longest).sum())
        return tokens

    def _companion(self, loader: str) -> Any:
        if self._preprocess is not None:
            return self._preprocess
        if not getattr(self._model, "name_or_path", ""):
            raise ValueError(
                "data holds text or pictures, and the model names no tokenizer or image processor. "
                "Pass one as preprocess=, or a function from a batch to the model's input."
            )
        return pretrained(loader, str(self._model.name_or_path))

    @cached_property
    def _tokenizer(self) -> Any:
        return self._companion("AutoTokenizer")

    @cached_property
    def _processor(self) -> Any:
        return self._companion("AutoImageProcessor")

    def _placed(self, value: Any, key: str = "") -> Any:
        if isinstance(value, Mapping):
            return {name: self._placed(item, name) for name, item in value.items()}
        if isinstance(value, tuple) and key and self._is_transformer:  # tokens of unequal length
            padding = (self._config.pad_token_id or 0) if key == "input_ids" else 0
            rows = [torch.as_tensor(row) for row in value]
            value = nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=padding)
        if isinstance(value, list | tuple):
            return [self._placed(item) for item in value]
        if isinstance(value, np.ndarray):
            value = torch.tensor(value)
        if not isinstance(value, torch.Tensor):
            return value
        return value.to(self._device, self._dtype if value.is_floating_point() else None)
