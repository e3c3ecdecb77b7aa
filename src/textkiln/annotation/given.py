"""Fill in the annotation of a sentence whose words are given."""

from dataclasses import replace
from typing import Any

from textkiln.annotation.alignment import placed_entities
from textkiln.annotation.records import Draft, Sentence, Word

_FILLED = ("lemma", "upos", "xpos", "feats")


def filled(text: str, given: Sentence, drafts: list[Draft]) -> Sentence:
    """From the drafts of its parts. What a word has already stays."""
    found: list[Word] = []
    root = None
    for draft in drafts:
        shift = len(found)
        for word in draft.words:
            if word.head:
                word.head += shift
            elif word.head == 0 and root:  # A sentence has one root, however it was parsed.
                word.head, word.deprel = root, "dep"
            elif word.head == 0:
                root = word.id + shift
        found += draft.words
    words = []
    for own, new in zip(given.words, found, strict=True):
        link: dict[str, Any] = {"head": new.head, "deprel": new.deprel} if own.head is None else {}
        tags: dict[str, Any] = {name: getattr(own, name) or getattr(new, name) for name in _FILLED}
        words.append(replace(own, **tags | link))
    trees = [draft.parse for draft in drafts if draft.parse]
    inner = " ".join(tree.partition(" ")[2][:-1] for tree in trees)
    return replace(
        given,
        words=words,
        entities=[e for draft in drafts for e in placed_entities(text, 0, draft.entities)],
        parse=f"{trees[0].partition(' ')[0]} {inner})" if trees else None,
        split=len(drafts) > 1,
        spans={
            group: [s for d in drafts for s in placed_entities(text, 0, d.spans.get(group, []))]
            for group in dict.fromkeys(group for draft in drafts for group in draft.spans)
        },
        categories=drafts[0].categories,
    )
