"""Run concurrent requests through a model together."""

import asyncio
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

_TEXTS_PER_BATCH = 256
_QUIET_SECONDS = 0.002
_MOST_WAITS = 10


class Batcher:
    def __init__(self, predict: Callable[[Sequence[str]], np.ndarray]) -> None:
        self._predict = predict
        self._waiting: deque[tuple[Sequence[str], asyncio.Future[np.ndarray]]] = deque()
        self._thread = ThreadPoolExecutor(1)
        self._draining: asyncio.Task[None] | None = None
        self.texts_waiting = 0

    async def __call__(self, texts: Sequence[str]) -> np.ndarray:
        answer: asyncio.Future[np.ndarray] = asyncio.get_running_loop().create_future()
        self._waiting.append((texts, answer))
        self.texts_waiting += len(texts)
        if self._draining is None or self._draining.done():
            self._draining = asyncio.create_task(self._drain())
        return await answer

    async def _drain(self) -> None:
        while self._waiting:
            await self._let_a_burst_arrive()
            requests, texts = [], list[str]()
            while self._waiting and len(texts) < _TEXTS_PER_BATCH:
                requests.append(self._waiting.popleft())
                texts += requests[-1][0]
            self.texts_waiting -= len(texts)
            work = asyncio.get_running_loop().run_in_executor(self._thread, self._predict, texts)
            await asyncio.wait([work])
            start = 0
            for own, answer in requests:
                if not answer.done():  # Its client may have left.
                    if error := work.exception():
                        answer.set_exception(error)
                    else:
                        answer.set_result(work.result()[start : start + len(own)])
                start += len(own)

    async def _let_a_burst_arrive(self) -> None:
        for _ in range(_MOST_WAITS):
            before = self.texts_waiting
            await asyncio.sleep(_QUIET_SECONDS)
            if not before < self.texts_waiting < _TEXTS_PER_BATCH:
                return
