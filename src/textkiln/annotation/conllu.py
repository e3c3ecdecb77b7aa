"""Write records as CoNLL-U."""

import json
import re
from collections.abc import Iterator

from textkiln.annotation.cutting import BLANK_LINE
from textkiln.annotation.fields import entity_tags, further_fields, with_failed_parts
from textkiln.annotation.records import Record, Sentence, Source, Word
from textkiln.annotation.settings import Settings
from textkiln.annotation.treebank import TEXT_COMMENT, Given

_TAKEN = re.compile(r"(sent_id|newdoc|newpar|parallel_id|global\.).*|text|constituency|error|split")


def conllu(record: Record, settings: Settings, stem: str, source: Source) -> str:
    if source.layers is not None:
        return _given(record, settings, stem, source)
    lines, position, sentences = [], None, list(with_failed_parts(record))
    tags = entity_tags(sentences)
    kept = [f"# {_key(name)} = {_value(value)}".rstrip() for name, value in source.metadata.items()]
    for number, sentence in enumerate(sentences, start=1):
        lines += _beginnings(record, source, stem, position, sentence.start)
        position = sentence.end
        lines.append(f"# sent_id = {sentence_id(stem, record.line, number)}")
        lines.append(f"# text = {_field(sentence.text)}")
        lines += [*kept, *_findings(record, sentence)]
        lines += [*_token_lines(sentence, record.text, tags), ""]
    return "".join(line + "\n" for line in lines)


def sentence_id(stem: str, line: int, number: int) -> str:
    return f"{_name(stem)}-{line}-{number}"


def _name(stem: str) -> str:
    return re.sub(r"[\s/]", "_", stem)


def _beginnings(
    record: Record, source: Source, stem: str, position: int | None, start: int
) -> list[str]:
    """`position` is where the record's previous sentence ended."""
    if position is not None:
        return ["# newpar"] * bool(BLANK_LINE.search(record.text, position, start))
    name = f"{_name(stem)}-{record.line}" if source.begins == "row" else _name(stem)
    document = [f"# newdoc id = {name}"] * (source.begins in ("file", "row"))
    return document + ["# newpar"] * bool(source.begins)


def _findings(record: Record, sentence: Sentence) -> list[str]:
    found = {"constituency": sentence.parse, **further_fields(sentence), "error": record.error}
    return [f"# {name} = {_value(value)}" for name, value in found.items() if value]


def _token_lines(sentence: Sentence, text: str, tags: Iterator[str | None]) -> Iterator[str]:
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
        misc = _field("|".join(_entity(next(tags)) + notes))
        yield "\t".join([str(word.id), _field(word.text), *_layers(word), "_", misc])


def _given(record: Record, settings: Settings, stem: str, source: Source) -> str:
    """The input's own lines, with the engine's values in them."""
    given, [sentence] = Given.read(source.text), record.sentences
    findings = _findings(record, sentence)
    outdated = tuple(line.partition("=")[0] for line in findings)
    lines = [line for line in given.comments if not line.startswith(outdated)]
    if not any(re.match(r"#\s*sent_id\b", line) for line in lines):
        lines.append(f"# sent_id = {sentence_id(stem, record.line, 1)}")
    if not any(map(TEXT_COMMENT.match, lines)):
        lines.append(f"# text = {_field(sentence.text)}")
    lines += findings
    words, tags = iter(sentence.words), entity_tags([sentence])
    for row in given.rows:
        if row[0].isdigit():
            row[2:8] = _layers(word := next(words))
            if row[8] != "_" and "deps" not in (source.layers or ()):
                # The given graph is of the old tree, and empty nodes are invalid without one.
                row[8] = "_" if word.head is None else f"{row[6]}:{row[7]}"
            if settings.entities:
                others = [n for n in row[9].split("|") if n != "_" and not n.startswith("NER=")]
                row[9] = "|".join(_entity(next(tags)) + others) or "_"
        lines.append("\t".join(row))
    return "\n".join(lines) + "\n\n"


def _layers(word: Word) -> list[str]:
    return list(map(_field, (word.lemma, word.upos, word.xpos, word.feats, word.head, word.deprel)))


def _entity(tag: str | None) -> list[str]:
    return [f"NER={_field(tag).replace('|', '/')}"] if tag else []


def _key(name: str) -> str:
    key = re.sub(r"[\s=]+", "_", name.strip())
    return f"input_{key}" if _TAKEN.fullmatch(key) or not key else key


def _value(value: object) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return "" if value is None else " ".join(text.split())


def _field(value: str | int | None) -> str:
    """The format allows no space but single plain ones, and no empty field."""
    return "_" if value is None else " ".join(str(value).split()) or "_"
