"""Reading a causal language model of Hugging Face: the log-probability of each token."""

import copy
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
import torch
from torch import nn

from mia._hugging_face import pretrained
from mia._progress import progress
from mia._wording import counted
from mia.auditing.models.batches import Batches
from mia.auditing.models.data import Data
from mia.auditing.models.model import Marked, Objective, Reading, Text
from mia.auditing.models.network import evaluating
from mia.auditing.models.pytorch import unwrapped
from mia.auditing.models.texts import Tokenized, tokenized
from mia.auditing.notes import Note, caveat

_MOST_LOGITS = 2**25  # in one batch, unless a single text has more
_MARKED_SHARE, _MOST_SHOWN = 0.2, 150  # of a text's tokens
_TOKENIZERS = WeakKeyDictionary[nn.Module, Any]()  # loading one takes as long as many batches


def is_causal(model: Any) -> bool:
    """Return whether `model` is a Hugging Face model that predicts each next token of a text."""
    model = unwrapped(model) if isinstance(model, nn.Module) else None
    generates = getattr(model, "can_generate", bool)()
    return bool(generates and not model.config.is_encoder_decoder)


def _own_tokenizer(model: Any) -> Any:
    if not model.name_or_path:
        raise ValueError("The model names no tokenizer. Pass one as preprocess=.")
    if model not in _TOKENIZERS:
        _TOKENIZERS[model] = pretrained("AutoTokenizer", model.name_or_path)
    return _TOKENIZERS[model]


def _has_adapter(model: Any) -> bool:
    return hasattr(model, "disable_adapter") or getattr(model, "_hf_peft_config_loaded", False)


@contextmanager
def _without_adapter(model: Any) -> Iterator[None]:
    """Switch off the adapter of PEFT, or of Transformers, and restore which weights are frozen."""
    with ExitStack() as undo:
        for weight in model.parameters():
            undo.callback(weight.requires_grad_, weight.requires_grad)
        if hasattr(model, "disable_adapter"):
            undo.enter_context(model.disable_adapter())
        else:
            model.disable_adapters()
            undo.callback(model.enable_adapters)
        yield


def _context(model: Any) -> int:
    return getattr(model.config.get_text_config(), "max_position_embeddings", None) or 2**31


