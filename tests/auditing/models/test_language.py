"""A causal language model is read as its own loss reads it, from data in any of its forms."""

import copy

import datasets
import numpy as np
import pandas as pd
import peft
import pytest
import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers
from torch.utils.data import DataLoader

import mia
from mia.auditing.exposure.holdout_attack import attack_scores
from mia.auditing.models import language
from mia.auditing.models.data import Data
from mia.auditing.models.labels import label
from mia.auditing.models.reader import Reader

WORDS = [f"w{number}" for number in range(59)] + ["<b>"]
RNG = np.random.default_rng(0)
POOL = [" ".join(RNG.choice(WORDS, RNG.integers(4, 17))) for _ in range(160)]
TEXTS, OTHERS = POOL[:60], POOL[60:]
(_words := Tokenizer(models.WordLevel({w: n for n, w in enumerate(WORDS)}, "w0")))
_words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
TOKENIZER = transformers.PreTrainedTokenizerFast(tokenizer_object=_words)  # with no padding token
IDS = TOKENIZER(TEXTS)["input_ids"]


def untrained():
    torch.manual_seed(0)
    sizes = {"n_embd": 32, "n_layer": 1, "n_head": 2, "n_positions": 16, "vocab_size": 60}
    config = transformers.GPT2Config(**sizes, bos_token_id=None, eos_token_id=None)
    return transformers.GPT2LMHeadModel(config).eval()


def padded(rows, value, side="right"):
    return torch.nn.utils.rnn.pad_sequence([torch.tensor(r) for r in rows], True, value, side)


def tuned(rows=range(60), seed=0, model=None, steps=30):
    model, labels = model or untrained(), padded([IDS[row] for row in rows], -100)
    optimizer = torch.optim.Adam(model.parameters(), 0.02)
    for _ in range(steps):
        optimizer.zero_grad()
        model(input_ids=labels.clamp(0), labels=labels).loss.backward()
        optimizer.step()
    return model


@pytest.fixture(scope="module")
def model():
    return tuned()


def read(model, data, **options):
    reader = Reader(**{"preprocess": TOKENIZER} | options)
    return label(reader.open(model, last_layer=True, has_trainer=False).read(Data(data)))


@torch.no_grad()
def own_losses(model, labels=IDS):
    pairs = ((torch.tensor([a]), torch.tensor([b])) for a, b in zip(IDS, labels, strict=True))
    return np.array([model(input_ids=ids, labels=own).loss.item() for ids, own in pairs])


def left_padded(rows):
    mask = padded([[1] * len(row) for row in rows], 0, "left")
    return {"input_ids": padded(rows, 0, "left"), "attention_mask": mask}


FORMS = {
    "list": lambda: TEXTS,
    "array": lambda: np.array(TEXTS),
    "frame": lambda: pd.DataFrame({"review": TEXTS, "label": 1}),
    "data set": lambda: datasets.Dataset.from_dict({"text": TEXTS, "title": TEXTS[::-1]}),
    "tokenized data set": lambda: datasets.Dataset.from_dict({"input_ids": IDS, "labels": IDS}),
    "with classes": lambda: datasets.Dataset.from_dict({"input_ids": IDS, "label": [1] * 60}),
    "encoding": lambda: TOKENIZER(TEXTS),
    "token lists": lambda: IDS,
    "left padding": lambda: left_padded(IDS),
    "batches": lambda: [left_padded(IDS[start : start + 25]) for start in (0, 25, 50)],
    "loader": lambda: DataLoader(IDS, 7, shuffle=True, collate_fn=left_padded, drop_last=True),
}


@pytest.mark.parametrize("form", FORMS)
def test_the_signal_is_minus_the_models_own_loss(model, form):
    np.testing.assert_allclose(-read(model, FORMS[form]()).signals(), own_losses(model), 1e-4)


