"""An encoder gives the vectors that sentence-transformers gives."""

import json

import numpy as np
import pytest
import torch
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules
from support import tiny

from textkiln import TextClassifier, TextkilnError
from textkiln.encoders.pooling import MODES

TEXTS, LABELS = tiny.tickets()
ASKED, CPU = TEXTS[:12], torch.device("cpu")
PROMPT = {"prompts": {"task": "my order: "}, "default_prompt_name": "task"}


def published(encoder, folder, *tail, **options):
    model = SentenceTransformer(
        modules=[modules.Transformer(encoder), *tail], device="cpu", **options
    )
    model.save(str(folder), create_model_card=False)
    return model.encode(ASKED, normalize_embeddings=True)


@pytest.mark.parametrize("packs", [True, False])
@pytest.mark.parametrize("mode", [*MODES, ("mean", "cls")])
def test_each_pooling(mode, packs, encoder, tmp_path):
    expected = published(encoder, tmp_path / "source", modules.Pooling(32, mode))
    tiny.load(tmp_path / "source", 128).save(tmp_path / "saved")
    loaded = tiny.load(tmp_path / "saved", 128)
    loaded.packs = packs
    np.testing.assert_allclose(loaded.embed(ASKED), expected, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("include_prompt", [True, False])
def test_a_prompt_and_dense_layers_survive_saving_and_export(
    include_prompt, cli, encoder, tmp_path
):
    tail = (modules.Pooling(32, include_prompt=include_prompt), modules.Dense(32, 9))
    expected = published(encoder, tmp_path / "source", *tail, **PROMPT)
    fitted = TextClassifier("fast", model=tmp_path / "source", repair=False).fit(TEXTS, LABELS)
    fitted.save(tmp_path / "model")
    assert cli("export", tmp_path / "model", "--out", tmp_path / "onnx").status == 0
    for folder in ("model", "onnx"):
        found = TextClassifier.load(tmp_path / folder).embed(ASKED)
        np.testing.assert_allclose(found, expected, atol=1e-4)
    theirs = SentenceTransformer(str(tmp_path / "model")).encode(ASKED)
    np.testing.assert_allclose(theirs, expected, atol=1e-5)


def test_a_federation_uses_an_encoder_as_its_makers_meant(cli, encoder, tmp_path):
    published(encoder, source := tmp_path / "source", modules.Pooling(32, "cls"))
    flags = ("--model", source, "--out", tmp_path / "summary")
    assert cli("federate", "summarize", tiny.TICKETS / "train.csv", *flags).status == 0
    assert cli("federate", "merge", tmp_path / "summary", "--out", tmp_path / "model").status == 0
    found = TextClassifier.load(tmp_path / "model").set_params(repair=False).embed(ASKED)
    theirs = SentenceTransformer(str(source)).encode(ASKED, normalize_embeddings=True)
    np.testing.assert_allclose(found, theirs, atol=1e-5)


def test_an_activation_from_elsewhere_is_not_imported(encoder, tmp_path):
    published(encoder, tmp_path, modules.Pooling(32), modules.Dense(32, 9))
    file = tmp_path / "2_Dense" / "config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"activation_function": "my.Tanh"}))
    with pytest.raises(TextkilnError, match="unknown kind"):
        tiny.load(tmp_path, 128)


def test_dropping_layers_gives_the_earlier_layers_vectors(encoder, tmp_path):
    model = tiny.load(encoder, 128)
    layers = model.embed_layers(ASKED, 2, None)
    np.testing.assert_allclose(layers[:, 0], model.embed(ASKED), atol=1e-6)
    model.drop_layers(1)
    model.save(tmp_path)
    shorter = tiny.load(tmp_path, 128).embed(ASKED)
    np.testing.assert_allclose(shorter, layers[:, 1], atol=1e-6)
    assert np.abs(layers[:, 0] - layers[:, 1]).max() > 1e-4