def token_scores(model: Any, texts: list[Tokenized], batch_size: int) -> list[np.ndarray]:
    """Return for each text 2 × its counted tokens: the log-probability of the token, and that of
    the likeliest one. A text past the context is read in pieces that share one token."""
    table, step = model.get_input_embeddings().weight, _context(model) - 1
    if (highest := max(text.ids.max(initial=0) for text in texts)) >= len(table):
        raise ValueError(
            f"data has token {highest}, and a model knows only {len(table)}. Use its own "
            "tokenizer, and if you added tokens, call resize_token_embeddings on initial too."
        )
    pieces = [
        (torch.tensor(text.ids[start : start + step + 1], dtype=torch.long), number, start)
        for number, text in enumerate(texts)
        for start in range(0, len(text.ids) - 1, step)
    ]
    pieces.sort(key=lambda piece: -len(piece[0]))  # so that a batch has little padding
    scores, done = [np.zeros((2, len(text.ids)), "f") for text in texts], 0
    with evaluating(model), progress("Running the model", len(pieces), "text") as bar:
        while done < len(pieces):
            size = min(max(_MOST_LOGITS // (len(pieces[done][0]) * len(table)), 1), batch_size)
            batch = pieces[done : (done := done + size)]
            # No token sees those after it, so any padding on the right will do.
            ids = nn.utils.rnn.pad_sequence([p[0][:-1] for p in batch], True).to(table.device)
            logits = model(input_ids=ids, attention_mask=torch.ones_like(ids), use_cache=False)
            logits = logits.logits[:, -ids.shape[1] :]  # prompt tuning puts its own tokens first
            for row, (own, number, start) in enumerate(batch):
                chances = logits[row, : len(own) - 1].log_softmax(1, dtype=torch.float32)
                pair = chances.gather(1, own[1:, None].to(chances.device))[:, 0], chances.amax(1)
                scores[number][:, start + 1 : start + len(own)] = torch.stack(pair).cpu().numpy()
            del logits
            bar.update(len(batch))
    return [own[:, 1:][:, text.counted[1:]] for own, text in zip(scores, texts, strict=True)]


def _length_notes(texts: list[Tokenized], context: int) -> list[Note]:
    notes = []
    if long := sum(len(text.ids) > context for text in texts):
        pieces = (
            f"The model's context is {context:,} tokens, so {counted(long, 'text')} had to be read "
            "in pieces. If training cut texts short, the rest of them hides their risk."
        )
        notes.append(caveat(pieces, "Pass the tokens that training saw."))
    if empty := sum(not text.counted[1:].any() for text in texts):
        none = f"In {counted(empty, 'text')}, no token is predicted, so the signal is always 0."
        notes.append(Note(none))
    return notes


def _marked(text: Text, tokenizer: Any) -> Marked:
    """Return the text, or its stretch with the most marks, and mark the tokens that gained most."""
    marks = np.zeros(len(text.ids), bool)
    if text.base is not None and len(text.base):
        least = max(np.quantile(text.gains, 1 - _MARKED_SHARE), 0)
        marks[1:][text.counted[1:]] = text.gains > least
    size = min(len(marks), _MOST_SHOWN)
    start = np.convolve(marks, np.ones(size), "valid").argmax() if size else 0
    runs = groupby(range(start, start + size), marks.__getitem__)
    decode = partial(tokenizer.decode, clean_up_tokenization_spaces=False)
    pieces = [(decode(text.ids[list(run)]), bool(mark)) for mark, run in runs]
    cut = [("…", False)]
    return Marked([*(cut if start else ()), *pieces, *(cut if start + size < len(marks) else ())])


@dataclass(frozen=True)
class CausalModel:
    """A causal language model. `mia.audit` explains all fields but the last."""

    module: Any
    preprocess: Callable[..., Any] | None
    batch_size: int
    initial: Any
    with_base: bool  # whether to read the model from before its fine-tuning too

    def _base_scores(self, model: Any, texts: list[Tokenized]) -> list[np.ndarray] | None:
        base = self.initial
        # PEFT puts its adapter into the very module that it is given.
        if _has_adapter(model) and (base is None or any(base is m for m in model.modules())):
            with _without_adapter(model):
                return token_scores(model, texts, self.batch_size)
        if isinstance(base, Mapping):
            (base := copy.deepcopy(model)).load_state_dict(self.initial)
        if base is not None and not is_causal(base):
            raise TypeError("initial must be the model before fine-tuning, or its state_dict.")
        return None if base is None else token_scores(unwrapped(base), texts, self.batch_size)

    def read(self, data: Data) -> Reading:
        """Return each text's mean log-probability as the outputs, and its tokens' as the texts."""
        if data.targets is not None:
            raise ValueError(
                "A language model predicts its own text. Leave out targets, and put any labels "
                'of -100 in data, under "labels".'
            )
        model: Any = unwrapped(self.module)
        given = self.preprocess if hasattr(self.preprocess, "save_pretrained") else None
        tokenizer = partial(_own_tokenizer, model) if given is None else lambda: given
        inputs = data.model_inputs()
        batches = Batches(
            inputs.to_pandas() if hasattr(inputs, "with_columns") else inputs, None, 1
        )
        tokens = tokenized(batches, tokenizer, self.preprocess if given is None else None)
        scores = token_scores(model, tokens, self.batch_size)
        texts = [
            Text(*text, own[0], own[0] < own[1]) for text, own in zip(tokens, scores, strict=True)
        ]
        if self.with_base and (base := self._base_scores(model, tokens)):
            if all(map(np.array_equal, scores, base)):
                raise ValueError(
                    "The base model gives the very same outputs as the fine-tuned one. Training "
                    "changes a model in place, so load the base again, and pass it as initial=."
                )
            texts = [replace(text, base=own[0]) for text, own in zip(texts, base, strict=True)]
        means = np.array([[text.chances.sum(dtype=float) / text.length] for text in texts])
        ids = pd.Index(batches.positions, name="record") if batches.positions else data.index
        name = f"{type(model).__name__}, a causal language model"
        reading = Reading(name, means, None, None, Objective("language"), ids, texts=texts)
        reading.record = lambda row: texts[row].ids
        reading.shown = lambda row: _marked(texts[row], tokenizer())
        reading.notes = batches.notes + _length_notes(tokens, _context(model))
        return reading
