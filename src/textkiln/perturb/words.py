"""Find a text's ordinary words: not names, numbers, codes, addresses or unspaced scripts."""

import re
from collections.abc import Iterable, Iterator

import regex

from textkiln.data import segments

_CHUNK = re.compile(r"\S+")
_OPENING, _CLOSING = "(\"'“‘«¿¡[", ")\"'”’»].,;:!?…"
PUNCTUATION = _OPENING + _CLOSING
# Letters alone between opening and closing punctuation, so "a.b", "x_y" and "4th" are no words.
_WORD = re.compile(rf"[{re.escape(_OPENING)}]*([^\W\d_]+)[{re.escape(_CLOSING)}]*")
# One slip in these scripts makes another word, and not a misspelling.
_UNCASED = regex.compile(r"(?V1)[[\p{Lo}\p{M}]--[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}]]{2,}")
PROTECTED = frozenset(
    "no not never none nor neither nobody nothing nowhere without cannot cant dont doesnt didnt "
    "wouldnt couldnt shouldnt hadnt werent mustnt neednt shant aint "
    "isnt wasnt arent wont hasnt havent nicht kein keine nie ohne ne pas jamais sans nunca sin "
    "não sem non mai senza niet geen не нет без "
    "नहीं बिना ليست بدون نیست ليس אין ללא ไม่ இல்லை "
    "zero one two three four five six seven eight nine ten eleven twelve twenty thirty forty "
    "fifty sixty seventy eighty ninety hundred thousand million once twice half".split()
)
# Any other capitalised word might be a name.
_OPENERS = frozenset(
    "the this that these there what when where which who why how can could would should does did "
    "have has are was were please help hello thanks tell need just some something someone my our "
    "your they after since is do it we you".split()
)

Edit = tuple[int, int, str]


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
        opens_sentence = not chunk[0][-1].isalnum() and segments.ends_sentences(chunk[0][-1])


def changeable_words(text: str) -> Iterator[tuple[int, int]]:
    """The words that can change without harm: no negation, number or capitalised name."""
    spans = ordinary_words(text)
    found = [(a, b) for a, b in spans if text[a].islower() or text[a:b].lower() in _OPENERS]
    if not text.isascii() and _UNCASED.search(text):
        found += [span for span in segments.words(text) if _UNCASED.fullmatch(text, *span)]
    return ((a, b) for a, b in sorted(found) if text[a:b].lower() not in PROTECTED)


def replace_spans(text: str, replacements: Iterable[Edit]) -> str:
    """Apply (start, end, new text) edits that are in order and do not overlap."""
    pieces, position = [], 0
    for start, end, replacement in replacements:
        pieces += [text[position:start], replacement]
        position = end
    return "".join([*pieces, text[position:]])


def match_case(word: str, original: str) -> str:
    return word[:1].upper() + word[1:] if original[:1].isupper() else word
