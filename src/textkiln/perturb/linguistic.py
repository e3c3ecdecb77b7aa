"""Changes of wording, guided by an annotator's lemmas and parts of speech."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from random import Random

from textkiln.annotation.annotator import annotate
from textkiln.annotation.records import Word
from textkiln.data.language import main_language
from textkiln.errors import MissingExtraError, TextkilnError, import_extra, require
from textkiln.perturb import thesaurus
from textkiln.perturb.resources import Resources
from textkiln.perturb.words import Edit, changeable_words, match_case

Offer = Callable[[str, Random], Iterator[Edit]]

_FUNCTION_TAGS = ("DET", "AUX", "ADP", "PART")
_TAGGED_CHARACTERS = 5000


class Linguist:
    """Each method returns a source of edits for these texts, or raises the reason it cannot."""

    def __init__(self, texts: Sequence[str], resources: Resources) -> None:
        self._texts, self._resources = texts, resources

    def inflections(self) -> Offer:
        self._require_english("Inflection")
        forms_of = import_extra("lemminflect", "inflect").getAllInflections
        words = self._tagged()

        def offer(text: str, rng: Random) -> Iterator[Edit]:
            for word in words[text]:
                if word.upos in ("NOUN", "VERB", "ADJ") and word.lemma:
                    table = forms_of(word.lemma.lower(), word.upos)
                    if forms := sorted(
                        {forms[0] for forms in table.values()} - {word.text.lower()}
                    ):
                        yield word.start, word.end, match_case(rng.choice(forms), word.text)

        return offer

    def function_words(self) -> Offer:
        words = self._tagged()

        def offer(text: str, rng: Random) -> Iterator[Edit]:
            for word in words[text]:
                if word.upos in _FUNCTION_TAGS and text[word.end : word.end + 1] == " ":
                    if not text[word.start - 1 : word.start].strip():
                        yield word.start, word.end + 1, ""

        return offer

    def synonyms(self) -> Offer:
        source = self._resources.synonyms
        if source and not Path(source).is_dir():
            others = thesaurus.read_list(Path(source))
            # A list names exact words, so it is of use without tags too.
            words = self._annotated if isinstance(self._annotated, dict) else self._untagged()
        else:
            self._require_english("WordNet")
            others, words = thesaurus.read_wordnet(thesaurus.find_wordnet(source)), self._tagged()
        inflect = self._inflector()

        def offer(text: str, rng: Random) -> Iterator[Edit]:
            for word in words[text]:
                form, upos = word.text.lower(), word.upos or ""
                lemma = (word.lemma or form).lower()
                choices = (
                    others(form, upos)
                    if form == lemma
                    else [
                        new
                        for other in others(lemma, upos)
                        for new in inflect(other, word.xpos)[:1]
                    ]
                )
                if choices:
                    yield word.start, word.end, match_case(rng.choice(choices), word.text)

        return offer

    @cached_property
    def _language(self) -> str:
        return main_language(self._texts)

    def _require_english(self, what: str) -> None:
        require(self._language == "en", f"{what} is for English, and found {self._language!r}.")

    def _inflector(self) -> Callable[[str, str | None], Sequence[str]]:
        """Without lemminflect, only words in their base form are replaced."""
        try:
            inflect = import_extra("lemminflect", "inflect").getInflection
        except MissingExtraError:
            return lambda *_: ()
        tags = ("NNS", "VBD", "VBG", "VBN", "VBZ", "JJR", "JJS")
        return lambda lemma, tag: inflect(lemma, tag, inflect_oov=False) if tag in tags else ()

    def _tagged(self) -> dict[str, list[Word]]:
        if isinstance(self._annotated, TextkilnError):
            raise self._annotated
        return self._annotated

    @cached_property
    def _annotated(self) -> dict[str, list[Word]] | TextkilnError:
        texts, model = list(dict.fromkeys(self._texts)), self._resources.annotator
        heads = (text[:_TAGGED_CHARACTERS] for text in texts)
        try:
            records = annotate(
                heads,
                engine=None if model else "spacy",
                model=model,
                lang=self._language,
                fast=True,
            )
        except TextkilnError as error:
            return error
        tagged = {}
        for text, record in zip(texts, records, strict=True):
            spans = set(changeable_words(text))
            tagged[text] = [
                word
                for sentence in record.sentences
                for word in sentence.words
                if (word.start, word.end) in spans
                and word.upos not in ("PROPN", "NUM")
                and "Neg" not in (word.feats or "")
            ]
        return tagged

    def _untagged(self) -> dict[str, list[Word]]:
        return {
            text: [
                Word(0, text[a:b], None, None, None, None, a, b) for a, b in changeable_words(text)
            ]
            for text in self._texts
        }
