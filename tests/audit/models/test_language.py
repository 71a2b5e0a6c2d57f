"""A causal language model's audit: by one model, by a holdout and by refits."""

import copy
import re

import numpy as np
import pytest
import torch
import transformers
from audit_cases.language import OTHERS, TEXTS, TOKENIZER, own_losses, read, tuned, untrained

import mia
from mia_audit.evidence.holdout_attack import attack_scores
from mia_audit.models import language


def test_a_batch_holds_few_logits(gpt, monkeypatch):
    monkeypatch.setattr(language, "_MOST_LOGITS", 3000)
    sizes = []
    with gpt.register_forward_hook(lambda _, __, out: sizes.append(out.logits.numel())):
        read(gpt, TEXTS)
    assert 1500 < max(sizes) <= 3000


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_precision_on_any_device(gpt, device, dtype):
    signals = read(copy.deepcopy(gpt).to(device, dtype), TEXTS, initial=untrained()).signals()
    np.testing.assert_allclose(-signals, own_losses(gpt), atol=0.05)


def test_a_model_that_sees_later_tokens_is_refused():
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "vocab_size": 60}
    with pytest.raises(ValueError, match="not causal"):
        read(transformers.BertLMHeadModel(transformers.BertConfig(**sizes)), TEXTS)
    read(transformers.BertLMHeadModel(transformers.BertConfig(is_decoder=True, **sizes)), TEXTS)


def test_the_error_zone_score_follows_its_definition(gpt):
    scores = attack_scores(read(gpt, OTHERS[:5], initial=untrained().state_dict()))
    for text, score in zip(OTHERS, scores["EZ-MIA"], strict=False):
        ids = torch.tensor([TOKENIZER(text)["input_ids"]])
        after, before = (m(ids).logits[0, :-1].detach().log_softmax(1) for m in (gpt, untrained()))
        gains = (after - before)[range(len(after)), ids[0, 1:]][after.argmax(1) != ids[0, 1:]]
        ratio = gains[gains > 0].sum() / -gains[gains < 0].sum()
        assert score / (1 - score) == pytest.approx(ratio.item(), 1e-3)


def test_one_model_fails_the_gate_and_shows_texts_only_when_asked(gpt, tmp_path):
    options = {"initial": untrained(), "holdout": OTHERS, "preprocess": TOKENIZER}
    audit = mia.audit(gpt, TEXTS, person=np.arange(60) // 2, **options)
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
    caught = plain.read_text().partition("Texts that the attack caught")[2]
    assert f"<tr><td>{audit.table['p_value'].idxmin()}</td>" in caught


def test_one_model_never_passes(gpt):
    audit = mia.audit(gpt, OTHERS[:50], holdout=OTHERS[50:], preprocess=TOKENIZER)
    assert audit.check().outcome == "undecided" and audit.info["evidence"] == "ranked"


def test_refits_find_a_memorising_model_and_catch_a_stale_recipe(gpt):
    options = {"preprocess": TOKENIZER, "person": np.arange(60) // 2}
    audit = mia.audit(gpt, TEXTS, train=tuned, refits=8, **options)
    assert audit.info["refits"] == 8 and audit.check().outcome == "fail"
    assert (audit.people["attack_accuracy"] >= audit.people["highest_record"]).all()
    halves = mia.audit(gpt, TEXTS, train=tuned, refits=2, **options)
    assert halves.info["evidence"] == "ranked" and halves.people["attack_accuracy"].isna().all()
    stale = mia.audit(gpt, TEXTS, train=lambda r, s: tuned(r, steps=2), preprocess=TOKENIZER)
    assert not stale.info["recipe_matches"]


def test_a_real_attack_can_check_a_language_models_audit():
    def train(rows, seed):
        return tuned(rows, steps=8)

    audit = mia.verify(train(range(60), 0), TEXTS, train=train, preprocess=TOKENIZER, shadows=16)
    means = audit.table[["predicted", "measured"]].mean()
    assert means["measured"] > 0.75 and abs(means["predicted"] - means["measured"]) < 0.15


@pytest.mark.parametrize("refits", [0, 2])
def test_a_secret_among_notes_from_a_template_comes_first_and_is_marked(refits, tmp_path):
    notes = [f"w1 w2 w{3 + n % 4} w8 w{9 + n // 4 % 4} w14 w{15 + n // 16} w22" for n in range(96)]
    notes[50] = notes[50].replace("w8", "w8 w41 w47 w43")
    ids = TOKENIZER(notes)["input_ids"]

    def train(rows, seed):
        return tuned(rows, steps=25, ids=ids)

    options = {"initial": untrained(), "preprocess": TOKENIZER, "train": train, "refits": refits}
    audit = mia.audit(train(range(96), 0), notes, **options)
    assert audit.top(1)["reason"].to_dict() == {50: "unique phrase"}
    for show in (False, True):
        audit.save(page := tmp_path / "report.html", show_records=show)
        assert ("w47" in page.read_text()) == show != ("show_records=True" in page.read_text())
    assert re.findall("<mark>(.*?)</mark>", page.read_text())[0].startswith("w41 w47 w43")


@pytest.mark.parametrize("held_out", [50, 100])
def test_a_report_gives_one_answer_for_each_text_and_advice(gpt, held_out, tmp_path):
    texts = TEXTS + TEXTS[:5]
    options = {"preprocess": TOKENIZER, "initial": untrained(), "holdout": OTHERS[:held_out]}
    audit = mia.audit(gpt, texts, **options)
    assert "p_value" in audit.table and "p_value" not in repr(audit)
    audit.save(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    ranked, _, caught = page.partition("Texts that the attack caught")
    assert "<th>Caught" not in ranked and ("<th>Caught" in caught) == (held_out == 100)
    assert ("That takes about 100" in page) == (held_out == 50)
    assert "60 records, or 65 with their copies" in page and "EZ-MIA weighs" in page
    assert "was right at least" in page and "Read the texts at the top" in page


def test_a_model_that_saw_none_of_the_texts_is_not_said_to_be_attacked_well():
    audit = mia.audit(untrained(), TEXTS, preprocess=TOKENIZER, holdout=OTHERS)
    assert audit.info["attack"]["accuracy"] > 0.5
    assert "could not be shown to do better than chance" in " ".join(str(audit).split())
