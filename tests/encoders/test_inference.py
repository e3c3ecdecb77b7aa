"""The quick way to predict gives what transformers gives."""

import json

import numpy as np
import pytest
import torch
import transformers
from support import tiny
from support.processes import finish, start

from textkiln import TextClassifier
from textkiln.encoders import distances, inference
from textkiln.encoders.stored_transformer import StoredTransformer
from textkiln.model.folder import load_model, save_model

TEXTS, LABELS = tiny.tickets()
KINDS = {
    "bert": {},
    "roberta": {"pad_token_id": 1},
    "xlm-roberta": {"pad_token_id": 1},
    "mpnet": {"pad_token_id": 1},
    "deberta-v2": tiny.DEBERTA_V3 | {"type_vocab_size": 0},
}


@pytest.mark.parametrize("onednn", sorted({False, torch.backends.mkldnn.is_available()}))
@pytest.mark.parametrize("kind", KINDS)
def test_the_states_are_those_of_transformers(kind, onednn, monkeypatch):
    monkeypatch.setattr("textkiln.encoders.linear._ONEDNN", onednn)
    model = tiny.model(kind, "AutoModel", initializer_range=0.2, **KINDS[kind]).eval()
    settings = model.config.to_dict()
    network = inference.Network.of(settings, model.state_dict(), 128)
    rng = np.random.default_rng(0)
    windows = [rng.integers(4, 400, size).tolist() for size in (1, 7, 7, 40, 128, 7)]
    with torch.inference_mode():
        found = list(network(windows, None, 2))
        assert [len(ids) for ids, _ in found] == [1, 2, 1, 1, 1]
        for ids, states in found:
            wanted = model(ids, output_hidden_states=True).hidden_states[:0:-1]
            torch.testing.assert_close(states, list(wanted), atol=1e-4, rtol=0)


def test_far_distances_share_vectors_as_in_transformers():
    from transformers.models.deberta_v2.modeling_deberta_v2 import make_log_bucket_position

    far, numbers = torch.arange(-512, 513), torch.arange(512.0)[:, None]
    config = {"model_type": "deberta-v2", "position_buckets": 256, "max_position_embeddings": 512}
    found = distances.table(config, {"encoder.rel_embeddings.weight": numbers}, 512)
    assert found[:, 0].equal((make_log_bucket_position(far, 256, 512) + 256).clamp(0, 511))
    weights = {"encoder.relative_attention_bias.weight": numbers}
    buckets = transformers.models.mpnet.modeling_mpnet.MPNetEncoder.relative_position_bucket(far)
    assert distances.table({"model_type": "mpnet"}, weights, 512)[:, 0].long().equal(buckets)


@pytest.mark.parametrize("change", [{"hidden_act": "relu"}, {"is_decoder": True}])
def test_a_variant_is_left_to_transformers(change, tmp_path):
    source = tiny.save_encoder(tmp_path / "encoder", **change)
    (fitted := TextClassifier("fast", model=source).fit(TEXTS, LABELS)).save(tmp_path / "model")
    loaded = load_model(tmp_path / "model")
    assert not isinstance(loaded.encoder, StoredTransformer)
    np.testing.assert_allclose(loaded.probabilities(TEXTS), fitted.predict_proba(TEXTS), atol=1e-5)


def test_a_model_predicts_without_transformers(model):
    script = "import sys, textkiln; textkiln.TextClassifier.load(sys.argv[1]).predict(['a tpyo'])"
    script += "; print(*sys.modules)"
    assert "transformers" not in finish(start("-c", script, model, fresh=True)).split()


def test_it_is_saved_again_as_it_was(model, tmp_path):
    save_model(loaded := load_model(model), tmp_path / "copy")
    assert isinstance(loaded.encoder, StoredTransformer)
    before, after = (
        json.loads((folder / "textkiln.json").read_text())["sha256"]
        for folder in (model, tmp_path / "copy")
    )
    assert before == after
    whole = loaded.encoder.whole()
    np.testing.assert_array_equal(whole.embed(TEXTS), loaded.encoder.embed(TEXTS))


def test_onednn_meets_few_shapes(model, monkeypatch):
    rows, real = set(), inference.linear
    monkeypatch.setattr(
        inference, "linear", lambda x, *rest, **more: rows.add(len(x)) or real(x, *rest, **more)
    )
    encoder = load_model(model).encoder
    for count in range(1, 100):
        encoder.embed(TEXTS[count : 2 * count])
    assert 10 < len(rows) <= 32
