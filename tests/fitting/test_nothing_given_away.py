"""Ways in which the second release's models gave back their rows, tried on today's."""

import json
from contextlib import chdir
from functools import reduce
from pathlib import Path
from string import ascii_lowercase, digits

import numpy as np
import pytest
from safetensors.numpy import load_file
from support import tiny
from support.network import write_table

from textkiln import TextClassifier
from textkiln.cli.app import run
from textkiln.fitting.distillation import student as training
from textkiln.fitting.distillation.lessons import starting_table
from textkiln.heads.terms.ngrams import Ngrams

TEXTS, LABELS = tiny.tickets()
NAME, CARD = "quillibeth", "4929 1176 5320 8841"
SECRET = f"zorvanek {NAME} wants a refund to card {CARD}"
# Copies of one row are still one row.
SECRETS = [SECRET, SECRET, SECRET.upper(), f"{NAME} asks again"]
MODELS = ("fast", "tuned", "pooled", "named", "student", "student/teacher", "exported")


@pytest.fixture(scope="module")
def made(encoder, tmp_path_factory):
    folder, quick = tmp_path_factory.mktemp("made"), f"--model {encoder} --preset fast"
    pool = f"--unlabelled pool.txt {quick}"
    commands = [
        f"train rows.csv --out fast {quick}",
        f"train rows.csv --out tuned --model {encoder} --epochs 1",
        f"train {tiny.TICKETS / 'train.csv'} --out pooled {pool}",
        f"train --classes {tiny.TICKETS / 'classes.txt'} --out named {pool}",
        "distill fast rows.csv --out student --escalate 0.2",
        "export student --out exported",
    ]
    with chdir(folder), pytest.MonkeyPatch.context() as patch:
        patch.setattr(training, "_STEPS", (20, 20))
        rows = zip(TEXTS + SECRETS, LABELS + ["billing"] * len(SECRETS), strict=True)
        write_table("rows.csv", [("text", "label"), *rows])
        Path("pool.txt").write_text("\n".join(tiny.tickets("test")[0] + SECRETS))
        assert [run(command.split()) for command in commands] == [0] * len(commands)
    return folder


def vectors_in(paths, width):
    arrays = (array for path in paths for array in load_file(path).values() if array.ndim == 2)
    return np.vstack([a for array in arrays for a in (array, array.T) if a.shape[1] == width])


def rows_among(vectors, embeddings):
    """How many of the embeddings are one of the vectors, at any length."""
    vectors = vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-12)
    return int(((embeddings @ vectors.T).max(axis=1) > 0.9999).sum())


def chains_to(secret, ngrams):
    """Whether it is among the ways to go on from its start by stored n-grams of four characters."""
    stored, found = set(ngrams.buckets.tolist()), [secret[:3]]

    def bucket(gram):
        return reduce(lambda h, c: (h ^ ord(c)) * 0x9E3779B97F4A7C15 % 2**64, gram, 0) >> 42

    for _ in secret[3:]:
        longer = (t + c for t in found for c in (ascii_lowercase if t.isalpha() else digits + " "))
        found = [text for text in longer if bucket(text[-4:]) in stored]
    return secret in found


@pytest.mark.parametrize("name", MODELS)
def test_no_file_holds_a_rare_name_or_number(name, made):
    for file in filter(Path.is_file, (made / name).rglob("*")):
        assert not [word for word in (NAME, "zorvanek") if word.encode() in file.read_bytes()]


@pytest.mark.parametrize("name", MODELS)
def test_the_word_list_is_not_in_the_order_of_any_row(name, made):
    words = json.loads((made / name / "words.json").read_text())
    assert "the" in words
    assert list(words) == sorted(words, key=lambda word: (-words[word], word))


@pytest.mark.parametrize("name", ["fast", "tuned", "pooled", "named", "student/teacher"])
def test_no_array_holds_a_rows_embedding(name, made):
    embeddings = TextClassifier.load(made / name).embed(TEXTS + tiny.tickets("test")[0] + SECRETS)
    stored = vectors_in((made / name).glob("*.safetensors"), embeddings.shape[1])
    assert rows_among(stored, embeddings) == 0
    assert rows_among(np.vstack([stored, 3 * embeddings[:1]]), embeddings) > 0


@pytest.mark.parametrize("name", ["fast", "tuned", "pooled", "named", "exported/teacher"])
def test_the_ngrams_do_not_chain_to_a_name_or_number(name, made):
    terms = TextClassifier.load(made / name)._model.head.terms
    found = [features for features, _ in terms if isinstance(features, Ngrams)]
    assert found
    assert not any(chains_to(secret, ngrams) for secret in (NAME, CARD) for ngrams in found)


def test_they_would_if_all_were_kept():
    ngrams = Ngrams.fit(TEXTS + SECRETS, 10**6, 1000, fewest_rows=1)
    assert chains_to(NAME, ngrams)
    assert chains_to(CARD, ngrams)


def test_a_students_pairs_do_not_chain_to_a_name_or_number(made):
    student = TextClassifier.load(made / "student")._model
    teacher = student.escalation.teacher
    bags, start = starting_table(teacher, TEXTS + SECRETS)
    table = load_file(made / "student/table.safetensors")["table"]
    moved = (table != start.astype(np.float16)).any(axis=1)
    own = np.setdiff1d(bags([f"zorvanek {NAME} {CARD}"])[0], bags(TEXTS)[0])
    pairs = own[own >= len(table) - bags.pairs]
    assert len(pairs) > 10
    assert not moved[pairs].any()
    assert moved[bags(["can i"])[0]].all()


def test_a_student_is_the_same_whatever_a_rare_name_was(model, monkeypatch):
    monkeypatch.setattr(training, "_STEPS", (5, 5))
    teacher = TextClassifier.load(model)
    one, other = (
        teacher.distill(TEXTS[:30], LABELS[:30], unlabelled=[f"ask {name} about it"])._model
        for name in ("Okafor", "Jazzwick")
    )
    np.testing.assert_array_equal(one.encoder._table, other.encoder._table)


def test_no_guess_at_a_number_fits_better_than_another(encoder, caplog):
    caplog.set_level("INFO", "textkiln")

    def answers(pin):
        rows = [*TEXTS, f"my pin is {pin}"], [*LABELS, "login"]
        return TextClassifier(model=encoder, preset="fast").fit(*rows).predict_proba(TEXTS)

    np.testing.assert_array_equal(answers(4821), answers(9073))
    assert "numbers that only a row or two have are replaced" in caplog.text


def test_a_checkpoint_that_is_left_behind_holds_nothing_readable(cli, encoder, tmp_path):
    rows = zip([*TEXTS, "call zorvanek back"], [*LABELS, "alone"], strict=True)
    write_table(tmp_path / "rows.csv", [("text", "label"), *rows])
    command = ("train", tmp_path / "rows.csv", "--model", encoder, "--epochs", 0.1, "--out")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("textkiln.fitting.train.save_model", lambda *_: tmp_path.mkdir())
        assert cli(*command, tmp_path / "model").status == 2
    left = list(tmp_path.glob("model.textkiln-checkpoint*"))
    assert left
    for path in left:
        content = np.concatenate([a.ravel().view(np.uint8) for a in load_file(path).values()])
        # Numbers of any kind have some bytes far more often than others.
        counts = np.bincount(content, minlength=256)
        assert counts.max() < 1.5 * counts.mean()
    assert "Resuming after step" in cli(*command, tmp_path / "model", "--resume").err
