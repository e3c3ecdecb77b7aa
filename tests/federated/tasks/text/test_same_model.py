"""Real sites give the simulator's model."""

import csv
import json
import signal
import ssl
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file
from support.network import (
    AS_REAL_SITES,
    PLAIN,
    Federation,
    die_after_round_one,
    isolated,
    probabilities,
    sent,
    write_table,
)
from support.tiny import TICKETS, tickets

from textkiln.cli.app import run
from textkiln.encoders.transformer import TransformerEncoder
from textkiln.model.folder import load_model

TEST = ("--test", TICKETS / "test.csv")


def difference(one, other, over=np.max):
    first, second = (load_file(f"{folder}/model.safetensors") for folder in (one, other))
    return over([over(np.abs(first[name] - second[name])) for name in first])


def assert_trained_as_simulated(federation, real, simulated):
    assert [r["sites"] for r in real["history"]] == [r["sites"] for r in simulated["history"]]
    assert difference("simulated", federation.encoder) > 1e-4
    for folder in ("model", *(f"{site}-model" for site in federation.sites)):
        assert difference("simulated", folder) < 1e-5
        np.testing.assert_allclose(probabilities(folder), probabilities("simulated"), atol=1e-4)
    assert not Path("model.textkiln-run").exists()


@pytest.mark.slow
@isolated
def test_rounds_across_a_restart_of_the_coordinator(tmp_path, encoder):
    federation, flags = Federation(encoder), (*TEST, "--strategy", "fedavg", "--rounds", 2)
    sites = [federation.join(site) for site in federation.sites]
    federation.coordinate(*flags, PLAIN, prepare=die_after_round_one).ends(-signal.SIGKILL)
    changed = federation.coordinate(*flags, "--resume", "--lr", 1)
    assert "other data or settings" in changed.ends(2).err
    resumed = federation.coordinate(*flags, "--resume")
    assert [record["round"] for record in resumed.result()["history"]] == [0, 1, 2]
    assert "Resuming after round 1" in resumed.err
    for site in sites:
        site.ends()
    simulated = federation.simulate(*flags, *AS_REAL_SITES)
    assert_trained_as_simulated(federation, resumed.result(), simulated)


@pytest.mark.slow
@isolated
def test_rounds_with_a_strategys_messages_and_a_draw_of_sites(tmp_path, encoder):
    settings = "--strategy scaffold --rounds 3 --fraction 0.67 --random-head --seed 4"
    federation, flags = Federation(encoder), (*TEST, *settings.split())
    simulated = federation.simulate(*flags, *AS_REAL_SITES)
    assert_trained_as_simulated(federation, federation.run(*flags), simulated)


@pytest.mark.slow
@isolated
def test_head_rounds(tmp_path, encoder):
    federation, flags = Federation(encoder), (*TEST, "--strategy", "head-rounds", "--rounds", 2)
    simulated = federation.simulate(*flags, *AS_REAL_SITES)
    assert federation.run(*flags)["rounds"] == simulated["rounds"] == 5
    np.testing.assert_allclose(probabilities("model"), probabilities("simulated"), atol=0.01)


@pytest.mark.slow
@isolated
def test_long_texts_in_several_columns_with_several_labels(tmp_path, encoder):
    federation, rows = Federation(encoder), list(zip(*tickets(), strict=True))
    header, flags = ("title", "body", "label"), ("--text", "title", "--text", "body")
    table = [
        ("please " * 150, text, ";".join([label] * (n % 7 > 0) + ["question"] * ("?" in text)))
        for n, (text, label) in enumerate(rows)
    ]
    sited = [(*row, federation.sites[n % 3]) for n, row in enumerate(table)]
    federation.table = "all.csv"
    write_table("all.csv", [(*header, "site"), *sited])
    for n, site in enumerate(federation.sites):
        write_table(f"{site}.csv", [header, *table[n::3]])
    both = ("--multi-label", "--max-length", 24)
    simulated = federation.simulate(*flags, *both, "--test", "all.csv")
    cut_short = federation.simulate(*flags, *both, "--test", "all.csv", "--windows", 1)
    assert simulated["micro_f1"] > cut_short["micro_f1"] + 0.05

    sites = [federation.join(site, *flags, "--multi-label") for site in federation.sites]
    assert 0.2 < federation.coordinate(*both).result()["micro_f1"] < 1
    for site in sites:
        site.ends()
    # The coordinator has seen no table, yet its model finds both columns.
    assert run(["predict", "model", "all.csv", "--out", "found.csv"]) == 0
    with open("found.csv", newline="") as file:
        found = [set(row["prediction"].split(";")) for row in csv.DictReader(file)]
    right = [own == set(row[2].split(";")) for own, row in zip(found, table, strict=True)]
    assert np.mean(right) > 0.5

    site = federation.join("oslo", *flags)
    federation.coordinate(*both, "--wait", 3).ends(2)
    assert "The run has --multi-label and the site has not" in site.ends(2).err


