import csv
import json
import shutil
from xml.etree import ElementTree

import numpy as np
import pytest
from safetensors.torch import load_file
from support import tiny
from support.federation import write_idx
from support.processes import start, wait_until
from torch.testing import assert_close

from textkiln import TextClassifier
from textkiln.federated import image_model
from textkiln.federated.tasks.text.plan import TextPlan

TRAIN, TEST = tiny.TICKETS / "train.csv", tiny.TICKETS / "test.csv"


def probabilities(folder):
    return TextClassifier.load(folder).predict_proba(tiny.tickets("test")[0])


@pytest.fixture
def simulate(cli, encoder, tmp_path):
    def run(name, *options):
        out = tmp_path / name
        common = ("--out", out, "--model", encoder, "--json", "--workers", 1)
        result = cli("federate", "simulate", TRAIN, *common, *options)
        assert result.status == 0, result.err
        return json.loads(result.out)

    return run


@pytest.fixture
def summaries(cli, encoder, tmp_path):
    def run(*options):
        with TRAIN.open() as file:
            header, *rows = csv.reader(file)
        paths = []
        for site in ("lisbon", "oslo", "toronto"):
            with (tmp_path / f"{site}.csv").open("w", newline="") as file:
                csv.writer(file).writerows([header, *(row for row in rows if row[2] == site)])
            paths.append(tmp_path / f"{site}.summary")
            arguments = (tmp_path / f"{site}.csv", "--out", paths[-1], "--model", encoder)
            assert cli("federate", "summarize", *arguments, *options).status == 0
        return paths

    return run


@pytest.mark.slow
def test_one_round_gives_the_same_answers_however_the_rows_are_split(
    simulate, cli, tmp_path, monkeypatch
):
    # What is withheld depends on the split. So does how sure the model is, and nothing else.
    monkeypatch.setattr(TextPlan, "shared", lambda _, texts, *__: texts)
    splits = {
        "pooled": ("--sites", 1),
        "shards": ("--partition", "shards"),
        "column": ("--site-column", "site"),
    }
    for name, options in splits.items():
        result = simulate(name, "--test", TEST, *options)
    assert (result["rounds"], [site["name"] for site in result["sites"]]) == (
        1,
        ["lisbon", "oslo", "toronto"],
    )
    assert (
        result["accuracy"]
        == json.loads(cli("evaluate", tmp_path / "column", TEST, "--json").out)["accuracy"]
    )
    for name in splits:
        own, pooled = (probabilities(tmp_path / folder) for folder in (name, "pooled"))
        np.testing.assert_array_equal(own.argmax(axis=1), pooled.argmax(axis=1))


def test_merged_and_simulated_models_repair_spelling(simulate, summaries, cli, tmp_path):
    simulate("simulated")
    files, own = summaries(), tmp_path / "own.txt"
    own.write_text("my fjordcard is broken\nlost fjordcard\nsend a new fjordcard\n")
    assert cli("federate", "merge", *files, "--out", tmp_path / "merged").status == 0
    assert cli("federate", "merge", *files, "--out", tmp_path / "mine", "--words", own).status == 0
    for name in ("simulated", "merged", "mine"):
        model = TextClassifier.load(tmp_path / name)
        meant = "my password " + ("fjordcard" if name == "mine" else "fjordcrad")
        misspelt, clean = model.predict_proba(["my pasword fjordcrad", meant])
        np.testing.assert_allclose(misspelt, clean, atol=1e-6)
        assert (name == "mine") == ((tmp_path / name / "words.json").read_text().strip() != "{}")


def test_a_query_is_found_after_small_talk(simulate, tmp_path):
    simulate("model", "--test", TEST)
    model, texts = TextClassifier.load(tmp_path / "model"), tiny.tickets()[0][::5]
    padded = ["Hello there. What a lovely day. " * 20 + text for text in texts]
    assert np.mean(model.predict(padded) == model.predict(texts)) > 0.7


def test_summaries_with_several_labels(simulate, summaries, cli, encoder, tmp_path):
    files = summaries("--multi-label", "--min-class-rows", 1)
    assert cli("federate", "merge", *files, "--out", tmp_path / "merged").status == 0
    result = simulate("simulated", "--multi-label", "--test", TEST, "--site-column", "site")
    scores = json.loads(cli("evaluate", tmp_path / "merged", TEST, "--json").out)
    for name in ("accuracy", "macro_f1", "micro_f1"):
        assert scores[name] == result[name] > 0
    cli("federate", "summarize", TEST, "--out", tmp_path / "single", "--model", encoder)
    result = cli("federate", "merge", *files, tmp_path / "single", "--out", tmp_path / "mixed")
    assert (result.status, "multi_label is False" in result.err) == (2, True)


def test_no_word_leaves_a_site_and_small_classes_are_left_out(cli, encoder, tmp_path):
    rows = "".join(f"zanzibar {n},big\n" for n in range(3)) + "zanzibar,secret\n"
    (tmp_path / "site.csv").write_text("text,label\n" + rows)
    result = cli(
        "federate", "summarize", tmp_path / "site.csv", "--out", tmp_path / "s", "--model", encoder
    )
    assert "fewer than 3 rows ('secret')" in result.err
    content = (tmp_path / "s").read_bytes()
    assert (b"big" in content, b"zanzibar" in content, b"secret" in content) == (True, False, False)


