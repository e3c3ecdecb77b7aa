"""Annotate without a worker process, each of which takes seconds to import its engine."""

import pickle

import cloudpickle

from textkiln._support.workers.protocol import Servant
from textkiln.annotation.formats import output_format
from textkiln.annotation.records import Source
from textkiln.annotation.settings import Settings


class _WorkerHere:
    """Requests and replies are still pickled, as they are for a process."""

    def __init__(self):
        self._servant = Servant()

    def call(self, method, argument):
        return _copy(self._servant.handle(method, _copy(argument)))

    def stop(self):
        pass


def _copy(value):
    return pickle.loads(cloudpickle.dumps(value))


def keep_workers_here(patch):
    patch.setattr("textkiln._support.workers.pool.LocalWorker", _WorkerHere)
    patch.setattr("textkiln._support.workers.pool._places_here", lambda _: 1)


def rendered(record, format, **settings):
    chosen, source = Settings(**settings), Source(record.line, record.text)
    return output_format(format, chosen.parse).render(record, chosen, "a", source)
