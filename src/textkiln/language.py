"""Tell what language a set of texts is in."""

from collections import Counter
from collections.abc import Sequence

_SAMPLE_TEXTS = 500
_FOREIGN_SHARE = 0.1


def main_language(texts: Sequence[str]) -> str:
    """The code of the commonest language besides English if there is much of it, else "en"."""
    from py3langid.langid import MODEL_FILE, LanguageIdentifier  # A student does without it.

    identifier = LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)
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