def test_merge_refuses_bad_files_by_name(summaries, cli, encoder, tmp_path):
    good, other, _ = summaries()
    content = other.read_bytes()
    (tmp_path / "cut").write_bytes(content[:-9])
    (tmp_path / "flipped").write_bytes(content[:-9] + bytes([content[-9] ^ 1]) + content[-8:])
    shutil.copy(good, tmp_path / "copy")
    stranger = tiny.save_encoder(tmp_path / "stranger", initializer_range=0.03)
    for name, options in {"short": (encoder, "--max-length", 9), "alien": (stranger,)}.items():
        cli(
            "federate",
            "summarize",
            tmp_path / "oslo.csv",
            "--out",
            tmp_path / name,
            "--model",
            *options,
        )
    causes = {
        "cut": "damaged",
        "flipped": "checksum",
        "copy": "twice",
        "short": "max_length",
        "alien": "another encoder",
    }
    for name, cause in causes.items():
        result = cli("federate", "merge", good, tmp_path / name, "--out", tmp_path / "model")
        assert (result.status, str(tmp_path / name) in result.err, cause in result.err) == (
            2,
            True,
            True,
        )
    result = cli("federate", "merge", good, other, "--out", tmp_path / "model", "--model", stranger)
    assert "is not the encoder" in result.err
    assert not (tmp_path / "model").exists()


@pytest.mark.slow
@pytest.mark.parametrize("options", [("fedavg",), ("scaffold",), ("fedavg", "--random-head")])
def test_rounds_fine_tune_the_encoder(options, simulate, cli, encoder, tmp_path):
    rounds = ("--rounds", 2, "--sites", 4, "--partition", "shards", "--test", TEST)
    result = simulate("model", *rounds, "--strategy", *options)
    assert [record["round"] for record in result["history"]] == [0, 1, 2][len(options) - 1 :]
    assert (
        result["accuracy"]
        == json.loads(cli("evaluate", tmp_path / "model", TEST, "--json").out)["accuracy"]
    )
    before, after = (
        load_file(f"{folder}/model.safetensors") for folder in (encoder, tmp_path / "model")
    )
    changed = {name for name in after if not after[name].equal(before[name])}
    assert "encoder.layer.0.output.dense.weight" in changed
    assert "embeddings.word_embeddings.weight" not in changed
    assert (tmp_path / "model" / "words.json").read_text().strip() == "{}"


@pytest.mark.slow
def test_text_rounds_do_not_depend_on_the_workers(cli, encoder, tmp_path):
    options = ("--model", encoder, "--strategy", "fedavg", "--rounds", 2, "--sites", 3, "--workers")
    for workers in (1, 2):
        assert (
            cli(
                "federate", "simulate", TRAIN, "--out", tmp_path / str(workers), *options, workers
            ).status
            == 0
        )
    assert_close(*(load_file(tmp_path / n / "model.safetensors") for n in "12"), atol=0, rtol=0)


def test_compare(simulate, tmp_path, monkeypatch):
    monkeypatch.setattr(TextPlan, "shared", lambda _, texts, *__: texts)
    result = simulate("model", "--partition", "shards", "--compare", "--validation", 0.3)
    alone, pooled = result["comparison"]["alone"], result["comparison"]["pooled"]
    assert alone["accuracy"] < result["accuracy"] == pooled["accuracy"]
    assert (len(alone["sites"]), sum(site["rows"] for site in result["sites"])) == (10, 216 - 65)
    assert result["bytes_sent"] > 0
    assert "Pooled" in "".join(
        ElementTree.parse(tmp_path / "model" / "accuracy.svg").getroot().itertext()
    )


@pytest.mark.parametrize(("model", "zipped"), [("2nn", True), ("cnn", False)])
def test_images(model, zipped, cli, tmp_path):
    data = write_idx(tmp_path / "idx", zipped)
    options = ("--model", model, "--sites", 3, "--rounds", 4, "--workers", 1, "--compare")
    result = cli("federate", "simulate", data, "--out", tmp_path / "model", *options)
    assert "Federated (fedavg, round 4)    100.0%" in result.out
    image_model(model, (1, 8, 8), 4).load_state_dict(
        load_file(tmp_path / "model" / "model.safetensors")
    )


def test_a_killed_run_resumes_to_the_same_model(cli, tmp_path):
    options = ("--rounds", 120, "--fraction", 0.3, "--strategy", "fedavgm", "--lr", 0.01, "--json")
    command = ("federate", "simulate", write_idx(tmp_path / "idx"), *options, "--out")
    unbroken = cli(*command, tmp_path / "unbroken")
    process = start("-m", "textkiln", *command, tmp_path / "model")
    wait_until((tmp_path / "model.textkiln-run" / "checkpoint.safetensors").exists, process)
    process.kill()
    process.communicate()
    resumed = cli(*command, tmp_path / "model", "--resume")
    assert "Resuming after round" in resumed.err
    assert resumed.out == unbroken.out
    both = (load_file(tmp_path / name / "model.safetensors") for name in ("model", "unbroken"))
    assert_close(*both, atol=0, rtol=0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--sites", 999), "Use 1 to 216"),
        (("--site-column", "town"), "no column 'town'"),
        (("--site-column", "site", "--sites", 3), "Leave out --sites"),
        (("--fraction", 2), "fraction"),
        (("--validation", 0, "--compare"), "--test"),
        (("--random-head",), "multi-round"),
        (
            ("--multi-label", "--strategy", "fedavg"),
            "--multi-label cannot be federated with fedavg",
        ),
        (("--multi-label", "--epsilon", 4, "--strategy", "one-round"), "needs --strategy head-r"),
        (("--other", "none", "--epsilon", 4), "--other needs --strategy one-round"),
        (("--windows", 4, "--strategy", "fedavg"), "--windows cannot be federated"),
        (("--windows", 0), "windows is 0"),
    ],
)
def test_mistakes(options, message, cli, encoder, tmp_path):
    result = cli(
        "federate", "simulate", TRAIN, "--out", tmp_path / "m", "--model", encoder, *options
    )
    assert result.status == 2
    assert message in result.err
