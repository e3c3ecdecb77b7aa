from contextlib import nullcontext

import numpy as np
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from support import tiny

from textkiln import FGM
from textkiln.data.language import main_language
from textkiln.encoders.defaults import (
    ENGLISH_ENCODER,
    MULTILINGUAL_ENCODER,
    default_encoder,
)
from textkiln.encoders.frozen_layers import SPLITTABLE
from textkiln.encoders.packing import packed

PACKING = ["bert", "roberta", "distilbert", "xlm-roberta", "camembert", "electra", "albert"]
TEXTS = [*tiny.tickets()[0][:30], "", "word " * 400]


def one_at_a_time(folder, encoder):
    """Mean-pooled stock transformers, with neither packing nor padding."""
    model = transformers.AutoModel.from_pretrained(folder).eval()
    model = model.encoder if model.config.model_type == "t5" else model
    with torch.no_grad():
        means = [model(torch.tensor([ids]))[0][0].mean(0) for ids in encoder.tokens(TEXTS)]
    return torch.nn.functional.normalize(torch.stack(means)).numpy()


@pytest.mark.parametrize("kind", [*PACKING, "mpnet", "gpt2", "t5", "modernbert"])
def test_packed_and_padded_outputs_agree_with_the_stock_model(kind, tmp_path):
    folder = tiny.save_encoder(tmp_path / "source", kind, initializer_range=0.2)
    encoder = tiny.load(folder, 512 if kind != "distilbert" else 128)
    assert encoder.packs == (kind in [*PACKING, "mpnet"])
    expected = one_at_a_time(folder, encoder)
    np.testing.assert_allclose(encoder.embed(TEXTS), expected, atol=1e-5)
    if kind in PACKING:
        encoder.packs = False
        np.testing.assert_allclose(encoder.embed(TEXTS), expected, atol=1e-5)
    encoder.save(tmp_path / "saved")
    reloaded = tiny.load(tmp_path / "saved", encoder.tokens.max_length)
    np.testing.assert_allclose(reloaded.embed(TEXTS), expected, atol=1e-5)


@pytest.mark.parametrize(("kind", "pads"), [("convbert", False), ("modernbert", True)])
def test_an_encoder_that_reads_its_padding_gets_none(kind, pads, tmp_path):
    folder = tiny.save_encoder(tmp_path, kind, initializer_range=0.2, embedding_size=32)
    encoder = tiny.load(folder, 128)
    np.testing.assert_allclose(encoder.embed(TEXTS), one_at_a_time(folder, encoder), atol=1e-5)
    assert encoder.pads == pads


def test_a_device_that_trains_in_bf16_embeds_in_full_precision(encoder, monkeypatch):
    model = tiny.load(encoder, 64)
    expected = model.embed(TEXTS)
    monkeypatch.setattr(
        "textkiln.encoders.transformer.mixed_precision", lambda *_: torch.autocast("cpu")
    )
    monkeypatch.setattr("textkiln.encoders.transformer.has_bf16", lambda _: True)
    np.testing.assert_array_equal(model.embed(TEXTS), expected)
    model.approximate = True
    assert (model.embed(TEXTS) != expected).any()


def test_packing_leaves_adversarial_gradients_as_they_are(encoder):
    def gradients(packs):
        model = tiny.load(encoder, 64)
        model.packs = packs
        batch = model.batch(model.tokens(TEXTS))
        FGM(model, 0.05).backward(lambda: model(batch)[:, 0].sum())
        return [p.grad for p in model.parameters()]

    torch.testing.assert_close(gradients(True), gradients(False), atol=1e-3, rtol=1e-3)


@given(st.lists(st.integers(1, 200), min_size=1, max_size=80))
def test_packing_places_every_token_once_and_in_order(lengths):
    layout = packed(lengths)
    for text, length in enumerate(lengths):
        assert layout.position[layout.text == text].tolist() == list(range(length))
        assert (layout.text == text).any(axis=1).sum() == 1


def test_packing_wastes_almost_nothing():
    rng = np.random.default_rng(0)
    layouts = [packed((5 + rng.geometric(0.1, 32)).tolist()) for _ in range(50)]
    assert np.mean([(layout.text < 0).mean() for layout in layouts]) < 0.02


def test_threads_change_neither_the_embeddings_nor_torchs_setting(encoder):
    model, texts = tiny.load(encoder, 64), tiny.tickets()[0]
    expected = model.embed(texts)
    torch.set_num_threads(2)
    try:
        np.testing.assert_allclose(model.embed(texts), expected, atol=1e-6)
        assert torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(1)


def test_special_tokens_in_a_text_stay_text(encoder):
    assert tiny.load(encoder, 64).tokens(["a [SEP] b"])[0].count(3) == 1


def test_the_default_encoder_suits_the_language():
    english = tiny.tickets()[0]
    german = ["Meine Karte wurde gesperrt", "Wo ist meine Bestellung?", "Die Rechnung ist falsch"]
    assert default_encoder(main_language(english)) == ENGLISH_ENCODER
    assert (
        default_encoder(main_language(["reset password", "late delivery", "app crash"]))
        == ENGLISH_ENCODER
    )
    for texts in (german, english[:40] + german * 4, ["我的包裹还没有到", "忘记密码了"]):
        assert default_encoder(main_language(texts)) == MULTILINGUAL_ENCODER


@pytest.mark.parametrize("device", [pytest.param("cuda", marks=pytest.mark.cuda), "mps"])
def test_an_accelerator_trains_and_agrees_with_the_cpu(device, encoder, tmp_path):
    if not getattr(torch, device).is_available():
        pytest.skip(f"no {device} device")
    from textkiln import TextClassifier

    there = TextClassifier(model=encoder, epochs=1, device=device).fit(*tiny.tickets())
    there.save(tmp_path / "model")
    here = TextClassifier.load(tmp_path / "model", device="cpu")
    np.testing.assert_allclose(there.embed(TEXTS), here.embed(TEXTS), atol=0.02)


@pytest.mark.parametrize("kind", sorted(SPLITTABLE))
def test_frozen_layers_change_neither_vectors_nor_the_upper_gradients(kind, tmp_path):
    own = tiny.DEBERTA_V3 if kind == "deberta-v2" else {}
    folder = tiny.save_encoder(tmp_path, kind, layers=3, initializer_range=0.2, **own)

    def run(share):
        encoder = tiny.load(folder, 64)
        encoder.freeze_lower_layers(share, TEXTS[::2])  # The other texts are worked out anew.
        with encoder.unfused_attention() if share else nullcontext():
            encoder(encoder.batch(encoder.tokens(TEXTS)))[:, 0].sum().backward()
        found = {name: p.grad for name, p in encoder.named_parameters() if p.grad is not None}
        return encoder.embed(TEXTS), found

    (whole, everything), (split, upper) = run(0), run(0.34)
    np.testing.assert_allclose(split, whole, atol=1e-5)
    assert {name.split(".")[3] for name in upper} == {"1", "2"}
    torch.testing.assert_close(upper, {name: everything[name] for name in upper}, atol=1e-4, rtol=0)


def test_kept_rows_skip_the_frozen_layers(encoder):
    model = tiny.load(encoder, 64)
    model.freeze_lower_layers(0.5, TEXTS)
    windows = model.tokens([TEXTS[0], "a new text"])
    before = model.batch(windows).states
    model.model.encoder.layer[0].output.dense.bias[0] += 1
    after = model.batch(windows).states
    assert [torch.equal(*pair) for pair in zip(before, after, strict=True)] == [True, False]
