import json
import pickle
import pickletools
import shutil

import numpy as np
import pytest
from support import tiny
from support.tiny import knowing, save

from textkiln import TextClassifier, TextkilnError
from textkiln.model.folder import load_model

TEXTS, LABELS = tiny.tickets()
DATA = tiny.TICKETS / "train.csv"


def test_the_better_encoder_wins(cli, encoder, tmp_path):
    good = knowing(tmp_path / "good", list(range(7)), layers=3)
    models = [flag for name in (encoder, good) for flag in ("--model", name)]
    result = cli("train", DATA, "--out", tmp_path / "m", "--preset", "fast", "--json", *models)
    assert json.loads(result.out)["encoder"] == str(good)
    assert f"{good} (chosen)" in result.err


def test_a_candidate_that_cannot_be_loaded_stops_the_run(encoder, tmp_path):
    with pytest.raises(TextkilnError, match=r"Cannot load the encoder '.*gone'.* name the others"):
        TextClassifier("fast", model=[encoder, tmp_path / "gone"]).fit(TEXTS, LABELS)


def test_a_tie_goes_to_the_cheaper_encoder(tmp_path):
    model = tiny.model(auto="AutoModel")
    for part in (
        model.encoder.layer[1].attention.output.dense,
        model.encoder.layer[1].output.dense,
    ):
        part.weight.detach().zero_()  # The second layer now does nothing.
    dear = save(model, tmp_path / "dear")
    model.encoder.layer, model.config.num_hidden_layers = model.encoder.layer[:1], 1
    cheap = save(model, tmp_path / "cheap")
    for order in ([cheap, dear], [dear, cheap]):
        assert TextClassifier("fast", model=order).fit(TEXTS, LABELS).encoder_ == str(cheap)


def test_a_hopeless_candidate_is_given_up_on_a_part_of_the_rows(encoder, tmp_path):
    good = knowing(tmp_path / "good", list(range(7)))
    fitted = TextClassifier("fast", model=[good, encoder]).fit(TEXTS, LABELS)
    first, second = fitted._model.provenance["candidates"]
    assert second["rows"] == 100 < first["rows"]


def test_long_texts_leave_enough_rows_to_choose_on(encoder, tmp_path):
    texts = [f"{text} {'and ' * 500}" for text in TEXTS]
    models = [knowing(tmp_path / "good", list(range(7))), encoder]
    fitted = TextClassifier("fast", model=models, max_length=32).fit(texts, LABELS)
    assert fitted._model.provenance["candidates"][0]["rows"] >= min(290, len(texts))


@pytest.mark.slow
def test_thorough_combines_two_that_know_different_things(cli, tmp_path):
    sources = [knowing(tmp_path / "a", [0, 2, 4]), knowing(tmp_path / "b", [1, 3, 5, 6])]
    fitted = TextClassifier("thorough", model=sources, epochs=1).fit(TEXTS, LABELS)
    assert set(fitted.encoder_.split(" + ")) == set(map(str, sources))
    np.testing.assert_allclose(np.linalg.norm(fitted.embed(TEXTS[:5]), axis=1), 1, rtol=1e-5)
    fitted.save(tmp_path / "model")
    assert cli("export", tmp_path / "model", "--out", tmp_path / "onnx").status == 0
    copies = [TextClassifier.load(tmp_path / name) for name in ("model", "onnx")]
    for copy in [*copies, *pickle.loads(pickle.dumps(copies))]:
        np.testing.assert_allclose(
            copy.predict_proba(TEXTS[:9]), fitted.predict_proba(TEXTS[:9]), atol=1e-4
        )


def test_fine_tuning_that_harms_is_undone(tmp_path):
    source = knowing(tmp_path / "good", list(range(7)))
    frozen, wrecked = (
        TextClassifier(model=source, epochs=n, lr=3).fit(TEXTS, LABELS) for n in (0, 2)
    )
    np.testing.assert_allclose(wrecked._model.scores(TEXTS), frozen._model.scores(TEXTS), atol=1e-5)
    # The temperature is from the trial's vectors, which may have been rounded.
    np.testing.assert_allclose(wrecked.predict_proba(TEXTS), frozen.predict_proba(TEXTS), atol=1e-3)
    assert wrecked.trained_on_ == "none"


@pytest.mark.parametrize(("lr", "kept"), [(1e-9, False), (3e-3, True)])
def test_a_large_table_keeps_fine_tuning_only_for_a_gain(lr, kept, encoder, monkeypatch):
    monkeypatch.setattr("textkiln.fitting.split.SAMPLE_ROWS", 100)
    monkeypatch.setattr("textkiln.fitting.split.JUDGED_ROWS", 60)
    fitted = TextClassifier(model=encoder, epochs=8 if kept else 1, lr=lr).fit(TEXTS, LABELS)
    assert (fitted.trained_on_ != "none") == kept


@pytest.mark.parametrize("folder", ["model", "exported", "federated"])
def test_a_pickle_is_the_same_classifier_and_names_no_internals(folder):
    source = TextClassifier.load(tiny.FIXTURES / "ae5d9c6" / folder).set_params(threshold=0.3)
    content, texts = pickle.dumps(source), ["refund [SEP] now please", "my pasword"]
    copy = pickle.loads(content)
    np.testing.assert_array_equal(copy.predict_proba(texts), source.predict_proba(texts))
    assert copy.get_params() == source.get_params()
    words = {word for _, word, _ in pickletools.genops(content) if isinstance(word, str)}
    assert {word for word in words if word.startswith("textkiln")} == {"textkiln", "textkiln.json"}


def test_a_loaded_model_owns_its_weights(model, tmp_path):
    loaded = load_model(shutil.copytree(model, tmp_path / "model"))
    before = loaded.probabilities(TEXTS[:3])
    for path in (tmp_path / "model").glob("*.safetensors"):
        with path.open("r+b") as file:
            file.write(bytes(path.stat().st_size))
    np.testing.assert_array_equal(loaded.probabilities(TEXTS[:3]), before)