@pytest.mark.slow
@isolated
def test_secure_aggregation_gives_the_same_sums_and_shows_no_site(tmp_path, encoder):
    federation, settings = Federation(encoder), ("--strategy", "fedavg", "--rounds", 1)
    plain = federation.run(*settings, PLAIN)
    Path("model").rename("plain")
    for site in federation.sites:
        Path(f"{site}-model.sent.jsonl").unlink()
    secure = federation.run(*settings, "--labels", "labels.txt")

    assert secure["history"][0]["accuracy"] == plain["history"][0]["accuracy"]
    assert secure["history"][1]["loss"] == pytest.approx(plain["history"][1]["loss"], rel=1e-3)
    # Adam makes a whole step of a rounding error in the smallest gradients.
    assert difference("plain", "model", np.mean) < difference("plain", encoder, np.mean) / 10
    assert list(plain["history"][1]["site_accuracy"]) == federation.sites
    assert "site_accuracy" not in secure["history"][1]
    assert [site["rows"] for site in secure["sites"]] == [None] * 3
    for entry in sent("oslo"):
        assert "secure_aggregation" in entry or (not entry["fields"] and "arrays" not in entry)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "unit"),
    [
        ("--epsilon 200 --strategy one-round", "row"),
        (f"--epsilon 200 --rounds 2 {PLAIN}", "row"),
        ("--epsilon 8 --strategy fedavg --rounds 1 --secure-aggregation", "site"),
    ],
)
@isolated
def test_differential_privacy(tmp_path, encoder, settings, unit):
    federation, flags = Federation(encoder), (*TEST, *settings.split())
    if unit == "row":  # A site with none of the labels must answer like any other.
        Path("lisbon.csv").write_text("text,label\nmy card,other\n")
    real = federation.run(*flags, "--labels", "labels.txt")
    assert real["history"][-1]["sites"] == federation.sites
    assert real["privacy"] == federation.simulate(*flags)["privacy"]
    assert (real["privacy"]["unit"], real["privacy"]["delta"]) == (unit, 1e-5)
    np.testing.assert_array_equal(probabilities("model"), probabilities("oslo-model"))
    assert np.abs(probabilities("model") - probabilities("simulated")).max() > 1e-4
    asked = {entry["request"] for entry in sent("oslo") if "request" in entry}
    work = "train" if unit == "site" else "summarize" if "one-round" in settings else "step"
    assert asked == {"introduce", work, "finish"}
    assert not any(entry.get("fields") for entry in sent("oslo"))
    for folder in ("model", "oslo-model"):
        provenance = json.loads(Path(folder, "textkiln.json").read_text())["provenance"]
        # A site's copy holds its words, so it claims no privacy.
        assert ("rows" in provenance, "privacy" in provenance) == (False, folder == "model")


@isolated
def test_no_text_leaves_a_site_which_keeps_its_words_and_loads_its_encoder_once(tmp_path, encoder):
    def count_loads():
        load = TransformerEncoder.load

        def counted(*arguments, **options):
            with open("loads", "a") as file:
                file.write("x")
            return load(*arguments, **options)

        TransformerEncoder.load = counted

    federation, marker = Federation(encoder), "zqxmarkerjvk"
    rows = [(f"{marker} {text} {marker}", label) for text, label in zip(*tickets(), strict=True)]
    rows += [(f"my fjordcard is {fault}", "billing") for fault in ("bent", "lost", "old")]
    write_table("oslo.csv", [("text", "label"), *rows])

    def tap_the_wire():
        send, tap = ssl.SSLSocket.send, open("wire", "ab", buffering=0)  # noqa: SIM115

        def tapped(socket, data):
            size = send(socket, data)
            tap.write(data[:size])
            return size

        ssl.SSLSocket.send = tapped

    sites = [federation.join("oslo", prepare=tap_the_wire)]
    sites += [federation.join(site, prepare=count_loads) for site in ("lisbon", "toronto")]
    federation.coordinate("--strategy", "fedavg", "--rounds", 1, PLAIN).ends()
    for site in sites:
        site.ends()
    wire, logged = Path("wire").read_bytes(), sum(entry["bytes"] for entry in sent("oslo"))
    assert b"login" in wire, "label names are sent, so the tap must see them"
    assert len(wire) > 0.9 * logged > 100_000
    for encoding in ("utf-8", "utf-16-le", "utf-32-le"):
        assert marker.encode(encoding) not in wire
    assert not any(marker.encode() in path.read_bytes() for path in Path("model").glob("*.*"))

    assert Path("loads").read_text() == "xx"
    repaired = {
        folder: load_model(Path(folder)).repaired(["my pasword and fjordcrad"])[0]
        for folder in ("model", "lisbon-model", "oslo-model")
    }
    assert repaired["model"] == repaired["lisbon-model"] == "my password and fjordcrad"
    assert repaired["oslo-model"] == "my password and fjordcard"
