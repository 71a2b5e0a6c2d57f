"""Each record's gradient in each row of a table, against one backward pass per record."""

import copy

import numpy as np
import pytest
import torch
from torch import nn

import mia
from mia.auditing.models.data import Data
from mia.auditing.models.pytorch import TorchModel

RNG = np.random.default_rng(0)
TOKENS = RNG.integers(1, 60, (30, 9)) * (np.arange(9) < RNG.integers(2, 10, (30, 1)))
LABELS = np.arange(30) % 3


def flat(tokens):
    lengths = (tokens != 0).sum(1)
    return tokens[tokens != 0], lengths.cumsum(0) - lengths


def time_first(net, tokens):
    return net.recurrent(net.table(tokens.T))[0].mean(0)


def in_place(net, tokens):
    vectors = net.table(tokens)
    vectors += net.places(torch.arange(tokens.shape[1])[None])
    return vectors.tanh_().sum(1)


def reordered(net, tokens):
    order = tokens[:, 0].argsort()
    return net.table(tokens[order]).tanh().sum(1)[order.argsort()]


LAYOUTS = {
    "records first": lambda net, t: net.table(t).tanh().sum(1),
    "time first": time_first,
    "flattened": lambda net, t: net.table(t.flatten()).tanh().view(*t.shape, -1).sum(1),
    "reordered": reordered,
    "shared positions": in_place,
    "categories": lambda net, t: net.table(t[:, 0]) * net.table(t[:, 1]),
    "sum bag": lambda net, t: net.table(t, per_sample_weights=t / 30),
    "mean bag": lambda net, t: net.table(*flat(t)),
    "max bag": lambda net, t: net.table(t),
}


class Net(nn.Module):
    def __init__(self, layout="records first"):
        super().__init__()
        torch.manual_seed(0)
        self.layout, self.table = layout, nn.Embedding(60, 4, padding_idx=0)
        if "bag" in layout:
            self.table = nn.EmbeddingBag(60, 4, mode=layout.split()[0], padding_idx=0)
        self.places, self.recurrent, self.head = nn.Embedding(9, 4), nn.GRU(4, 4), nn.Linear(4, 3)

    def forward(self, tokens):
        return self.head(LAYOUTS[self.layout](self, tokens).tanh())


def squares_one_by_one(outputs, weight, directions):
    return np.array([
        torch.autograd.grad(outputs(i), weight, torch.tensor(d[None]).float())[0].square().sum(1)
        for i, d in enumerate(directions)
    ])  # fmt: skip


def dense(lookups, shape):
    table = np.zeros(shape)
    np.add.at(table, (lookups.records, lookups.tokens), lookups.squares)
    return table


@pytest.mark.parametrize("batch_size", [9, 64])  # as many records as tokens, too
@pytest.mark.parametrize("layout", LAYOUTS)
def test_gradients_are_each_records_own(layout, batch_size):
    net, directions = Net(layout), RNG.normal(size=(30, 3))
    reading = TorchModel(net, batch_size=batch_size).read(Data(TOKENS, LABELS))
    (found,), _ = reading.layer.look_up(directions)
    rows = torch.tensor(TOKENS)[:, None]
    expected = squares_one_by_one(lambda i: net(rows[i]), net.table.weight, directions)
    np.testing.assert_allclose(dense(found, expected.shape), expected, rtol=1e-3, atol=1e-8)
    assert found.table == "table.weight" and all(p.grad is None for p in net.parameters())


def test_a_transformers_words_are_found_under_inference_mode():
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.BertConfig(vocab_size=60, intermediate_size=8, num_labels=3, **sizes)
    net, directions = transformers.BertForSequenceClassification(config).eval(), np.eye(3)[LABELS]
    inputs = {"input_ids": torch.tensor(TOKENS), "attention_mask": torch.tensor(TOKENS > 0)}
    with torch.inference_mode():
        tables, _ = TorchModel(net).read(Data(inputs, LABELS)).layer.look_up(directions)
    assert [table.table.split(".")[2] for table in tables] == [
        "word_embeddings",
        "token_type_embeddings",
    ]
    expected = squares_one_by_one(
        lambda i: net(**{key: value[[i]] for key, value in inputs.items()}).logits,
        net.get_input_embeddings().weight,
        directions,
    )
    np.testing.assert_allclose(dense(tables[0], expected.shape), expected, rtol=1e-2, atol=1e-12)


def distances(net, **options):
    result = mia.audit(net, TOKENS, LABELS, **options)
    return result.table["separation"].to_numpy(), result.info


def untrained_head(net):
    initial = copy.deepcopy(net)
    initial.head.reset_parameters()
    return initial


def test_a_table_that_is_known_to_be_untrained_adds_nothing():
    net = Net()
    initial, (assumed, info) = untrained_head(net), distances(net)
    assert any("taken to have been trained" in note for note in info["notes"])
    with torch.no_grad():
        features = net.table(torch.tensor(TOKENS)).tanh().sum(1).tanh()
        alone = mia.audit(net.head, features, LABELS, person=range(30)).table["separation"]
    assert assumed.mean() > alone.mean() + 0.02
    for before in (initial, initial.state_dict(), nn.ModuleDict({"wrapped": initial})):
        np.testing.assert_allclose(distances(net, initial=before)[0], alone, atol=1e-4)

    for trained in (net, copy.deepcopy(net)):
        with pytest.raises(ValueError, match="trained .*deepcopy"):
            distances(net, initial=trained)
    net.requires_grad_(False)
    net.peft_config = {"default": None}
    np.testing.assert_allclose(distances(net)[0], alone, atol=1e-4)


def test_a_model_without_a_gradient_says_so():
    class Overwriting(Net):
        def forward(self, tokens):
            return self.head(self.table(tokens).sum(1).tanh().mul_(2))

    assert any("no gradient reaches" in note for note in distances(Overwriting())[1]["caveats"])
