"""Records as JSON Lines, CoNLL-U or the BabyLM layout."""

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from typing import Any

from textkiln.annotation.records import Record, Sentence, Word
from textkiln.annotation.settings import Settings

_encode = json.JSONEncoder(ensure_ascii=False, check_circular=False).encode
# Valid in JSON, but str.splitlines and many editors break lines at them.
_LINE_BREAKS = re.compile("[\x85\u2028\u2029]")
_CHUNK = re.compile(r"\S+")


@dataclass(frozen=True)
class OutputFormat:
    suffix: str
    render: Callable[[Record, Settings, str], str]  # from a record, the settings and the stem
    opening: str = ""
    separator: str = ""
    closing: str = ""


def output_format(name: str, parse: bool) -> OutputFormat:
    if name == "babylm":
        return OutputFormat("_parsed.json" if parse else ".json", _babylm, "[\n", ",\n", "\n]\n")
    return OutputFormat(f".{name}", _conllu if name == "conllu" else _jsonl)


def _json(fields: dict[str, Any], error: str | None) -> str:
    text = _encode(fields | {"error": error} if error else fields)
    return _LINE_BREAKS.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def _word_fields(word: Word, settings: Settings, start: str, end: str) -> dict[str, Any]:
    fields = {
        "id": word.id,
        "text": word.text,
        "lemma": word.lemma,
        "upos": word.upos,
        "xpos": word.xpos,
        "feats": word.feats,
        start: word.start,
        end: word.end,
    }
    return fields | {"head": word.head, "deprel": word.deprel} if settings.dependencies else fields


def _jsonl(record: Record, settings: Settings, stem: str) -> str:
    sentences = []
    for sentence in record.sentences:
        words = [_word_fields(word, settings, "start", "end") for word in sentence.words]
        fields = {
            "text": sentence.text,
            "start": sentence.start,
            "end": sentence.end,
            "words": words,
        }
        if sentence.multiword_tokens:
            fields["multiword_tokens"] = [asdict(token) for token in sentence.multiword_tokens]
        if settings.entities:
            fields["entities"] = [asdict(entity) for entity in sentence.entities]
        if settings.parse:
            fields["parse"] = sentence.parse
        sentences.append(fields)
    return (
        _json({"line": record.line, "text": record.text, "sentences": sentences}, record.error)
        + "\n"
    )


def _babylm(record: Record, settings: Settings, stem: str) -> str:
    sentences = []
    for sentence in record.sentences:
        fields: dict[str, Any] = {"sent_text": sentence.text}
        if settings.parse:
            fields["constituency_parse"] = sentence.parse and f"(ROOT {sentence.parse})"
        words = [_word_fields(word, settings, "start_char", "end_char") for word in sentence.words]
        if settings.entities:
            fields["entities"] = [asdict(entity) for entity in sentence.entities]
        sentences.append(fields | {"word_annotations": words})
    kept = {"text": record.text} if record.error else {}
    return _json({"sent_annotations": sentences} | kept, record.error)


def _conllu(record: Record, settings: Settings, stem: str) -> str:
    lines, name = [], re.sub(r"[\s/]", "_", stem)
    for number, sentence in enumerate(_with_failed_parts(record), start=1):
        lines.append(f"# sent_id = {name}-{record.line}-{number}")
        lines.append(f"# text = {_field(sentence.text)}")
        if sentence.parse:
            lines.append(f"# constituency = {sentence.parse}")
        if record.error:
            lines.append(f"# error = {_field(record.error)}")
        lines += [*_token_lines(sentence, record.text), ""]
    return "".join(line + "\n" for line in lines)


def _with_failed_parts(record: Record) -> Iterator[Sentence]:
    """CoNLL-U has no place for bare text, so what failed goes in split at spaces, untagged."""
    position = 0
    for sentence in [*record.sentences, None]:
        end = sentence.start if sentence else len(record.text)
        if record.error and (chunks := list(_CHUNK.finditer(record.text, position, end))):
            words = [
                Word(n, c[0], None, None, None, None, *c.span()) for n, c in enumerate(chunks, 1)
            ]
            yield Sentence(record.text[position:end], words[0].start, words[-1].end, words)
        if sentence:
            yield sentence
            position = sentence.end


def _token_lines(sentence: Sentence, text: str) -> Iterator[str]:
    def spacing(start: int, end: int) -> list[str]:
        return ["SpaceAfter=No"] * bool(text[end : end + 1].strip()) + [f"TokenRange={start}:{end}"]

    opens = {token.first: token for token in sentence.multiword_tokens}
    inside_until = 0
    for word in sentence.words:
        if token := opens.get(word.id):
            inside_until = token.last
            misc = "|".join(spacing(token.start, token.end))
            yield "\t".join([f"{token.first}-{token.last}", _field(token.text), *"_" * 7, misc])
        notes = [] if word.id <= inside_until else spacing(word.start, word.end)
        for entity in sentence.entities:
            if entity.start <= word.start < entity.end:
                notes.insert(0, f"NER={'B' if word.start == entity.start else 'I'}-{entity.label}")
        cells = (word.id, word.text, word.lemma, word.upos, word.xpos, word.feats, word.head)
        yield "\t".join(map(_field, (*cells, word.deprel, None, "|".join(notes))))


def _field(value: str | int | None) -> str:
    """The format allows no space but single plain ones, and no empty field."""
    return "_" if value is None else " ".join(str(value).split()) or "_"
