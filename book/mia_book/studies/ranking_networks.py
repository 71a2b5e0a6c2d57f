"""The untrained networks of the ranking study's cases."""

from itertools import pairwise
from typing import Any

import torch
from torch import nn

from mia._extras import require
from mia._hugging_face import pretrained
from mia_book.studies.network_cases import WORDS

_LEVELS = 1024  # rows of the table of categories


def _mlp(*widths: int) -> list[Any]:
    return [part for pair in pairwise(widths) for part in (nn.Linear(*pair), nn.ReLU())][:-1]


def thumbnails() -> nn.Module:
    return nn.Sequential(nn.AvgPool2d(4), nn.Flatten(), *_mlp(192, 256, 128, 10))


def regressor() -> nn.Module:
    return nn.Sequential(*_mlp(8, 128, 128, 1))


def word_vectors() -> nn.Module:
    words = nn.EmbeddingBag(WORDS, 32, padding_idx=0)
    words.weight.data *= 0.1
    return nn.Sequential(words, nn.Linear(32, 2))


def categories(columns: int) -> nn.Module:
    return nn.Sequential(nn.Embedding(_LEVELS, 4), nn.Flatten(), *_mlp(4 * columns, 64, 2))


def cnn() -> nn.Module:
    blocks = [
        nn.Sequential(nn.Conv2d(*pair, 3), nn.ReLU(), nn.MaxPool2d(2))
        for pair in pairwise((3, 16, 32))
    ]
    return nn.Sequential(*blocks, nn.Flatten(), *_mlp(800, 64, 8))


def pooling_cnn() -> nn.Module:
    blocks = [
        nn.Sequential(nn.Conv2d(*pair, 3, 2, 1), nn.BatchNorm2d(pair[1]), nn.ReLU())
        for pair in pairwise((3, 16, 32, 64))
    ]
    return nn.Sequential(*blocks, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 100))


class PretrainedResNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.body, self.head = pretrained("AutoModel", "microsoft/resnet-18"), nn.Linear(512, 10)

    def forward(self, pictures: torch.Tensor) -> Any:
        return self.head(self.body(pictures).pooler_output.flatten(1))


class Transformer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        transformers = require("transformers", "transformers")
        config = transformers.BertConfig(
            vocab_size=WORDS,
            hidden_size=32,
            num_hidden_layers=2,
            num_attention_heads=2,
            intermediate_size=64,
        )
        self.body, self.head = transformers.BertModel(config), nn.Linear(32, 4)

    def forward(self, tokens: torch.Tensor) -> Any:
        tokens = tokens[:, : (tokens != 0).sum(1).max()]
        return self.head(self.body(tokens, attention_mask=tokens != 0).pooler_output)


class VisionTransformer(nn.Module):
    """Attention over the 16 patches of a picture."""

    def __init__(self) -> None:
        super().__init__()
        self.patches = nn.Conv2d(3, 48, 8, stride=8)
        self.places = nn.Parameter(torch.zeros(16, 48))
        self.block = nn.TransformerEncoderLayer(48, 4, 96, 0.0, batch_first=True, norm_first=True)
        self.head = nn.Linear(48, 100)

    def forward(self, pictures: torch.Tensor) -> Any:
        patches = self.patches(pictures).flatten(2).mT
        return self.head(self.block(patches + self.places).mean(1))


class _Augmentation(nn.Module):
    """In training, shifts a batch by up to two pixels, and mirrors every second one."""

    def forward(self, pictures: torch.Tensor) -> torch.Tensor:
        if not self.training:
            return pictures
        shifted = pictures.roll(torch.randint(-2, 3, (2,)).tolist(), (2, 3))
        return shifted.flip(3) if torch.rand(()) < 0.5 else shifted


def augmented_cnn() -> nn.Module:
    blocks = [
        nn.Sequential(nn.Conv2d(*pair, 3, 2, 1, bias=False), nn.BatchNorm2d(pair[1]), nn.ReLU())
        for pair in pairwise((3, 16, 32, 64))
    ]
    return nn.Sequential(_Augmentation(), *blocks, nn.Flatten(), nn.Linear(1024, 10))


class Recurrent(nn.Module):
    """A GRU over a text's words, and the mean of its states."""

    def __init__(self) -> None:
        super().__init__()
        self.words = nn.Embedding(WORDS, 24, padding_idx=0)
        self.words.weight.data *= 0.1
        self.layer = nn.GRU(24, 24, batch_first=True)
        self.head = nn.Linear(24, 2)

    def forward(self, tokens: torch.Tensor) -> Any:
        present = (tokens != 0)[..., None]
        states, _ = self.layer(self.words(tokens))
        return self.head((states * present).sum(1) / present.sum(1))


class TextCNN(nn.Module):
    """Filters over three words at a time, and the largest response of each."""

    def __init__(self) -> None:
        super().__init__()
        self.words = nn.Embedding(WORDS, 32, padding_idx=0)
        self.words.weight.data *= 0.1
        self.filters = nn.Conv1d(32, 48, 3)
        self.head = nn.Sequential(nn.ReLU(), nn.Dropout(0.5), nn.Linear(48, 4))

    def forward(self, tokens: torch.Tensor) -> Any:
        return self.head(self.filters(self.words(tokens).mT).amax(2))


def digit_reader() -> nn.Module:
    return nn.Sequential(nn.Dropout(0.1), *_mlp(64, 128, 64, 10))


class _Residual(nn.Sequential):
    def forward(self, rows: torch.Tensor) -> Any:
        return rows + super().forward(rows)


def residual_mlp() -> nn.Module:
    blocks = [_Residual(nn.LayerNorm(48), *_mlp(48, 96, 48)) for _ in range(2)]
    return nn.Sequential(nn.Linear(8, 48), *blocks, nn.Linear(48, 1))
