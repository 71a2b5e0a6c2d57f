"""Which of a network's layers count in the order of its records, and what is said of the others."""

import copy
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from note_kinds import noted
from token_networks import LABELS, LAYOUTS, TOKENS, Net, bert_with_inputs
from torch import nn

import mia
from mia.benchmark.targets import OpenTarget
from mia_audit.notes import Kind


def distances(net, **options):
    result = mia.audit(net, TOKENS, LABELS, **options)
    return result.table["separation"].to_numpy(), result


def untrained_head(net):
    initial = copy.deepcopy(net)
    initial.head.reset_parameters()
    return initial


def test_parameters_in_other_layers_are_named():
    note = noted(distances(Net("time first"))[1], Kind.LAYERS_LEFT_OUT)
    assert "156 parameters of 411" in note and "recurrent.weight_ih_l0" in note


def test_a_table_that_is_known_to_be_untrained_adds_nothing():
    net = Net()
    initial, (assumed, audit) = untrained_head(net), distances(net)
    assert noted(audit, Kind.EMBEDDINGS_ASSUMED)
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

    assert noted(distances(Overwriting())[1], Kind.NO_GRADIENT, "caveats")


def order_by_scores(net, inputs):
    """The order as a benchmark computes it, from an array and in one batch."""
    given = {"task": "classification", "records": np.arange(30), "epoch_losses": None}
    cpu = torch.device("cpu")
    target = OpenTarget(
        network=net, device=cpu, inputs=inputs, targets=LABELS, batch_size=30, **given
    )
    return target.separation(np.empty(0))


class OnTokens(nn.Module):
    def __init__(self, bert):
        super().__init__()
        self.bert = bert

    def forward(self, tokens):
        return self.bert(tokens, attention_mask=tokens != 0).logits


@pytest.mark.parametrize("layout", LAYOUTS)
def test_an_audit_has_the_order_of_the_plain_network(layout):
    net = Net(layout)
    wanted = order_by_scores(net, TOKENS)
    np.testing.assert_allclose(distances(net, batch_size=9)[0], wanted, 1e-3)


def test_an_audit_reaches_a_transformers_layers_under_inference_mode():
    net, inputs = bert_with_inputs()
    wanted = order_by_scores(OnTokens(net), inputs["input_ids"].numpy())
    with torch.inference_mode():
        audit = mia.audit(net, inputs, LABELS)
    np.testing.assert_allclose(audit.table["separation"], wanted, 1e-3)


def test_an_audit_passes_later_batches_back_only_once_in_each_of_two_passes(monkeypatch):
    net = nn.Sequential(nn.Linear(4, 5), nn.Tanh(), nn.Linear(5, 3))
    monkeypatch.setattr(torch.autograd, "grad", grad := Mock(wraps=torch.autograd.grad))
    mia.audit(net, torch.randn(30, 4), LABELS, batch_size=6)
    assert grad.call_count == 2 * (5 + 1)  # the first batch's second finds out whose each row is


@pytest.mark.gpu
def test_a_network_on_the_gpu_has_the_order_that_it_has_on_the_cpu():
    net = Net()
    wanted = distances(net)[0]
    np.testing.assert_allclose(distances(net.cuda())[0], wanted, 1e-2)


def test_a_lack_of_memory_is_an_error_and_no_reason_for_another_order():
    class Hungry(Net):
        def forward(self, tokens):
            if torch.is_grad_enabled():
                torch.empty(2**60, dtype=bool)
            return super().forward(tokens)

    with pytest.raises(RuntimeError, match="(?s)allocate memory.*smaller batches"):
        distances(Hungry())


def test_every_pass_of_an_audit_runs_without_tf32():
    seen = set()
    net = Net()
    earlier = untrained_head(net).state_dict()
    net.register_forward_pre_hook(lambda *_: seen.add(torch.backends.cudnn.conv.fp32_precision))
    distances(net, checkpoints=[earlier])
    assert seen == {"ieee"} and torch.backends.cudnn.conv.fp32_precision == "tf32"


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_checkpoints_give_the_same_order_inside_the_users_autocast(device):
    net = Net().to(device)
    earlier = [{k: v * share for k, v in net.state_dict().items()} for share in (0.1, 2, -1)]
    wanted = distances(net, checkpoints=earlier)[0]
    with torch.autocast(device, torch.bfloat16):
        found, audit = distances(net, checkpoints=earlier)
    assert audit.info["estimator"] == "layers and checkpoints"
    np.testing.assert_allclose(found, wanted, 0.05)


@pytest.mark.gpu
@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two CUDA devices")
def test_a_classifier_on_two_cards_has_the_order_that_it_has_on_one():
    inputs = torch.randn(30, 4)
    net = nn.Sequential(nn.Linear(4, 6), nn.Tanh(), nn.Linear(6, 3))
    wanted = mia.audit(net, inputs, LABELS).table["separation"]
    net[0].to("cuda:0")
    head = net[2].to("cuda:1")
    # As Accelerate does for a device_map: inputs move inside a layer, and the result moves back.
    head.forward = lambda rows: nn.Linear.forward(head, rows.to("cuda:1"))
    net.register_forward_hook(lambda _, __, logits: logits.to("cuda:0"))
    np.testing.assert_allclose(mia.audit(net, inputs, LABELS).table["separation"], wanted, 1e-3)


def test_a_layer_under_weight_norm_is_not_said_to_be_left_out():
    net = nn.Sequential(nn.Linear(4, 6), nn.Tanh(), nn.Linear(6, 3))
    nn.utils.parametrizations.weight_norm(net[0])
    assert Kind.LAYERS_LEFT_OUT not in mia.audit(net, torch.randn(30, 4), LABELS).info["note_kinds"]


def test_a_reason_that_all_records_could_have_goes_to_those_that_it_sets_apart():
    tokens = np.random.default_rng(0).integers(1, 5, (60, 8))
    tokens[:, 0] = 10 + np.arange(60)  # each has a word of its own, and three have only such words
    tokens[:3] = 100 + np.arange(24).reshape(3, 8)
    net = nn.Sequential(nn.EmbeddingBag(200, 4), nn.Linear(4, 3))
    reasons = mia.audit(net, tokens, np.arange(60) % 3).table["reason"]
    assert (reasons[:3] == "unique words").all() and (reasons == "unique words").sum() <= 6
