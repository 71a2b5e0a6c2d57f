"""Audits of trained networks: an order from one model, and numbers from refits or `initial`."""

import copy
from functools import cache

import numpy as np
import pandas as pd
import pytest
import torch
from cases import descend
from shadow_attack import attack, halves
from torch import nn

import mia
from mia.attacks import spearman

RNG = np.random.default_rng(0)
TOKENS = torch.tensor(RNG.zipf(1.35, (800, 4)) % 1500)
LABELS = torch.tensor(RNG.normal(size=1500)[TOKENS].sum(1) + RNG.logistic(size=800) > 0).long()
MEMBERS = halves(64, 800, RNG)
OWN = np.flatnonzero(MEMBERS[0])
DATA, HOLDOUT = ((TOKENS[side], LABELS[side]) for side in (MEMBERS[0], ~MEMBERS[0]))


def train(rows, seed):
    torch.manual_seed(seed)
    net = nn.Sequential(nn.EmbeddingBag(1500, 4), nn.Linear(4, 2))
    net[0].weight.data *= 0.1
    optimizer = torch.optim.Adam(net.parameters(), 0.03)
    return descend(net, optimizer, TOKENS[rows], LABELS[rows], 25)


@cache
def attacked():
    def margins(model):
        return (model(TOKENS).diff()[:, 0] * (2 * LABELS - 1)).tolist()

    shadows = attack(train, margins, MEMBERS)
    return shadows.model, shadows.measured


def test_rare_words_are_ranked_first():
    model, measured = attacked()
    result = mia.audit(model, DATA)
    ours, newton = (spearman(measured, result.table[each]) for each in ("separation", "newton"))
    assert ours > max(0.6, newton + 0.2)
    holders = np.bincount([token for row in DATA[0].tolist() for token in set(row)])
    unique = (holders[DATA[0]] == 1).any(1)
    named = (result.table["reason"] == "unique words").to_numpy()
    assert unique[named].all() and named[unique].mean() > 0.9


def test_a_report_gives_reasons_and_does_not_rank_ties(tmp_path):
    result = mia.audit(attacked()[0], DATA)
    result.table["separation"] += np.linspace(0, 1e-6, len(OWN))
    result.save(page := tmp_path / "report.html")
    assert "holds words that no other record has" in page.read_text()
    assert "these tie" not in page.read_text() + repr(result)
    result.table["separation"] = 1.0
    result.save(page)
    assert page.read_text().count(">tied<") == 15 and "these tie" in repr(result)


@pytest.mark.parametrize("holdout", [None, HOLDOUT])
def test_one_network_gives_an_order_and_no_accuracy(holdout, tmp_path):
    result = mia.audit(attacked()[0], DATA, holdout=holdout)
    table = result.table
    assert repr(result).startswith("Ranked") and "train=" in repr(result)
    assert table[["attack_accuracy", "true_positive_rate"]].isna().all(axis=None)
    assert (table["accuracy_low"] == 0.5).all() and (table["accuracy_high"] == 1).all()
    assert result.top(3).index.equals(table["separation"].nlargest(3).index)
    assert not result.check(0.999, accept_too_low=True)
    for name in ("a.json", "a.parquet", "a.csv", "a.html"):
        result.save(tmp_path / name)
    for name in ("a.json", "a.parquet"):
        pd.testing.assert_frame_equal(mia.Audit.load(tmp_path / name).top(), result.top())
    assert all("train=" in (tmp_path / name).read_text("utf-8") for name in ("a.csv", "a.html"))


def test_a_holdout_bounds_the_mean_accuracy_from_below():
    model, measured = attacked()
    found = mia.audit(model, DATA, holdout=HOLDOUT).info["attack"]
    assert 0.55 < found["accuracy_low"] < measured.mean()


def test_two_halves_cost_one_training_and_neither_blur_the_order_nor_give_an_accuracy():
    model, measured = attacked()
    sizes = []

    def refit(rows, seed):
        sizes.append(len(rows))
        return train(OWN[rows], seed)

    result = mia.audit(model, DATA, refits=2, train=refit)
    assert len(sizes) == 2 and sum(sizes) == len(OWN)
    assert (result.info["evidence"], result.info["refits"]) == ("ranked", 2)
    assert result.table["attack_accuracy"].isna().all() and "on halves" in repr(result)
    alone = mia.audit(model, DATA).table
    ours, without = (spearman(measured, each["separation"]) for each in (result.table, alone))
    assert ours > without - 0.05  # rare words say nearly all here. The study shows where they gain.
    assert result.table["reason"].equals(alone["reason"])


def test_eight_refits_measure_it():
    model, measured = attacked()
    result = mia.audit(model, DATA, refits=8, train=lambda rows, s: train(OWN[rows], s))
    table = result.table
    assert (result.info["evidence"], result.info["refits"]) == ("measured", 8)
    assert spearman(measured, table["attack_accuracy"]) > 0.6
    assert -0.03 < table["attack_accuracy"].mean() - measured.mean() < 0.1


def test_initial_shows_that_only_the_head_was_fitted():
    inputs = torch.tensor(RNG.normal(size=(300, 5)))
    targets = inputs[:, :1] + torch.randn(300, 1)
    model = nn.Sequential(nn.Linear(5, 8), nn.Tanh(), nn.Linear(8, 1)).double()
    initial = copy.deepcopy(model)
    features = model[:2](inputs).detach()
    solved = torch.linalg.lstsq(torch.cat([features, torch.ones(300, 1)], 1), targets).solution
    model[2].weight.data[:], model[2].bias.data[:] = solved[:8].T, solved[8]
    derived = mia.audit(model, inputs, targets, initial=initial)
    alone = mia.audit(model[2], features, targets)
    assert derived.info["evidence"] == "derived"
    np.testing.assert_allclose(derived.table["attack_accuracy"], alone.table["attack_accuracy"])
    assert mia.audit(model, inputs, targets).info["evidence"] == "ranked"
    with pytest.raises(ValueError, match="before training"):
        mia.audit(model, inputs, targets, initial=model)
    initial[0].weight.data[0, 0] += 1e-3
    assert mia.audit(model, inputs, targets, initial=initial).info["evidence"] == "ranked"
