"""Fill in the annotation of a sentence whose words are given."""

from textkiln.annotation.alignment import sentence_of
from textkiln.annotation.records import Draft, Sentence, Token


def filled(text: str, tokens: list[Token], drafts: list[Draft]) -> Sentence:
    """From the drafts of its parts. What a word has already stays."""
    whole = _joined(drafts)
    given = (word for token in tokens for word in token.words)
    for own, new in zip(given, whole.words, strict=True):
        for name in ("lemma", "upos", "xpos", "feats"):
            setattr(own, name, getattr(own, name) or getattr(new, name))
        if own.head is None:
            own.head, own.deprel = new.head, new.deprel
    return sentence_of(text, [token.words for token in tokens], whole)


def _joined(drafts: list[Draft]) -> Draft:
    whole, root = Draft([], split=len(drafts) > 1, categories=drafts[0].categories), None
    for draft in drafts:
        shift = len(whole.words)
        for word in draft.words:
            if word.head:
                word.head += shift
            elif word.head == 0 and root:  # A sentence has one root, however it was parsed.
                word.head, word.deprel = root, "dep"
            elif word.head == 0:
                root = word.id + shift
        whole.words += draft.words
        whole.entities += draft.entities
        for group, spans in draft.spans.items():
            whole.spans.setdefault(group, []).extend(spans)
    if trees := [draft.parse.partition(" ") for draft in drafts if draft.parse]:
        whole.parse = f"{trees[0][0]} {' '.join(inner[:-1] for _, _, inner in trees)})"
    return whole