def test_a_prompt_is_read_but_not_counted(model):
    labels = [[-100] * 3 + ids[3:] for ids in IDS]
    masks = [[0] * 3 + [1] * len(ids[3:]) for ids in IDS]
    for data in ({"labels": labels}, {"completion_mask": masks}):
        signals = read(model, {"input_ids": IDS, **data}).signals()
        np.testing.assert_allclose(-signals, own_losses(model, labels), 1e-4, 1e-6)


def test_a_text_past_the_context_is_read_whole_with_a_caveat(model):
    ids = list(range(40))
    whole = read(model, {"input_ids": [ids, [5]]})
    pieces = read(model, {"input_ids": [ids[:16], ids[15:31], ids[30:]]}).reading.texts
    joined = np.concatenate([piece.chances for piece in pieces])
    np.testing.assert_allclose(whole.reading.texts[0].chances, joined, 1e-4)
    assert whole.signals()[1] == 0 and len(joined) == 39
    assert "in pieces" in whole.notes[0].text and "In 1 text, no token" in whole.notes[1].text


def test_a_batch_holds_few_logits(model, monkeypatch):
    monkeypatch.setattr(language, "_MOST_LOGITS", 3000)
    sizes = []
    with model.register_forward_hook(lambda _, __, out: sizes.append(out.logits.numel())):
        read(model, TEXTS)
    assert 1500 < max(sizes) <= 3000


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_precision_on_any_device(model, device, dtype):
    signals = read(copy.deepcopy(model).to(device, dtype), TEXTS, initial=untrained()).signals()
    np.testing.assert_allclose(-signals, own_losses(model), atol=0.05)


@pytest.mark.parametrize("kind", ["lora", "lora and initial", "prompt", "transformers"])
def test_an_adapter_is_switched_off_for_the_base_and_left_as_it_was(kind):
    base, config = untrained(), peft.LoraConfig("CAUSAL_LM", fan_in_fan_out=True)
    if kind == "prompt":
        base.config.n_positions, config = (
            16,
            peft.PromptTuningConfig("CAUSAL_LM", num_virtual_tokens=2),
        )
    model = base if kind == "transformers" else peft.get_peft_model(base, config)
    if kind == "transformers":
        model.add_adapter(config)
    rows = [row for row, ids in enumerate(IDS) if len(ids) < 14]
    tuned(rows, model=model, steps=3).requires_grad_(False).train()
    texts = [TEXTS[row] for row in rows]
    found = read(model, texts, initial=base if kind == "lora and initial" else None)
    before = [-text.base.mean() for text in found.reading.texts]
    np.testing.assert_allclose(before, own_losses(untrained())[rows], 1e-4)
    assert model.training and not any(weight.requires_grad for weight in model.parameters())
    np.testing.assert_array_equal(read(model, texts).signals(), found.signals())


def test_the_error_zone_score_follows_its_definition(model):
    scores = attack_scores(read(model, OTHERS[:5], initial=untrained().state_dict()))
    for text, score in zip(OTHERS, scores["EZ-MIA"], strict=False):
        ids = torch.tensor([TOKENIZER(text)["input_ids"]])
        after, before = (
            m(ids).logits[0, :-1].detach().log_softmax(1) for m in (model, untrained())
        )
        gains = (after - before)[range(len(after)), ids[0, 1:]][after.argmax(1) != ids[0, 1:]]
        ratio = gains[gains > 0].sum() / -gains[gains < 0].sum()
        assert score / (1 - score) == pytest.approx(ratio.item(), 1e-3)


