import copy
import json
import shutil

import numpy as np
import pytest
import torch
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score
from support import tiny

from textkiln import TextClassifier, TextkilnError
from textkiln.heads import fit as head_fit
from textkiln.heads.head import Term

TEXTS, LABELS = tiny.tickets()
TEST_TEXTS, TEST_LABELS = tiny.tickets("test")


@pytest.fixture(scope="module")
def fitted(encoder):
    return TextClassifier(model=encoder, epochs=1).fit(TEXTS, LABELS)


def test_it_learns(fitted):
    assert fitted.classes_.tolist() == sorted(set(LABELS))
    assert fitted.score(TEST_TEXTS, TEST_LABELS) > 0.5  # The commonest class is 28%.
    np.testing.assert_allclose(fitted.predict_proba(TEST_TEXTS).sum(axis=1), 1)
    np.testing.assert_allclose(np.linalg.norm(fitted.embed(TEST_TEXTS), axis=1), 1, rtol=1e-5)
    assert fitted.predict([]).shape == (0,)


def test_the_same_seed_gives_the_same_model_whatever_the_global_state(fitted, encoder):
    state = torch.manual_seed(123).get_state()
    again = TextClassifier(model=encoder, epochs=1).fit(TEXTS, LABELS)
    np.testing.assert_array_equal(again.predict_proba(TEST_TEXTS), fitted.predict_proba(TEST_TEXTS))
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.slow
@pytest.mark.parametrize(
    "change",
    [
        {"seed": 1},
        {"sampler": "random"},
        {"adversary": "none"},
        {"adversary": "pgd"},
        {"adversary": "freelb"},
        {"adversary": "awp"},
        {"metric_loss": "triplet"},
        {"metric_loss": "supcon"},
        {"augment": "none"},
    ],
)
def test_each_setting_changes_what_the_encoder_learns(change, fitted, encoder):
    other = TextClassifier(model=encoder, epochs=1, **change).fit(TEXTS, LABELS)
    assert np.abs(other.embed(TEST_TEXTS) - fitted.embed(TEST_TEXTS)).max() > 1e-5


def test_repair_can_be_switched_off(fitted):
    typo, clean = ["reset my pasword"], ["reset my password"]
    assert np.array_equal(fitted.predict_proba(typo), fitted.predict_proba(clean))
    plain = copy.deepcopy(fitted).set_params(repair=False)
    assert not np.array_equal(plain.predict_proba(typo), plain.predict_proba(clean))


def test_it_abstains_below_the_threshold(fitted, tmp_path):
    confidences = fitted.predict_proba(TEST_TEXTS).max(axis=1)
    copy.copy(fitted).set_params(threshold=np.median(confidences)).save(tmp_path / "model")
    abstained = [
        label is None for label in TextClassifier.load(tmp_path / "model").predict(TEST_TEXTS)
    ]
    assert abstained == list(confidences < np.median(confidences))


def test_balance_favours_small_classes(encoder):
    def chance_of_the_smallest(balance):
        classifier = TextClassifier("fast", model=encoder, balance=balance).fit(TEXTS, LABELS)
        rows = [
            t for t, label in zip(TEST_TEXTS, TEST_LABELS, strict=True) if label == "cancellation"
        ]
        return classifier.predict_proba(rows)[:, 2].mean()

    assert chance_of_the_smallest(1) > chance_of_the_smallest(0)


@pytest.mark.slow
def test_many_rows_take_the_linear_solver(encoder, monkeypatch):
    for module in ("split", "learner", "fit"):
        monkeypatch.setattr(f"textkiln.fitting.{module}.SAMPLE_ROWS", 100)
    monkeypatch.setattr(
        head_fit, "without_rows", lambda found, *_: Term(found.basis, found.weights)
    )
    exact = TextClassifier(model=encoder, epochs=0.1).fit(TEXTS, LABELS)
    monkeypatch.setattr(head_fit, "EXACT_ROWS", 100)
    monkeypatch.setattr(head_fit, "LANDMARKS", 210)
    linear = TextClassifier(model=encoder, epochs=0.1).fit(TEXTS, LABELS)
    assert linear._model.head.terms[0].features.kind == "centres"
    assert np.mean(linear.predict(TEST_TEXTS) == exact.predict(TEST_TEXTS)) > 0.75


