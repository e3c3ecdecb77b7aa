"""Hold an engine's sentences to the text, so that nothing is changed and nothing is lost.

Engines drop some control characters and respell some tokens. Only their spans are trusted here:
every text is cut from the record, and what they skipped comes back as a word tagged X.
"""

import re
from dataclasses import replace
from itertools import chain, groupby

from textkiln.annotation.records import Draft, Entity, MultiwordToken, Sentence, Word

_CHUNK = re.compile(r"\S+")


def align(text: str, start: int, end: int, drafts: list[Draft]) -> list[Sentence]:
    """Make sentences from the drafts of `text[start:end]`, whose offsets count from `start`."""
    drafts = [draft for draft in drafts if draft.words] or [Draft([])]
    sentences, position = [], start
    for draft in drafts:
        tokens: list[list[Word]] = []
        for (first, last), words in groupby(draft.words, lambda w: (w.start, w.end)):
            first, last = first + start, last + start
            if not position <= first < last <= end:
                raise ValueError(f"the engine put a token at {first}:{last}, out of order")
            if first - position > 1 or text[position:first].strip():
                tokens += split_at_spaces(text, position, first, "X")
            tokens.append(list(words))
            position = place_words(tokens[-1], text, first, last)
        if draft is drafts[-1]:
            tokens += split_at_spaces(text, position, end, "X")
        if tokens:
            sentences.append(sentence_of(text, tokens, draft, start))
    return sentences


def place_words(group: list[Word], text: str, start: int, end: int) -> int:
    """Give a token's words their spans, and return where the token ends."""
    written = text[start:end]
    start, written = end - len(written.lstrip()), written.strip()
    end = start + len(written)
    if len(group) == 1:
        group[0].text = written
    spelt_out = len(group) == 1 or "".join(word.text for word in group) == written
    for word in group:
        word.start, word.end = start, start + len(word.text) if spelt_out else end
        start = word.end if spelt_out else start
    return end


def split_at_spaces(text: str, start: int, end: int, tag: str | None = None) -> list[list[Word]]:
    """Tokens for what no engine annotated. With a `tag`, each is also its own lemma."""
    chunks = _CHUNK.finditer(text, start, end)
    return [[Word(0, c[0], tag and c[0], tag, None, None, *c.span())] for c in chunks]


def sentence_of(text: str, tokens: list[list[Word]], draft: Draft, shift: int = 0) -> Sentence:
    """Of the placed words of each token, and what else the draft found, `shift` further on."""

    def placed(entities: list[Entity]) -> list[Entity]:
        places = ((entity, entity.start + shift, entity.end + shift) for entity in entities)
        return [replace(e, text=text[start:end], start=start, end=end) for e, start, end in places]

    words = list(chain(*tokens))
    if not all(word.id for word in words):
        _renumber(words)
    several = [
        MultiwordToken(t[0].id, t[-1].id, text[t[0].start : t[-1].end], t[0].start, t[-1].end)
        for t in tokens
        if len(t) > 1
    ]
    spans = {group: placed(own) for group, own in draft.spans.items()}
    found = (words, placed(draft.entities), draft.parse, draft.split, spans, draft.categories)
    start, end = words[0].start, words[-1].end
    return Sentence(*found, text=text[start:end], start=start, end=end, multiword_tokens=several)


def _renumber(words: list[Word]) -> None:
    """Make room for the skipped words, which have id 0, and hang them on the root."""
    numbers = {word.id: number for number, word in enumerate(words, start=1)} | {0: 0}
    root = next((numbers[word.id] for word in words if word.head == 0), None)
    for number, word in enumerate(words, start=1):
        if word.head is not None:
            word.head = numbers[word.head]
        elif root is not None:
            word.head, word.deprel = root, "dep"
        word.id = number