def test_one_model_fails_the_gate_and_shows_texts_only_when_asked(model, tmp_path):
    options = {"initial": untrained(), "holdout": OTHERS, "preprocess": TOKENIZER}
    audit = mia.audit(model, TEXTS, person=np.arange(60) // 2, **options)
    assert audit.check().outcome == "fail" and audit.table["caught"].mean() > 0.9
    assert audit.people["caught"].max() == 2 and "EZ-MIA" in str(audit)
    for name in ("audit.json", "audit.parquet"):
        audit.save(tmp_path / name)
        assert str(mia.Audit.load(tmp_path / name).check()) == str(audit.check())
    audit.save(plain := tmp_path / "plain.html")
    audit.save(shown := tmp_path / "shown.html", show_records=True)
    printed = f"{audit} {audit._repr_html_()} {audit.check()}"
    assert "w17" not in printed + plain.read_text() + (tmp_path / "audit.json").read_text()
    assert "<mark>" in shown.read_text() and "&lt;b&gt;" in shown.read_text()
    assert "<b>" not in shown.read_text()


def test_one_model_never_passes(model):
    audit = mia.audit(model, OTHERS[:50], holdout=OTHERS[50:], preprocess=TOKENIZER)
    assert audit.check().outcome == "undecided" and audit.info["evidence"] == "ranked"


def test_a_holdout_that_the_base_model_tells_apart_does_not_fail_the_gate(model):
    later = tuned(range(2), model=copy.deepcopy(model), steps=2)
    audit = mia.audit(later, OTHERS, initial=model, holdout=TEXTS, preprocess=TOKENIZER)
    assert audit.check().outcome == "undecided" and "Even the base" in " ".join(
        audit.info["caveats"]
    )


def test_refits_find_a_memorising_model_and_catch_a_stale_recipe(model):
    audit = mia.audit(model, TEXTS, train=tuned, preprocess=TOKENIZER, person=np.arange(60) // 2)
    assert audit.info["refits"] == 8 and audit.check().outcome == "fail"
    assert (audit.people["attack_accuracy"] >= audit.people["highest_record"]).all()
    stale = mia.audit(model, TEXTS, train=lambda r, s: tuned(r, steps=2), preprocess=TOKENIZER)
    assert not stale.info["recipe_matches"]


def test_a_real_attack_can_check_a_language_models_audit():
    def train(rows, seed):
        return tuned(rows, steps=8)

    audit = mia.verify(train(range(60), 0), TEXTS, train=train, preprocess=TOKENIZER, shadows=16)
    means = audit.table[["predicted", "measured"]].mean()
    assert means["measured"] > 0.75 and abs(means["predicted"] - means["measured"]) < 0.15


@pytest.mark.parametrize(
    "data, options, message",
    [
        (TEXTS, {"holdout": None}, "pass train=.* pass holdout="),
        (TEXTS, {"holdout": TEXTS}, "are training records"),
        (TEXTS, {"initial": "same"}, "load the base again"),
        (TEXTS, {"preprocess": None}, "names no tokenizer"),
        (TEXTS, {"targets": [1] * 60}, "Leave out targets"),
        ([], {}, "is empty"),
        (["w1 w2", None], {}, "missing value"),
        ({"prompt": TEXTS, "completion": TEXTS}, {}, "Cannot tell which"),
        ({"input_ids": IDS, "labels": [ids[1:] + [-100] for ids in IDS]}, {}, "shifts them"),
        ({"input_ids": [[1, 2, 3, 4]], "position_ids": [[0, 1, 0, 1]]}, {}, "packs several"),
        ({"input_ids": [[1, 99]]}, {}, "knows only 60"),
    ],
)
def test_what_cannot_be_read_is_refused_with_a_remedy(model, data, options, message):
    options = {"holdout": OTHERS, "preprocess": TOKENIZER} | options
    with pytest.raises(ValueError, match=message):
        mia.audit(model, data, **options | ({"initial": model} if "initial" in options else {}))


@pytest.mark.hub
def test_a_pretrained_model_finds_its_tokenizer_and_its_attention_is_causal():
    model = transformers.AutoModelForCausalLM.from_pretrained("EleutherAI/pythia-14m").float()
    texts = ["The cat sat on the mat.", "A much longer sentence, so that the first one is padded."]
    tokens = transformers.AutoTokenizer.from_pretrained(model.name_or_path)(texts)["input_ids"]
    losses = [model(ids := torch.tensor([each]), labels=ids).loss.item() for each in tokens]
    np.testing.assert_allclose(-read(model, texts, preprocess=None).signals(), losses, 1e-3)
