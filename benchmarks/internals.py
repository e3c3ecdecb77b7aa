"""What the scripts need beyond textkiln's documented interface."""

import contextlib
import io
from collections import defaultdict
from functools import cache, partial
from unittest.mock import patch

import numpy as np
from harness import ENGLISH

_vectors = defaultdict(dict)


def output_of(*arguments):
    """Run a command in this process, where its time and memory do not matter."""
    from textkiln.cli.app import run

    output, log = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(output), contextlib.redirect_stderr(log):
        status = run(list(map(str, arguments)))
    assert status == 0, log.getvalue()
    return output.getvalue()


@contextlib.contextmanager
def embedding_once():
    """While no encoder is fine-tuned, a text's vector can be kept from one run to the next."""
    from textkiln.encoders.transformer import TransformerEncoder

    embed, embed_layers = TransformerEncoder.embed, TransformerEncoder.embed_layers

    def recalled(key, texts, work):
        own = _vectors[key]
        if new := [text for text in dict.fromkeys(texts) if text not in own]:
            own.update(zip(new, work(new), strict=True))
        return np.array([own[text] for text in texts], np.float32)

    def last(self, texts, title=None):
        return recalled(self.spec, texts, partial(embed, self)).reshape(-1, self.width)

    def several(self, texts, count, title):
        return recalled((self.spec, count), texts, lambda new: embed_layers(self, new, count, None))

    with patch.multiple(TransformerEncoder, embed=last, embed_layers=several):
        yield


@cache
def _minilm():
    from textkiln.encoders.defaults import spec_for
    from textkiln.encoders.loading import load_frozen

    return load_frozen([spec_for(ENGLISH)], "cpu").inner


def minilm_vectors(texts):
    return _minilm().embed(texts)


class LabellingHead:
    """The head on frozen MiniLM with which `ActiveLearner` chooses. It knows the classes' names."""

    def __init__(self, rows, classes, several):
        from textkiln.labelling.quick_model import QuickModel, Taught
        from textkiln.tasks.kinds import task_for

        self._task = task_for(several, classes)
        self._model = QuickModel.fit(_minilm(), Taught(self._task, rows))

    def score(self, texts, labels):
        """Micro-F1, which with one label a row is the accuracy."""
        right = self._task.matrix(labels).astype(bool)
        given = self._task.likeliest(self._model.probabilities(texts), 0.5)
        return 2 * (given & right).sum() / (given.sum() + right.sum())

    def margins(self, texts):
        """How far each text is from another answer."""
        return self._model.gaps(_minilm().embed(texts)).min(axis=1)
