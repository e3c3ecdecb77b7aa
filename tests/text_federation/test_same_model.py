"""Real sites give the simulator's model."""

import csv
import ssl
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file
from support.network import Federation, isolated, sent, write_table
from support.tiny import TICKETS, tickets

from textkiln import TextClassifier
from textkiln.cli.app import run
from textkiln.federated import partition

TEST = ("--test", TICKETS / "test.csv")


def largest_difference(one, other):
    first, second = (load_file(f"{folder}/model.safetensors") for folder in (one, other))
    return max(np.abs(first[name] - second[name]).max() for name in first)


def probabilities(folder, texts=None):
    return TextClassifier.load(folder).predict_proba(texts or tickets("test")[0])


@isolated
def test_three_sites_on_banking77(tmp_path, encoder, public_data):
    with (public_data / "banking77/train.csv").open(encoding="utf-8", newline="") as file:
        rows = list(csv.reader(file))[1::4]
    shares = partition([label for _, label in rows], 3, "dirichlet")
    table = [(*rows[row], f"site{site}") for site, own in enumerate(shares) for row in own]
    write_table("banking.csv", [("text", "label", "site"), *table])
    federation, texts = Federation(encoder, "banking.csv"), [text for text, _ in rows]
    test = ("--test", public_data / "banking77/test.csv")

    simulated = federation.simulate(*test)
    assert federation.run(*test)["accuracy"] == simulated["accuracy"] > 0.1
    expected = probabilities("simulated", texts)
    for folder in ("model", "site0-model"):
        np.testing.assert_allclose(probabilities(folder, texts), expected, atol=1e-6)
    secure = federation.run(*test, "--secure-aggregation")
    assert secure["accuracy"] == pytest.approx(simulated["accuracy"], abs=0.003)


@pytest.mark.parametrize(
    "settings",
    [
        "--strategy fedavg --rounds 2",
        "--strategy scaffold --rounds 3 --fraction 0.67 --random-head --seed 4",
    ],
)
@isolated
def test_rounds(tmp_path, encoder, settings):
    federation = Federation(encoder)
    simulated, real = (go(*TEST, *settings.split()) for go in (federation.simulate, federation.run))
    assert [r["sites"] for r in real["history"]] == [r["sites"] for r in simulated["history"]]
    assert largest_difference("simulated", encoder) > 1e-4
    for folder in ("model", *(f"{site}-model" for site in federation.sites)):
        assert largest_difference("simulated", folder) < 1e-5
        np.testing.assert_allclose(probabilities(folder), probabilities("simulated"), atol=1e-4)
    assert not Path("model.textkiln-run").exists()


@isolated
def test_secure_aggregation_gives_the_same_sums_and_shows_no_site(tmp_path, encoder):
    federation, settings = Federation(encoder), ("--strategy", "fedavg", "--rounds", 1)
    plain = federation.run(*settings)
    Path("model").rename("plain")
    for site in federation.sites:
        Path(f"{site}-model.sent.jsonl").unlink()
    secure = federation.run(*settings, "--secure-aggregation", "--labels", "labels.txt")

    assert secure["history"][0]["accuracy"] == plain["history"][0]["accuracy"]
    assert secure["history"][1]["loss"] == pytest.approx(plain["history"][1]["loss"], rel=1e-3)
    assert largest_difference("plain", "model") < largest_difference("plain", encoder) / 10
    assert list(plain["history"][1]["site_accuracy"]) == federation.sites
    assert "site_accuracy" not in secure["history"][1]
    assert [site["rows"] for site in secure["sites"]] == [None] * 3
    for entry in sent("oslo"):
        assert "secure_aggregation" in entry or (not entry["fields"] and "arrays" not in entry)


@pytest.mark.parametrize(
    ("settings", "unit"),
    [
        ("--epsilon 200", "row"),
        ("--epsilon 200 --secure-aggregation", "row"),
        ("--epsilon 8 --strategy fedavg --rounds 1 --secure-aggregation", "site"),
    ],
)
@isolated
def test_differential_privacy(tmp_path, encoder, settings, unit):
    federation, flags = Federation(encoder), (*TEST, *settings.split())
    real = federation.run(*flags, "--labels", "labels.txt")
    assert real["privacy"] == federation.simulate(*flags)["privacy"]
    assert (real["privacy"]["unit"], real["privacy"]["delta"]) == (unit, 1e-5)
    np.testing.assert_array_equal(probabilities("model"), probabilities("oslo-model"))
    assert np.abs(probabilities("model") - probabilities("simulated")).max() > 1e-4
    asked = {entry["request"] for entry in sent("oslo") if "request" in entry}
    assert asked == {"summarize" if unit == "row" else "train", "finish"}


@pytest.mark.parametrize("flags", [(), ("--epsilon", 8, "--labels", "labels.txt")])
@isolated
def test_the_coordinators_model_can_be_audited_with_or_without_scores(tmp_path, encoder, flags):
    Federation(encoder).run(*flags)
    assert run(["audit", "model", "oslo.csv", "--out", "report.html"]) == 0
    page = Path("report.html").read_text("utf-8")
    assert "3 sites, one-round" in page
    assert ("at epsilon 8" in page, ">Federated<" in page) == (bool(flags), not flags)


@isolated
def test_no_text_leaves_a_site(tmp_path, encoder):
    federation, marker = Federation(encoder), "zqxmarkerjvk"
    rows = [(f"{marker} {text} {marker}", label) for text, label in zip(*tickets(), strict=True)]
    write_table("oslo.csv", [("text", "label"), *rows])

    def tap_the_wire():
        send, tap = ssl.SSLSocket.send, open("wire", "ab", buffering=0)  # noqa: SIM115

        def tapped(socket, data):
            size = send(socket, data)
            tap.write(data[:size])
            return size

        ssl.SSLSocket.send = tapped

    sites = [federation.join("oslo", prepare=tap_the_wire)]
    sites += [federation.join(site) for site in federation.sites if site != "oslo"]
    federation.coordinate("--strategy", "fedavg", "--rounds", 1).ends()
    for site in sites:
        site.ends()
    wire, logged = Path("wire").read_bytes(), sum(entry["bytes"] for entry in sent("oslo"))
    assert b"login" in wire, "label names are sent, so the tap must see them"
    assert len(wire) > 0.9 * logged > 100_000
    for encoding in ("utf-8", "utf-16-le", "utf-32-le"):
        assert marker.encode(encoding) not in wire
    assert not any(marker.encode() in path.read_bytes() for path in Path("model").glob("*.*"))
