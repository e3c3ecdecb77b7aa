import json
import os
import pickle
import re
import subprocess
import sys
from dataclasses import replace

import httpx
import numpy as np
import pytest
from support import tiny
from support.network import write_table
from support.processes import finish, start

from textkiln import TextClassifier, TextkilnError
from textkiln.cli.app import run
from textkiln.fitting.distillation import student as training
from textkiln.fitting.distillation.distill import distill
from textkiln.model.folder import load_model

TRAIN, TEST = tiny.TICKETS / "train.csv", tiny.TICKETS / "test.csv"
TEXTS, LABELS = tiny.tickets("test")


@pytest.fixture(scope="module", autouse=True)
def few_steps():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(training, "_STEPS", (150, 150))
        yield


@pytest.fixture(scope="module")
def student(model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("distilled") / "student"
    assert run(["distill", str(model), str(TRAIN), "--out", str(folder)]) == 0
    return folder


@pytest.fixture(scope="module")
def escalating(model):
    return TextClassifier.load(model).distill(*tiny.tickets(), escalate=0.4)


def test_once_warm_it_answers_a_batch_without_widening_its_table(student):
    model = load_model(student, "cpu")
    model.warm_up()
    expected = load_model(student, "cpu").probabilities(TEXTS * 10)
    model.encoder.stored["table"] = np.zeros_like(model.encoder.stored["table"])
    np.testing.assert_array_equal(model.probabilities(TEXTS * 10), expected)


def test_it_learns_its_teachers_answers_without_any_labels(model):
    teacher = TextClassifier.load(model)
    small = teacher.distill(tiny.tickets()[0])
    assert np.mean(small.predict(TEXTS) == teacher.predict(TEXTS)) > 0.6
    assert small.score(*tiny.tickets()) > 0.9
    assert (small.estimate_, "score" in small.distillation_) == (None, False)
    again = teacher.distill(tiny.tickets()[0])
    np.testing.assert_array_equal(again.predict_proba(TEXTS), small.predict_proba(TEXTS))


def test_a_weak_student_abstains_until_it_has_its_teachers_precision(model, monkeypatch):
    monkeypatch.setattr(training, "_STEPS", (15, 15))
    trained = TextClassifier.load(model)._model
    teacher = replace(trained, recipe=replace(trained.recipe, precision=0.6), threshold=0.01)
    small, _ = distill(teacher, *tiny.tickets())
    assert small.threshold > 0.15
    assert 0 < small.predict(TEXTS).count(None) < len(TEXTS)


def test_every_command_takes_it_without_heavy_libraries(student, tmp_path):
    commands = [
        ["predict", student, TEST, "--out", tmp_path / "found.csv"],
        # Perturbations that need spaCy would bring torch with it.
        ["audit", student, TEST, "--out", tmp_path / "report.html", "--perturbations", "typos"],
        ["export", student, "--out", tmp_path / "small", "--int8"],
        ["evaluate", tmp_path / "small", TEST, "--json"],
    ]
    code = (
        "import sys, json; from textkiln.cli.app import run\n"
        "assert not any(map(run, json.loads(sys.argv[1])))\n"
        "assert not {'torch', 'transformers', 'sklearn'} & set(sys.modules)"
    )
    output = finish(start("-c", code, json.dumps(commands, default=str)))
    accuracy = json.loads(output[output.index("{\n") :])["accuracy"]
    assert accuracy == pytest.approx(TextClassifier.load(student).score(TEXTS, LABELS), abs=0.04)
    sizes = [(f / "table.safetensors").stat().st_size for f in (student, tmp_path / "small")]
    assert sizes[1] < 0.6 * sizes[0]


def test_the_least_sure_texts_go_to_the_teacher_whatever_their_neighbours(escalating, model):
    found, theirs = (m.predict_proba(TEXTS) for m in (escalating, TextClassifier.load(model)))
    sent = np.isclose(found, theirs, atol=1e-3).all(axis=1)
    assert 0.15 < sent.mean() < 0.65
    second, first = np.sort(found[~sent])[:, -2:].T
    assert (first - second).min() >= escalating._model.escalation.margin
    alone = [escalating.predict_proba([text])[0] for text in TEXTS]
    np.testing.assert_allclose(alone, found, atol=1e-4)


@pytest.mark.slow
def test_the_teacher_is_saved_pickled_and_exported_with_it(escalating, cli, tmp_path):
    escalating.save(tmp_path / "both")
    assert cli("export", tmp_path / "both", "--out", tmp_path / "onnx").status == 0
    copies = [TextClassifier.load(tmp_path / name) for name in ("both", "onnx")]
    for copy in (*copies, pickle.loads(pickle.dumps(escalating))):
        np.testing.assert_allclose(
            copy.predict_proba(TEXTS), escalating.predict_proba(TEXTS), atol=1e-4
        )
    both, onnx = ((tmp_path / n / "requirements.txt").read_text() for n in ("both", "onnx"))
    assert ("torch" in both, "torch" in onnx, "onnxruntime" in onnx) == (True, False, True)
    from_export = TextClassifier.load(tmp_path / "onnx" / "teacher").distill(*tiny.tickets())
    assert from_export.score(*tiny.tickets()) > 0.9


def test_several_labels_and_long_texts(encoder):
    texts, labels = tiny.tickets()
    lists = [[y, *["question"] * ("?" in x)] for x, y in zip(texts, labels, strict=True)]
    teacher = TextClassifier("fast", model=encoder, multi_label=True).fit(texts, lists)
    small = teacher.distill(texts, lists)
    assert small.score(texts, lists) > 0.8
    long = ["Hello there. What a lovely day. " * 30 + text for text in texts[::4]]
    assert (
        np.mean([y in own for y, own in zip(labels[::4], small.predict(long), strict=True)]) > 0.8
    )


def test_unspaced_texts_and_numbers_as_labels(encoder):
    texts, labels = tiny.tickets()
    texts = [re.sub(r"\s+", ",", text) for text in texts]
    numbers = np.unique(labels, return_inverse=True)[1]
    small = TextClassifier("fast", model=encoder).fit(texts, numbers).distill(texts, numbers)
    assert small.score(texts, numbers) > 0.9


@pytest.mark.parametrize("learnable", [True, False])
def test_the_command_reports_and_warns_of_a_large_loss(learnable, cli, encoder, tmp_path):
    rng, words = np.random.default_rng(0), "my the a to is and for".split()
    rows = [("text", "label")]
    for number in range(300):
        label, filler = ["card", "order"][number % 2], rng.choice(words, 6).tolist()
        rows.append((" ".join([*filler, label * learnable]), label))
    write_table(data := tmp_path / "rows.csv", rows)
    teacher = TextClassifier("fast", model=encoder).fit(*zip(*rows[1:], strict=True))
    # A teacher that claims to be perfect, as one that knows more than its student would.
    teacher._model.provenance["estimate"]["accuracy"] = 1.0
    teacher.save(tmp_path / "teacher")
    result = cli("distill", tmp_path / "teacher", data, "--out", tmp_path / "small")
    assert ("clearly less accurate" in result.err) != learnable
    assert re.search(r"Teacher +100.0% +[\d,]+ +[\d.]+ MB\nStudent +[\d.]+%", result.out)


def test_mistakes(cli, model, student, tmp_path):
    write_table(few := tmp_path / "few.csv", [("text", "label"), *[("my card", "billing")] * 30])
    write_table(other := tmp_path / "other.csv", [("text", "label"), *((t, "x") for t in TEXTS)])
    for arguments, cause in (
        ((model, TRAIN, "--escalate", 10), "fraction below 1"),
        ((student, TRAIN), "a student already"),
        ((model, few), "10 different texts"),
        ((model, other), "none of these labels"),
    ):
        result = cli("distill", *arguments, "--out", tmp_path / "small")
        assert (result.status, cause in result.err) == (2, True), result.err
    assert "would overwrite" in cli("distill", model, TRAIN, "--out", model).err
    assert not (tmp_path / "small").exists()
    with pytest.raises(TextkilnError, match="2 labels"):
        TextClassifier.load(model).distill(TEXTS, LABELS[:2])


@pytest.mark.slow
@pytest.mark.skipif("TEXTKILN_TEST_INSTALL" not in os.environ, reason="set TEXTKILN_TEST_INSTALL")
def test_a_light_install_predicts_and_serves(student, model, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", fresh := tmp_path / "fresh"], check=True)
    install = [fresh / "bin/pip", "install", "-q", "-c", tiny.ROOT / "constraints.txt"]
    subprocess.run([*install, "-r", student / "requirements.txt"], check=True)
    subprocess.run([*install, "--no-deps", tiny.ROOT], check=True)
    files = [path for path in (fresh / "lib").rglob("*") if path.is_file()]
    assert sum(path.stat().st_size for path in files) < 400e6
    assert not list(fresh.glob("lib/*/site-packages/torch"))

    clean = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    options = {"env": clean, "text": True, "stderr": subprocess.PIPE, "stdout": subprocess.PIPE}
    textkiln, text = fresh / "bin/textkiln", "I forgot my pasword"
    [expected] = TextClassifier.load(student).predict([text])
    done = subprocess.run([textkiln, "predict", student], input=text, **options)
    assert f"{text},{expected}," in done.stdout, done.stderr
    assert subprocess.run([textkiln, "evaluate", student, TEST], **options).returncode == 0
    refused = subprocess.run([textkiln, "predict", model], input=text, **options)
    assert (refused.returncode, "needs torch" in refused.stderr) == (2, True)
    with subprocess.Popen([textkiln, "serve", student, "--port", "0"], **options) as server:
        try:
            address = re.search(r"http://\S+", server.stderr.readline())[0]
            reply = httpx.post(address, json={"text": text}, trust_env=False, timeout=60)
            assert reply.json()["predictions"][0]["prediction"] == expected
        finally:
            server.terminate()
