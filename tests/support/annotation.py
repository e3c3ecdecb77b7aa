"""Checks of annotated records, and a worker that needs no process to import its engine in."""

import io
import pickle
import re

import cloudpickle

from textkiln._support.workers.protocol import Servant
from textkiln.annotation.formats import output_format
from textkiln.annotation.records import Source
from textkiln.annotation.settings import Settings


class WorkerHere:
    """Requests and replies are still pickled, as they are for a process."""

    def __init__(self):
        self._servant = Servant()

    def ask(self, request):
        return _copy(self._servant.reply(_copy(request)))

    def stop(self):
        pass


def _copy(value):
    return pickle.loads(cloudpickle.dumps(value))


def keep_workers_here(patch):
    patch.setattr("textkiln._support.workers.pool.LocalWorker", WorkerHere)
    patch.setattr("textkiln._support.workers.pool._places_here", lambda _: 1)


def rendered(record, format, begins=None, **settings):
    chosen, source = Settings(**settings), Source(record.line, record.text, begins)
    return output_format(format, chosen.parse).render(record, chosen, "a", source)


def assert_whole(record):
    assert record.error is None
    text, in_sentences, in_words = record.text, [0] * len(record.text), set()
    for sentence in record.sentences:
        assert sentence.text == text[sentence.start : sentence.end] == sentence.text.strip()
        assert [word.id for word in sentence.words] == list(range(1, len(sentence.words) + 1))
        for place in range(sentence.start, sentence.end):
            in_sentences[place] += 1
        tokens = {(token.start, token.end): token for token in sentence.multiword_tokens}
        for word in sentence.words:
            span = (word.start, word.end)
            assert tokens.get(span, word).text == text[word.start : word.end] != ""
            assert sentence.start <= word.start < word.end <= sentence.end
            in_words.update(range(*span))
    filled = [place for place, character in enumerate(text) if not character.isspace()]
    assert {in_sentences[place] for place in filled} <= {1}
    assert in_words >= set(filled)


def format_faults(path):
    """What the validator of Universal Dependencies objects to, at the level of the format."""
    from udtools.validator import Validator

    Validator(lang="en", level=2, output=(report := io.StringIO())).validate_files([str(path)])
    return set(re.findall(r"\[L\d \w+ (\S+)\]", report.getvalue()))
