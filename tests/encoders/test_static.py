import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from support import tiny

from textkiln.encoders.spec import EncoderSpec
from textkiln.encoders.static import Bags, StaticEncoder
from textkiln.encoders.tokens import Tokens

TOKENS = Tokens(tiny.tokenizer().backend_tokenizer, 16)
TABLE = np.random.default_rng(0).normal(size=(1 + tiny.VOCABULARY + 64, 8)).astype(np.float16)
TEXTS = st.lists(st.text(max_size=60) | st.sampled_from(tiny.tickets()[0]), max_size=6)


def encoder():
    return StaticEncoder(
        Bags(TOKENS, np.arange(1, 1 + tiny.VOCABULARY), 64, EncoderSpec("")), TABLE
    )


@given(TEXTS)
def test_a_texts_vector_depends_on_neither_its_neighbours_nor_earlier_texts(texts):
    used = encoder()
    alone = [encoder().embed([text])[0] for text in texts]
    for _ in range(2):
        np.testing.assert_allclose(used.embed(texts), np.reshape(alone, (-1, 8)), atol=1e-6)


def test_words_are_cut_as_the_tokenizer_cuts_whole_texts():
    texts = [*tiny.tickets()[0], "", "x" * 50 + " 长文本" * 99]
    whole = [TOKENS.tokenizer.encode(text, add_special_tokens=False).ids for text in texts]
    pieces, lengths = encoder().bags.pieces(texts)
    assert lengths.tolist() == list(map(len, whole))
    assert pieces.tolist() == [piece for ids in whole for piece in ids]


def test_pairs_show_the_order_of_words():
    one, other = encoder().embed(["my card was charged", "card my charged was"])
    assert one @ other < 0.95
