"""What the scripts need beyond textkiln's documented interface."""

import contextlib
import io
from collections import defaultdict
from functools import cache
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

    embed = TransformerEncoder.embed

    def recall(self, texts, title=None):
        own = _vectors[self.model.name_or_path]
        if new := [text for text in dict.fromkeys(texts) if text not in own]:
            own.update(zip(new, embed(self, new), strict=True))
        return np.array([own[text] for text in texts], np.float32).reshape(-1, self.width)

    with patch.object(TransformerEncoder, "embed", recall):
        yield


@cache
def _minilm():
    from textkiln.encoders.defaults import spec_for
    from textkiln.encoders.loading import load_frozen

    return load_frozen([spec_for(ENGLISH)], "cpu").inner


class LabellingHead:
    """The head on frozen MiniLM with which `ActiveLearner` chooses. It knows the classes' names."""

    def __init__(self, rows, classes):
        from textkiln.labelling.quick_model import QuickModel, Taught
        from textkiln.tasks.one_label import OneLabel

        self._classes = classes
        self._model = QuickModel.fit(_minilm(), Taught(OneLabel(list(classes)), rows))

    def predict(self, texts):
        return [self._classes[best] for best in self._model.probabilities(texts).argmax(axis=1)]

    def margins(self, texts):
        """How far each text's two best classes lie apart."""
        return self._model.margins(_minilm().embed(texts))
