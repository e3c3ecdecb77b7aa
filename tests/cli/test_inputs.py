"""Nothing that is written destroys an input, or a user's other files."""

import os
import pickle
import shutil
from pathlib import Path

import pytest
from support.annotation import keep_workers_here
from support.network import isolated
from support.tiny import FIXTURES, tickets

from textkiln import TextClassifier, TextkilnError

STORED = FIXTURES / "8242f3c"


@pytest.fixture(autouse=True)
def _in_a_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("model", "student", "keys"):
        shutil.copytree(STORED / name, name)
    for name in ("rows.csv", "a.summary", "b.summary"):
        shutil.copy(STORED / name, name)
    shutil.copytree("model", "a-model")
    shutil.copytree("model", "encoder", ignore=shutil.ignore_patterns("textkiln.json"))
    os.symlink("student/teacher", "to-teacher")
    os.symlink("student", "to-student")
    Path("links").mkdir()
    for path in Path("model").iterdir():
        Path("links", path.name).symlink_to(path.resolve())
    Path("new.textkiln-run").mkdir()
    shutil.copy("rows.csv", "new.textkiln-run")


def everything():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "command",
    [
        "distill student/teacher rows.csv --out student",
        "distill to-teacher rows.csv --out ./model/../student",
        "distill student/teacher rows.csv --out to-student",
        "distill links rows.csv --out model",
        "export student/teacher --out student",
        "export student --out student/teacher",
        "train rows.csv --model student/teacher --out student",
        "train rows.csv --unlabelled student/requirements.txt --model model --out student",
        "federate simulate rows.csv --model to-teacher --out student",
        "federate simulate new.textkiln-run/rows.csv --model model --out new",
        "federate summarize rows.csv --model encoder --out encoder/model.safetensors",
        "federate merge a.summary b.summary --out model",  # They name it as their encoder.
    ],
)
def test_a_command_refuses(command, cli):
    assert_refused(command, cli)


@isolated
def test_a_networked_command_refuses(cli, tmp_path):
    assert_refused("federate join keys/a.invitation rows.csv --model a-model --wait 0", cli)
    assert_refused("federate coordinate keys --model student/teacher --out student --wait 0", cli)


def assert_refused(command, cli):
    before, result = everything(), cli(*command.split())
    assert (result.status, "would overwrite" in result.err) == (2, True)
    assert everything() == before


def test_an_output_may_lie_beside_its_input_or_inside_it(cli, blank_spacy, monkeypatch):
    keep_workers_here(monkeypatch)
    Path("corpus.txt").write_text("A line.\n")
    for _ in range(2):
        assert cli("predict", "model", "rows.csv", "--out", "model/answers.csv").status == 0
        options = ("--model", "encoder", "--preset", "fast", "--out", "encoder/trained")
        assert cli("train", "rows.csv", *options).status == 0
        options = ("--model", blank_spacy, "--workers", 1, "--out", ".")
        assert cli("annotate", "corpus.txt", *options).status == 0


def test_save_spares_the_teacher_and_the_encoder(monkeypatch):
    monkeypatch.setattr("textkiln.fitting.distillation.student._STEPS", (5, 5))
    texts, labels = tickets()
    student = TextClassifier.load("student/teacher").distill(texts[:20])
    fitted = TextClassifier("fast", model="to-teacher").fit(texts, labels)
    before = everything()
    for classifier in (student, fitted):
        for out in ("student", "student/teacher", "to-student"):
            with pytest.raises(TextkilnError, match="would overwrite"):
                classifier.save(out)
        assert os.fsencode(Path.cwd()) not in pickle.dumps(student)
    assert everything() == before


def test_a_loaded_model_may_be_saved_where_it_was():
    TextClassifier.load("to-student").set_params(threshold=0.5).save("student")
    assert TextClassifier.load("student").threshold_ == 0.5


@pytest.mark.parametrize("folder", ["model", "empty"])
@pytest.mark.parametrize("target", ["../keys", "../unmounted"])
def test_a_users_link_is_not_deleted(folder, target):
    Path(folder).mkdir(exist_ok=True)
    Path(folder, "mine").symlink_to(target)
    with pytest.raises(TextkilnError, match=r"has files in it|also holds mine"):
        TextClassifier.load("a-model").save(folder)


def test_an_edited_card_outlives_its_model():
    classifier = TextClassifier.load("model")
    for text in ("First thoughts.", None, "Second thoughts.", None):
        classifier.save("m")
        assert "thoughts" not in Path("m/README.md").read_text()
        if text:
            Path("m/README.md").write_text(text)
    kept = sorted(path.read_text() for path in Path().glob("m.README-*.md"))
    assert kept == ["First thoughts.", "Second thoughts."]
