import pickle
from random import Random

import numpy as np
import pytest
import torch
import transformers
from support import tiny

from textkiln.data.cells import Cells
from textkiln.encoders.defaults import spec_for
from textkiln.encoders.export import export_encoder
from textkiln.encoders.loading import load_encoder
from textkiln.encoders.pairs import as_pair, find, ways_to_read
from textkiln.perturb.families import load_families
from textkiln.perturb.resources import Resources

TEXTS = tiny.tickets()[0]
PAIRS = list(zip(TEXTS[:12], TEXTS[30:42], strict=True))
KINDS = {"bert": {}, "deberta-v2": tiny.DEBERTA_V3}


@pytest.fixture(scope="module", params=KINDS)
def source(request, tmp_path_factory):
    options = KINDS[request.param] | {"initializer_range": 0.3}
    return tiny.save_encoder(tmp_path_factory.mktemp("encoder"), request.param, **options)


def loaded(source, reading, **settings):
    return load_encoder(spec_for(str(source), reading=reading, **settings), "cpu")


def states(source, encoder, *pair):
    """As transformers itself works them out."""
    own = encoder.tokenizer.backend_tokenizer.encode(*pair)
    model = transformers.AutoModel.from_pretrained(source).eval()
    found = model(torch.tensor([own.ids]), token_type_ids=torch.tensor([own.type_ids]))
    return own.tokens, found[0][0].detach().numpy()


def unit(vector):
    return vector / np.linalg.norm(vector)


@pytest.mark.parametrize(("reading", "step"), [("pair", 1), ("reversed pair", -1)])
def test_packed_pairs_get_the_librarys_own_vectors(source, reading, step):
    encoder = loaded(source, reading)
    assert encoder.packs
    expected = [unit(states(source, encoder, *pair[::step])[1].mean(axis=0)) for pair in PAIRS]
    np.testing.assert_allclose(encoder.embed(list(map(Cells, PAIRS))), expected, atol=1e-5)


def test_a_packed_row_may_be_wider_than_any_text_can_be(source):
    encoder, texts = loaded(source, "joined"), ["my " * 120, "order " * 70, "my order"]
    batch = encoder.batch(encoder.tokens(texts))
    assert batch.text.shape[1] > encoder.model.config.max_position_embeddings
    alone = [encoder.embed([text])[0] for text in texts]
    np.testing.assert_allclose(encoder(batch).detach(), alone, atol=1e-5)


def test_a_span_counts_as_much_as_the_whole(source):
    encoder = loaded(source, "span")
    tokens, own = states(source, encoder, "my order is late", "order")
    expected = unit(unit(own.mean(axis=0)) + unit(own[tokens.index("order")]))
    np.testing.assert_allclose(encoder.embed(["my order is late\nORDER"])[0], expected, atol=1e-5)


def test_frozen_layers_give_the_same_vectors(source):
    encoder, texts = loaded(source, "pair"), list(map(Cells, PAIRS))
    expected = encoder.embed(texts)
    encoder.freeze_lower_layers(0.5, texts[:6])
    assert encoder.frozen
    np.testing.assert_allclose(encoder.embed(texts), expected, atol=1e-5)


@pytest.mark.slow
def test_an_export_reads_spans_too(source):
    encoder, texts = loaded(source, "span"), [f"{t}\n{t.split()[1]}" for t in TEXTS[:20]]
    expected = encoder.embed(texts)
    np.testing.assert_allclose(export_encoder(encoder, False).embed(texts), expected, atol=1e-4)


@pytest.mark.parametrize("reading", ["pair", "reversed pair", "span"])
def test_every_window_fits_and_has_both_texts(encoder, reading):
    rng, words, own = Random(0), " ".join(TEXTS).split(), loaded(encoder, reading, max_length=24)
    for _ in range(100):
        pair = [" ".join(rng.choices(words, k=rng.choice([1, 3, 20, 300]))) for _ in range(2)]
        [windows] = own.windows_of([Cells(pair)])
        assert 1 <= len(windows) <= 16
        for window in windows:
            assert len(window) <= 24
            assert 1 < window.index(own.tokens.separator) < len(window) - 2


def test_the_words_around_a_span_are_read(encoder):
    own, filler = loaded(encoder, "span", max_length=24), "please help " * 200
    [[window]] = own.windows_of([Cells([f"{filler}my order is late {filler}", "order"])])
    assert "my order is late" in own.tokenizer.decode(window)


@pytest.mark.parametrize(
    ("span", "text", "found"),
    [
        ("Battery", "the battery, sadly", "battery"),
        ("art", "smart ART", "ART"),
        ("battery life", "poor batery life.", "batery life"),
        ("电池", "这个电池很好", "电池"),
        ("price", "the battery, sadly", ""),
    ],
)
def test_a_span_is_found_as_the_text_spells_it(span, text, found):
    assert find(span, text) == found


def test_the_columns_say_which_readings_to_try():
    spans = [(text, text.split()[1]) for text in TEXTS]
    assert ways_to_read(list(map(Cells, spans))) == ["span"]
    assert ways_to_read([Cells(row[::-1]) for row in spans]) == ["span first"]
    assert set(ways_to_read(list(map(Cells, PAIRS)))) == {"pair", "reversed pair"}
    assert not ways_to_read([Cells([a, 50 * b]) for a, b in PAIRS])
    assert not ways_to_read([Cells([a, b, a]) for a, b in PAIRS])
    assert not ways_to_read([f"{a}\n{b}" for a, b in PAIRS])


def test_the_border_outlasts_line_breaks_empty_cells_and_pickling():
    assert as_pair(pickle.loads(pickle.dumps(Cells(["a\nb", "c\nd"])))) == "a b\nc d"
    assert as_pair(Cells(["", "b"])) == "\nb"
    first, second = as_pair(Cells(["a " * 50_000, "b " * 50_000])).split("\n")
    assert (set(first.split()), set(second.split())) == ({"a"}, {"b"})


def test_no_perturbation_moves_the_border():
    names = ["typos", "multi_typos", "spacing", "case_punctuation", "lookalikes"]
    for family in load_families(names, [], Resources())[0].values():
        for seed in range(50):
            text = family("please refund these orders\nwhich never arrived today", Random(seed))
            assert [len(part) > 20 for part in text.split("\n")] == [True, True]
