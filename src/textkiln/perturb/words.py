"""Find a text's ordinary words: not names, numbers, codes, addresses or unspaced scripts."""

import re
from collections.abc import Iterator

_CHUNK = re.compile(r"\S+")
# Letters alone between opening and closing punctuation, so "a.b", "x_y" and "4th" are no words.
_WORD = re.compile(r"""[("'“‘«¿¡\[]*([^\W\d_]+)[)"'”’»\].,;:!?…]*""")
_SENTENCE_ENDS = (".", "!", "?", "…")


def ordinary_words(text: str) -> Iterator[tuple[int, int]]:
    """Yield the spans of lower-case words, and of capitalised ones that open a sentence."""
    opens_sentence = True
    for chunk in _CHUNK.finditer(text):
        if found := _WORD.fullmatch(text, chunk.start(), chunk.end()):
            word = found[1]
            # Scripts without case, which include all the unspaced ones, fail both tests.
            cased = word.islower() or (opens_sentence and word.istitle())
            if cased and (word.isascii() or all(c.islower() or c.isupper() for c in word)):
                yield found.span(1)
        opens_sentence = chunk[0].endswith(_SENTENCE_ENDS)


def replace_spans(text: str, replacements: list[tuple[int, int, str]]) -> str:
    """Apply (start, end, new text) edits that are in order and do not overlap."""
    pieces, position = [], 0
    for start, end, replacement in replacements:
        pieces += [text[position:start], replacement]
        position = end
    return "".join([*pieces, text[position:]])


def match_case(word: str, original: str) -> str:
    return word[:1].upper() + word[1:] if original[:1].isupper() else word
