"""Tell what language a set of texts is in."""

from collections import Counter
from collections.abc import Sequence
from functools import cache
from typing import Any

_SAMPLE_TEXTS = 500
_FOREIGN_SHARE = 0.1
_ENGLISH_ZIPF = 2.5  # about three uses in ten million words


def main_language(texts: Sequence[str]) -> str:
    """The code of the commonest language besides English if there is much of it, else "en"."""
    identifier = _identifier()
    sample = [text[:500].lower() for text in texts[:: max(1, len(texts) // _SAMPLE_TEXTS)]]
    foreign: Counter[str] = Counter()
    for text in sample:
        ranking = identifier.rank(text)
        # Short texts are easily mistaken, so a text counts only if English is all but ruled out.
        if dict(ranking)["en"] < 0.001 and ranking[0][0] != "zxx":
            foreign[ranking[0][0]] += 1
    if foreign.total() > _FOREIGN_SHARE * len(sample):
        return foreign.most_common(1)[0][0]
    together = identifier.classify(" ".join(sample))[0]
    return "en" if together == "zxx" else together


@cache
def _identifier() -> Any:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier  # A student does without it.

    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)


def language_of_names(names: Sequence[str]) -> str:
    """A few words are too little for the identifier, so English ones are looked up."""
    from wordfreq import tokenize, zipf_frequency

    words = tokenize(" ".join(names), "en")
    known = sum(zipf_frequency(word, "en") >= _ENGLISH_ZIPF for word in words)
    return "en" if known >= 2 / 3 * len(words) else main_language(names)
