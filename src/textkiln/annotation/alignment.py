"""Hold an engine's sentences to the text, so that nothing is changed and nothing is lost.

Engines drop some control characters and respell some tokens. Only their spans are trusted here:
every text is cut from the record, and what they skipped comes back as a word tagged X.
"""

import re
from dataclasses import replace
from itertools import groupby

from textkiln.annotation.records import Draft, Entity, MultiwordToken, Sentence, Word

_CHUNK = re.compile(r"\S+")


def align(text: str, start: int, end: int, drafts: list[Draft]) -> list[Sentence]:
    """Make sentences from the drafts of `text[start:end]`, whose offsets count from `start`."""
    drafts = [draft for draft in drafts if draft.words] or [Draft([])]
    sentences, position = [], start
    for draft in drafts:
        words: list[Word] = []
        groups: list[list[Word]] = []
        for (first, last), same_token in groupby(draft.words, lambda w: (w.start, w.end)):
            first, last = first + start, last + start
            if not position <= first < last <= end:
                raise ValueError(f"the engine put a token at {first}:{last}, out of order")
            if first - position > 1 or text[position:first].strip():
                words += _skipped(text, position, first)
            group = list(same_token)
            position = place_words(group, text, first, last)
            words += group
            if len(group) > 1:
                groups.append(group)
        if draft is drafts[-1]:
            words += _skipped(text, position, end)
        if words:
            sentences.append(_sentence(text, start, draft, words, groups))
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


def _skipped(text: str, start: int, end: int) -> list[Word]:
    chunks = _CHUNK.finditer(text, start, end)
    return [Word(0, chunk[0], chunk[0], "X", None, None, *chunk.span()) for chunk in chunks]


def _sentence(
    text: str, shift: int, draft: Draft, words: list[Word], groups: list[list[Word]]
) -> Sentence:
    if len(words) != len(draft.words):
        _renumber(words)
    tokens = [
        MultiwordToken(g[0].id, g[-1].id, text[g[0].start : g[-1].end], g[0].start, g[-1].end)
        for g in groups
    ]
    entities = placed_entities(text, shift, draft.entities)
    spans = {group: placed_entities(text, shift, own) for group, own in draft.spans.items()}
    start, end = words[0].start, words[-1].end
    found = (entities, draft.parse, draft.split, spans, draft.categories)
    return Sentence(text[start:end], start, end, words, tokens, *found)


def placed_entities(text: str, shift: int, entities: list[Entity]) -> list[Entity]:
    places = ((entity, entity.start + shift, entity.end + shift) for entity in entities)
    return [replace(e, text=text[start:end], start=start, end=end) for e, start, end in places]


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
