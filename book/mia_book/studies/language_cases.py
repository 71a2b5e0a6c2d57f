"""The fine-tunings on which audits of language models are tested."""

import copy
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import nn

from mia._extras import require
from mia._hugging_face import pretrained
from mia.training.datasets import load_dataset
from mia.training.download import Source, locate

PYTHIA, DISTILGPT2 = "EleutherAI/pythia-14m", "distilbert/distilgpt2"
LONGEST, BATCH = 48, 16
NEWS = Source(
    "https://raw.githubusercontent.com/mhjabreel/CharCnn_Keras/master/data/ag_news_csv/test.csv",
    "ag_news_test.csv",
    "md5:d52ea96a97a2d943681189a97654912d",
    2,
)


def texts_of(data: str, count: int) -> list[str]:
    """Return `count` different news items, or phrases of SST-2 with three words or more."""
    if data == "AG News":
        texts = pd.read_csv(locate(NEWS), header=None)[2]
    else:
        texts = pd.Series(load_dataset("sst2").inputs).str.strip()
    texts = texts[texts.str.count(" ") >= 2].drop_duplicates()
    return list(texts.sample(count, random_state=0))


@dataclass(frozen=True)
class Recipe:
    """A fine-tuning by AdamW, on `records` texts."""

    tuned: str  # "all weights", "LoRA" or "last norm"
    rate: float
    epochs: int
    data: str
    records: int
    model: str = PYTHIA
    trimmed: bool = True  # whether the vocabulary is cut to the pool's tokens, which saves time
    held_out: bool = False  # whether it was first run after the estimator was fixed

    @cached_property
    def _start(self) -> tuple[Any, list[list[int]]]:
        texts, base = (
            texts_of(self.data, 2 * self.records),
            pretrained("AutoModelForCausalLM", self.model),
        )
        pool = pretrained("AutoTokenizer", self.model)(texts, truncation=True, max_length=LONGEST)
        if not self.trimmed:
            return base, pool["input_ids"]
        kept = np.unique(np.concatenate(pool["input_ids"]))
        for table in {base.get_input_embeddings().weight, base.get_output_embeddings().weight}:
            table.data[: len(kept)] = table.data[kept]
        base.resize_token_embeddings(len(kept))
        return base, [kept.searchsorted(ids).tolist() for ids in pool["input_ids"]]

    @property
    def base(self) -> Any:
        return self._start[0]

    @property
    def tokens(self) -> dict[str, list[list[int]]]:
        """The pool, which has twice the recipe's records."""
        return {"input_ids": self._start[1]}

    @property
    def title(self) -> str:
        name = "DistilGPT2, " if self.model == DISTILGPT2 else ""
        return f"{name}{self.tuned}, {self.rate:g} × {self.epochs}"

    def _fresh(self) -> Any:
        model = copy.deepcopy(self.base)
        if self.tuned == "LoRA":
            peft = require("peft", "families")
            return peft.get_peft_model(model, peft.LoraConfig("CAUSAL_LM", r=2))
        if self.tuned == "last norm":
            norms = [each for each in model.modules() if isinstance(each, nn.LayerNorm)]
            model.requires_grad_(False)
            norms[-1].requires_grad_(True)
        return model

    def train(self, tokens: Any, targets: None, rows: np.ndarray, seed: int) -> Any:
        """Return a model that is fine-tuned on these rows of `tokens`."""
        torch.manual_seed(seed)
        model, texts = self._fresh().train(), [tokens["input_ids"][row] for row in rows]
        weights = [weight for weight in model.parameters() if weight.requires_grad]
        optimizer = torch.optim.AdamW(weights, self.rate, fused=True)
        for _ in range(self.epochs):
            for batch in torch.randperm(len(texts)).tensor_split(round(len(texts) / BATCH)):
                own = [torch.tensor(texts[row]) for row in batch]
                labels = nn.utils.rnn.pad_sequence(own, True, -100)
                model(input_ids=labels.clamp(0), labels=labels).loss.backward()
                optimizer.step()
                optimizer.zero_grad()
        return model


RECIPES = (
    Recipe("last norm", 1e-2, 1, "AG News", 300),
    Recipe("LoRA", 1e-3, 1, "AG News", 300),
    Recipe("LoRA", 5e-3, 2, "SST-2", 300),
    Recipe("all weights", 1e-5, 1, "SST-2", 300),
    Recipe("all weights", 2e-5, 1, "AG News", 300),
    Recipe("all weights", 1e-4, 2, "SST-2", 300),
    Recipe("LoRA", 2e-3, 1, "SST-2", 160, DISTILGPT2, held_out=True),
    Recipe("all weights", 5e-5, 1, "SST-2", 160, trimmed=False, held_out=True),
)
# Shadow models and refits of these can be afforded.
SMALL_RECIPES = (
    Recipe("last norm", 1e-2, 1, "AG News", 150),
    Recipe("LoRA", 5e-3, 2, "SST-2", 150),
    Recipe("all weights", 1e-5, 1, "SST-2", 150),
    Recipe("all weights", 5e-5, 1, "SST-2", 150),
)
