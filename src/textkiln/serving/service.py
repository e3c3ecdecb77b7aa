"""One loaded model at work: its threads, and a queue each for short requests and long ones."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

from textkiln.heads import doubt
from textkiln.model.model import Model
from textkiln.serving.batcher import Batcher
from textkiln.tasks.links import OpenSoftmax

# With two, one batch is computed while the other's replies go out and its next requests come in.
_LANES = 2
_SHORT = 2000  # characters in a request


class Service:
    def __init__(self, model: Model, name: str) -> None:
        self.model, self.name = model, name
        self.tells_unfamiliar = isinstance(model.head.link, OpenSoftmax)
        # torch does not support MPS from two threads at once.
        lanes, threads = (1, 1) if _is_on_mps(model) else (_LANES, 2 * _LANES)
        entries = [encoder.share_cores(lanes) for encoder in model.encoders]
        pool = ThreadPoolExecutor(threads, initializer=next(filter(None, entries), None))
        self._short, self._long = (Batcher(partial(_assess, model), pool, lanes) for _ in range(2))
        model.warm_up()

    @property
    def texts_waiting(self) -> int:
        return self._short.texts_waiting + self._long.texts_waiting

    def queue_for(self, texts: Sequence[str]) -> Batcher:
        """It gives a row for each text: the probabilities, and then 1 if the text is unfamiliar."""
        return self._short if sum(map(len, texts)) <= _SHORT else self._long


def _assess(model: Model, texts: Sequence[str]) -> np.ndarray:
    scores, link = model.scores(texts), model.head.link
    strange = doubt.unfamiliar(link, scores) if isinstance(link, OpenSoftmax) else scores[:, 0] * 0
    return np.column_stack([model.linked(texts, scores), strange])


def _is_on_mps(model: Model) -> bool:
    members = (member for encoder in model.encoders for member in encoder.members)
    devices = (getattr(member, "device", None) for member in members)  # Only torch's have one.
    return any(device and device.type == "mps" for device in devices)
