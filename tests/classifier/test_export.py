import json

import numpy as np
import pytest
from sentence_transformers import SentenceTransformer
from support import tiny
from support.processes import finish, start

from textkiln import TextClassifier
from textkiln.encoders import export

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


def test_an_export_that_disagrees_is_not_written(cli, model, tmp_path, monkeypatch):
    def without_the_mask(self, input_ids, attention_mask, real=export._Pooled.forward):
        return real(self, input_ids, attention_mask.clamp(min=1))

    monkeypatch.setattr(export._Pooled, "forward", without_the_mask)
    assert "disagrees with its source" in cli("export", model, "--out", tmp_path / "onnx").err
    assert not list(tmp_path.iterdir())


def test_sentence_transformers_loads_the_folder(model):
    short = [text for text in TEXTS if len(text) < 200]  # It reads only the first window.
    expected = TextClassifier.load(model).set_params(repair=False).embed(short)
    np.testing.assert_allclose(SentenceTransformer(str(model)).encode(short), expected, atol=1e-5)