def test_two_rows_are_enough_and_number_labels_survive_saving(encoder, tmp_path):
    TextClassifier(model=encoder).fit(["refund me", "app crashes"], np.array([7, 3])).save(tmp_path)
    assert TextClassifier.load(tmp_path).predict(["refund me", "app crashes"]).tolist() == [7, 3]


@pytest.mark.slow
def test_scikit_learn_model_selection(encoder):
    classifier = TextClassifier("fast", model=encoder)
    assert cross_val_score(classifier, TEXTS, LABELS, cv=2, error_score="raise").min() > 0.4
    grid = {"balance": np.array([0.0, 1.0])}
    search = GridSearchCV(classifier, grid, cv=2, scoring="neg_log_loss", error_score="raise")
    assert search.fit(np.array(TEXTS), LABELS).predict(["forgot my password"])[0] == "login"


@pytest.mark.parametrize(
    ("options", "texts", "labels", "message"),
    [
        ({}, ["a", "b"], ["x", "x"], "two classes"),
        ({}, ["a", "b"], ["x"], "2 texts but 1"),
        ({}, ["a", None], ["x", "y"], "Text 1"),
        ({}, ["a", "b"], ["x", float("nan")], "missing"),
        ({}, "ab", ["x", "y"], r"\[text\]"),
        ({"preset": "best"}, ["a", "b"], ["x", "y"], "fast, standard, thorough"),
        ({"device": "abacus"}, ["a", "b"], ["x", "y"], "device"),
    ],
)
def test_mistakes(options, texts, labels, message, encoder):
    with pytest.raises(ValueError, match=message):
        TextClassifier(model=encoder, **options).fit(texts, labels)


def test_predicting_needs_a_fit():
    with pytest.raises(NotFittedError):
        TextClassifier().predict(["a"])


def test_the_folder_is_self_contained_and_holds_no_pickle(encoder, tmp_path):
    source = shutil.copytree(encoder, tmp_path / "source")
    classifier = TextClassifier(model=source, epochs=1, seed=5).fit(TEXTS, LABELS)
    classifier.save(tmp_path / "model")
    shutil.rmtree(source)
    loaded = TextClassifier.load(tmp_path / "model")
    assert np.array_equal(loaded.predict_proba(TEST_TEXTS), classifier.predict_proba(TEST_TEXTS))
    assert loaded.seed == 5
    files = [path for path in (tmp_path / "model").rglob("*") if path.is_file()]
    assert {path.suffix for path in files} == {".json", ".md", ".safetensors"}


def test_saving_replaces_only_a_model(fitted, tmp_path):
    for _ in range(2):
        fitted.save(tmp_path / "model")
    assert [path.name for path in tmp_path.iterdir()] == ["model"]
    (tmp_path / "model" / "notes.txt").write_text("mine")
    for folder, message in [(tmp_path, "not a textkiln model"), (tmp_path / "model", "notes.txt")]:
        with pytest.raises(TextkilnError, match=message):
            fitted.save(folder)
    assert (tmp_path / "model" / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize(
    "name",
    ["textkiln.json", "head.safetensors", "model.safetensors", "words.json", "tokenizer.json"],
)
def test_a_damaged_folder_is_a_clear_error(name, model, tmp_path):
    folder = shutil.copytree(model, tmp_path / "model")
    (folder / name).write_bytes((folder / name).read_bytes()[:100])
    with pytest.raises(TextkilnError, match=r"damaged|Cannot load"):
        TextClassifier.load(folder)


def test_a_newer_format_is_refused(model, tmp_path):
    manifest = shutil.copytree(model, tmp_path / "model") / "textkiln.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format_version": 99}))
    with pytest.raises(TextkilnError, match="Upgrade textkiln"):
        TextClassifier.load(manifest.parent)
