import json

import numpy as np
import pytest
from sentence_transformers import SentenceTransformer
from support import tiny
from support.processes import finish, start

from textkiln import TextClassifier
from textkiln.encoders import export
from textkiln.encoders.exported import OnnxEncoder
from textkiln.model.folder import load_model

TEST = tiny.TICKETS / "test.csv"
TEXTS = [*tiny.tickets("test")[0], "", "word " * 500]


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["bert", "roberta", "mpnet"])
def test_fp32_agrees_with_its_source(kind, cli, tmp_path):
    encoder = tiny.save_encoder(tmp_path / "encoder", kind, layers=1, initializer_range=0.1)
    source = TextClassifier("fast", model=encoder, max_length=512).fit(*tiny.tickets())
    source.save(tmp_path / "model")
    assert cli("export", tmp_path / "model", "--out", tmp_path / "onnx").status == 0
    exported = TextClassifier.load(tmp_path / "onnx")
    for texts in (TEXTS, TEXTS[:1]):
        np.testing.assert_allclose(
            exported.predict_proba(texts), source.predict_proba(texts), atol=1e-4
        )
    assert b"site-packages" not in (tmp_path / "onnx" / "model.onnx").read_bytes()


@pytest.mark.slow
def test_int8_evaluates_without_torch(cli, model, tmp_path):
    assert "On 54 texts" in cli("export", model, "--out", tmp_path, "--int8", "--check", TEST).out
    code = (
        "import sys; from textkiln.cli.app import run; run(['evaluate', *sys.argv[1:], '--json']);"
        "assert not {'torch', 'transformers'} & set(sys.modules)"
    )
    accuracy = json.loads(finish(start("-c", code, tmp_path, TEST)))["accuracy"]
    assert accuracy == pytest.approx(
        json.loads(cli("evaluate", model, TEST, "--json").out)["accuracy"], abs=0.06
    )
    assert "exported already" in cli("export", tmp_path, "--out", tmp_path / "again").err


def one_by_one(encoder):
    return np.vstack([encoder.embed([text]) for text in TEXTS])


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["bert", "albert"])  # ALBERT's layers share their weights.
def test_an_int8_vector_does_not_depend_on_its_neighbours(kind, tmp_path):
    folder = tiny.save_encoder(tmp_path, kind, initializer_range=0.2)
    source = tiny.load(folder, 64)
    for name, parameter in source.named_parameters():
        if name.endswith("bias"):  # They start at 0, which would hide any that went astray.
            parameter.detach().normal_(0, 0.2)
    exported = export.export_encoder(source, int8=True)
    vectors = exported.embed(TEXTS)
    np.testing.assert_allclose(vectors, one_by_one(exported), atol=1e-6)
    assert 0.995 < (vectors * source.embed(TEXTS)).sum(axis=1).min() < 0.999999


def test_an_int8_export_with_one_range_a_batch_answers_as_for_each_text_alone(tmp_path):
    from onnxruntime.quantization import quantize_dynamic

    stored, file = tiny.FIXTURES / "ae5d9c6" / "exported", tmp_path / "model.onnx"
    quantize_dynamic(stored / file.name, file, ["MatMul"], per_channel=True, reduce_range=True)
    whole = load_model(stored).encoder
    encoder = OnnxEncoder(file.read_bytes(), whole.tokens, whole.spec)
    np.testing.assert_allclose(encoder.embed(TEXTS), one_by_one(encoder), atol=1e-6)


def test_an_export_that_disagrees_is_not_written(cli, model, tmp_path, monkeypatch):
    def with_other_words(self, input_ids, attention_mask, real=export._Pooled.forward):
        return real(self, input_ids // 2, attention_mask)

    monkeypatch.setattr(export._Pooled, "forward", with_other_words)
    assert "disagrees with its source" in cli("export", model, "--out", tmp_path / "onnx").err
    assert not list(tmp_path.iterdir())


def test_sentence_transformers_loads_the_folder(model):
    short = [text for text in TEXTS if len(text) < 200]  # It reads only the first window.
    expected = TextClassifier.load(model).set_params(repair=False).embed(short)
    np.testing.assert_allclose(SentenceTransformer(str(model)).encode(short), expected, atol=1e-5)
