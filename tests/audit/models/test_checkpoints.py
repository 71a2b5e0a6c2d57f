"""Checkpoints as people keep them all give the order that plain state dicts give."""

import copy
import gc
import weakref

import numpy as np
import pytest
import torch
from note_kinds import noted
from torch import nn

import mia
from mia_audit.models.checkpoints import read
from mia_audit.models.data import Data
from mia_audit.models.pytorch import TorchModel
from mia_audit.notes import Kind

safetensors = pytest.importorskip("safetensors.torch")
INPUTS = torch.randn(60, 5, generator=torch.Generator().manual_seed(0))
LABELS = (INPUTS[:, 0] > 0).long()


@pytest.fixture
def trained():
    net = nn.Sequential(nn.Linear(5, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Linear(16, 2))
    optimizer, states = torch.optim.Adam(net.parameters(), 0.05), []
    for _ in range(4):
        optimizer.zero_grad()
        nn.functional.cross_entropy(net(INPUTS), LABELS).backward()
        optimizer.step()
        states.append(copy.deepcopy(net.state_dict()))
    return net, states


def order(net, checkpoints, data=(INPUTS, LABELS)):
    return mia.audit(net, data, checkpoints=checkpoints).table["separation"].to_numpy()


def with_state(net, state):
    (twin := copy.deepcopy(net)).load_state_dict(state)
    return twin.eval()


def test_checkpoints_scale_the_distance_by_the_mean_root_of_the_error(trained, monkeypatch):
    monkeypatch.setattr("mia_audit.evidence.ranked.last_layer_share", lambda *_: 0)
    net, states = trained
    with torch.no_grad():
        right = [with_state(net, s)(INPUTS).softmax(1)[range(60), LABELS] for s in states]
    roots = np.sqrt(1 - np.array(right))
    ratio = order(net, states) / order(net, None) / (roots.mean(0) / roots[-1])
    np.testing.assert_allclose(ratio, ratio.mean(), 1e-3)


def test_every_form_gives_one_order_and_leaves_the_model(trained, tmp_path):
    net, states = trained
    files = [tmp_path / f"epoch {number}.safetensors" for number in range(4)]
    for state, file in zip(states, files, strict=True):
        safetensors.save_file(state, file)
    modules, expected = [with_state(net, state) for state in states], order(net, states)
    wrapped = [nn.DataParallel(module).cpu().state_dict() for module in modules]
    saved = [{"epoch": 1, "optimizer": {"state": {}}, "state_dict": state} for state in states]
    lightning = [{"state_dict": {f"net.{k}": v for k, v in state.items()}} for state in states]
    compiled = [{k.replace(".", "._orig_mod."): v for k, v in state.items()} for state in states]
    for form in (saved, lightning, compiled, dict(enumerate(states))):
        np.testing.assert_allclose(order(net, form), expected)
    for form in (modules, wrapped, files, map(str, files), tmp_path, str(tmp_path), states[:3]):
        np.testing.assert_allclose(order(net, form), expected)
    for one in (modules[0], states[0], files[0]):
        np.testing.assert_allclose(order(net, one), order(net, states[:1]))
    torch.testing.assert_close(net.state_dict(), states[-1], rtol=0, atol=0)
    assert net.training and net[1].training


def test_checkpoints_are_held_one_at_a_time(trained):
    net, states = trained
    made, alive = [], []

    def loaded():
        for state in states:
            gc.collect()
            alive.append(sum(each() is not None for each in made))
            made.append(weakref.ref(twin := with_state(net, state)))
            yield twin

    gc.freeze()  # so that each collection passes over all that was there before
    try:
        order(net, loaded())
    finally:
        gc.unfreeze()
    assert alive == [0, 1, 1, 1]


def test_wrong_checkpoints_are_refused_with_the_remedy(trained, tmp_path):
    net, states = trained
    torch.save(states[0], tmp_path / "epoch.pt")
    (tmp_path / "cut.safetensors").write_bytes(safetensors.save(states[0])[:-9])
    wrong = {
        "pickle is never loaded": [tmp_path / "epoch.pt"],
        "no safetensors file at .*missing": tmp_path / "missing",
        "cut.safetensors.*Leave it out": tmp_path / "cut.safetensors",
        "No checkpoint differs.*deepcopy": [net.state_dict()] * 3,
        "lacks 0.weight, and has .'ours'": [{"ours": states[0], "epoch": 1}],
        "is empty": [],
        "save_total_limit=1": states[-1:],
        "size mismatch for 3.bias": [states[0] | {"3.bias": torch.zeros(3)}],
        "Checkpoint 2 .* not finite": [states[0], states[0] | {"3.bias": torch.zeros(2) / 0}],
    }
    for message, checkpoints in wrong.items():
        with pytest.raises((ValueError, RuntimeError), match=message):
            order(net, checkpoints)
    torch.testing.assert_close(net.state_dict(), states[-1], rtol=0, atol=0)


def test_a_model_that_cannot_be_copied_runs_each_checkpoint_in_all_its_layers(trained):
    net, states = trained
    expected = order(net, states)
    first = net[0]
    first.forward = lambda rows: nn.Linear.forward(first, rows)  # a copy would run this very layer
    net.last_loss = net.eval()(INPUTS).sum()
    result = mia.audit(net, INPUTS, LABELS, checkpoints=states)
    np.testing.assert_allclose(result.table["separation"], expected)
    assert "3 earlier checkpoints, of 4 read" in noted(result, Kind.CHECKPOINTS_READ)


def bert():
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.BertConfig(vocab_size=30, intermediate_size=8, **sizes)
    return transformers.BertForSequenceClassification(config)


def test_one_saved_model_in_shards_is_one_checkpoint(tmp_path):
    net, earlier, data = bert(), bert(), ({"input_ids": torch.randint(1, 30, (60, 6))}, LABELS)
    earlier.save_pretrained(tmp_path, max_shard_size=10_000)
    assert len(list(tmp_path.glob("*.safetensors"))) > 1
    found, expected = (
        mia.audit(net, *data, checkpoints=each).table for each in (tmp_path, earlier)
    )
    np.testing.assert_allclose(found["separation"], expected["separation"])


def test_weights_that_transformers_saves_under_other_names_are_found(tmp_path):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    vit = transformers.ViTConfig(intermediate_size=8, image_size=4, patch_size=2, **sizes)
    experts = transformers.MixtralConfig(
        vocab_size=30, intermediate_size=8, num_key_value_heads=2, **sizes
    )
    for net in (
        transformers.ViTForImageClassification(vit),
        transformers.MixtralForSequenceClassification(experts),
    ):
        net.save_pretrained(folder := tmp_path / type(net).__name__)
        torch.testing.assert_close(dict(read(folder, net)), net.state_dict())


@pytest.mark.parametrize("kind", ["plain", "own head", "LoRA", "DoRA", "prompt"])
def test_the_output_folder_of_a_real_trainer(kind, tmp_path):
    transformers, peft = pytest.importorskip("transformers"), pytest.importorskip("peft")
    net = bert()
    if kind == "own head":
        net.classifier = nn.Sequential(nn.Linear(8, 4), nn.ReLU(), nn.Linear(4, 2))
    elif kind == "prompt":
        options = peft.PromptTuningConfig(task_type="SEQ_CLS", num_virtual_tokens=2)
        net = peft.get_peft_model(net, options)
    elif kind != "plain":
        net = peft.get_peft_model(net, peft.LoraConfig("SEQ_CLS", use_dora=kind == "DoRA"))
    tokens, seen = torch.randint(1, 30, (60, 6)), []

    class Watch(transformers.TrainerCallback):
        def on_save(self, *_, **__):
            with torch.no_grad():
                seen.append(net.eval()(input_ids=tokens.to(net.device)).logits.cpu().numpy())

    arguments = transformers.TrainingArguments(
        tmp_path, num_train_epochs=3, learning_rate=0.02, save_strategy="epoch", report_to=[]
    )
    rows = [{"input_ids": row, "labels": label} for row, label in zip(tokens, LABELS, strict=True)]
    trainer = transformers.Trainer(net, arguments, train_dataset=rows, callbacks=[Watch()])
    trainer.train()
    data = Data({"input_ids": tokens}, LABELS)
    found = list(TorchModel(net, checkpoints=tmp_path).read(data).network.earlier_outputs())
    np.testing.assert_allclose(sorted(map(np.sum, found)), sorted(map(np.sum, seen)), 1e-4)
    result = mia.audit(net, {"input_ids": tokens}, LABELS, checkpoints=tmp_path)
    assert result.info["estimator"] == "layers and checkpoints"
    if kind == "plain":
        with pytest.raises(TypeError, match="trainer.model"):
            mia.audit(trainer, {"input_ids": tokens}, LABELS)
        arguments.num_train_epochs = 1  # a later, shorter training leaves the others' folders
        transformers.Trainer(net, arguments, train_dataset=rows).train()
        with pytest.raises(ValueError, match="different trainings"):
            mia.audit(net, {"input_ids": tokens}, LABELS, checkpoints=tmp_path)
