"""The sites' sums choose the encoder, on every back end."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from support import tiny
from support.network import AS_REAL_SITES, Command, Federation, isolated, probabilities, sent

from textkiln import TextClassifier
from textkiln.encoders import defaults
from textkiln.federated.privacy import separation
from textkiln.federated.privacy.directions import unit
from textkiln.federated.settings import Privacy
from textkiln.federated.tasks.text.plan import TextPlan
from textkiln.federated.tasks.text.stages import STAGES

TRAIN = tiny.TICKETS / "train.csv"


@pytest.fixture(scope="module")
def two(tmp_path_factory):
    folder = tmp_path_factory.mktemp("candidates")
    poor = tiny.save_encoder(folder / "poor", layers=3)
    return str(poor), str(tiny.knowing(folder / "good", list(range(7)), layers=3))


def offer(monkeypatch, first, second):
    monkeypatch.setattr(defaults, "ENGLISH_ENCODER", first)
    monkeypatch.setattr(defaults, "OTHER_ENGLISH_ENCODERS", (second,))


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("flags", [(), ("--epsilon", 50, "--rounds", 1)], ids=["exact", "private"])
def test_the_better_one_wins(order, flags, two, cli, tmp_path, monkeypatch, seeded_noise):
    offer(monkeypatch, *two[::order])
    result = cli("federate", "simulate", TRAIN, "--sites", 3, "--out", tmp_path / "model", *flags)
    assert f"The sums choose {two[1]}" in result.err
    assert TextClassifier.load(tmp_path / "model").encoder_ == two[1]


@isolated
def test_files_and_secure_sums_choose_as_the_simulator_does(two, tmp_path, monkeypatch):
    offer(monkeypatch, *two)
    sites = Federation(None).sites
    simulate = ("simulate", TRAIN, "--site-column", "site", "--out", "simulated", *AS_REAL_SITES)
    Command("simulator", *simulate).ends()
    for site in sites:
        Command(site, "summarize", f"{site}.csv", "--out", site).ends()
    Command("merger", "merge", *sites, "--out", "merged").ends()
    joined = [Command(site, "join", f"keys/{site}.invitation", f"{site}.csv") for site in sites]
    coordinator = Command("coordinator", "coordinate", "keys", "--out", "model", "--json")
    for process in (coordinator, *joined):
        process.ends()

    assert f"The sums choose {two[1]}" in coordinator.err
    np.testing.assert_allclose(probabilities("merged"), probabilities("simulated"), atol=1e-6)
    np.testing.assert_allclose(probabilities("model"), probabilities("simulated"), atol=0.02)
    assert coordinator.result()["estimate"]["rows"] > 150
    assert all("secure_aggregation" in entry or "arrays" not in entry for entry in sent("oslo"))


def test_a_site_with_its_own_copy_of_one_encoder_settles_the_choice(
    two, cli, tmp_path, monkeypatch
):
    offer(monkeypatch, *two)
    cli("federate", "summarize", TRAIN, "--out", tmp_path / "all")
    test = tiny.TICKETS / "test.csv"
    cli("federate", "summarize", test, "--out", tmp_path / "one", "--model", two[0])
    result = cli("federate", "merge", tmp_path / "all", tmp_path / "one", "--out", tmp_path / "m")
    assert (result.status, TextClassifier.load(tmp_path / "m").encoder_) == (0, two[0])


def test_choosing_is_paid_for_out_of_the_budget(two, cli, tmp_path, monkeypatch):
    offer(monkeypatch, *two)
    flags = ("--epsilon", 4, "--rounds", 1, "--out", tmp_path / "model", "--json")
    result = cli("federate", "simulate", TRAIN, *flags)
    assert json.loads(result.out)["privacy"]["epsilon"] == 4
    plan = TextPlan(Privacy(4), labels=["a", "b"], head_steps=1).among(True, ())
    shares = {stage.name: sum(stage.shares(plan)) for stage in STAGES if stage.wanted(plan)}
    assert shares == pytest.approx({"choose": 0.04, "step": 0.96})


@given(arrays(np.float32, (1, 4), elements=st.floats(width=32)), arrays(bool, (1, 3)))
def test_one_row_moves_the_choosing_sums_by_at_most_1(row, labels):
    assert np.linalg.norm(separation.noisy_sums(row, labels, 0)) <= 1 + 1e-6


def test_noise_alone_seldom_chooses_a_later_candidate(seeded_noise):
    rng, targets = np.random.default_rng(0), np.eye(2)[np.arange(200) % 2]
    vectors = unit(targets @ np.eye(2, 50) + rng.normal(size=(200, 50)))

    def choice():
        return separation.best([separation.noisy_sums(vectors, targets, 8) for _ in range(2)], 8)

    assert np.mean([choice() for _ in range(100)]) < 0.15
