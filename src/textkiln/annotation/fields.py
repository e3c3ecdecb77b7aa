"""What several output formats need of a record."""

from collections import deque
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from textkiln.annotation.alignment import sentence_of, split_at_spaces
from textkiln.annotation.records import Draft, Entity, Record, Sentence


def entity_fields(entities: list[Entity]) -> list[dict[str, Any]]:
    return [{k: v for k, v in asdict(entity).items() if v is not None} for entity in entities]


def further_fields(sentence: Sentence) -> dict[str, Any]:
    """Those that few sentences have."""
    if not (sentence.split or sentence.spans or sentence.categories):
        return {}
    spans = {group: entity_fields(own) for group, own in sentence.spans.items()}
    found = {"split": sentence.split, "spans": spans, "categories": sentence.categories}
    return {name: value for name, value in found.items() if value}


def entity_tags(sentences: list[Sentence]) -> Iterator[str | None]:
    """For each word in turn, B- or I- and a label. An entity may run on into the next sentence."""
    waiting, begun = deque(e for sentence in sentences for e in sentence.entities), None
    for word in (word for sentence in sentences for word in sentence.words):
        while waiting and waiting[0].end <= word.start:
            waiting.popleft()
        if waiting and waiting[0].start <= word.start:
            yield f"{'I' if waiting[0] is begun else 'B'}-{waiting[0].label}"
            begun = waiting[0]
        else:
            yield None


def with_failed_parts(record: Record) -> Iterator[Sentence]:
    """For a format with no place for bare text: what failed goes in split at spaces, untagged."""
    position = 0
    for sentence in [*record.sentences, None]:
        end = sentence.start if sentence else len(record.text)
        if record.error and (tokens := split_at_spaces(record.text, position, end)):
            yield sentence_of(record.text, tokens, Draft([]))
        if sentence:
            yield sentence
            position = sentence.end
