"""Run concurrent requests through a model together."""

import asyncio
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

# With two, one batch is computed while the other's replies go out and its next requests come in.
LANES = 2
_TEXTS_PER_BATCH = 256
_QUIET_SECONDS = 0.001
_MOST_WAITS = 10

_Request = tuple[Sequence[str], asyncio.Future[np.ndarray]]


class Batcher:
    def __init__(
        self,
        predict: Callable[[Sequence[str]], np.ndarray],
        enter_lane: Callable[[], None] | None = None,
        lanes: int = LANES,
    ) -> None:
        self._predict, self._lanes = predict, lanes
        self._waiting: deque[_Request] = deque()
        self._threads = ThreadPoolExecutor(lanes, initializer=enter_lane)
        self._running: set[asyncio.Future[np.ndarray]] = set()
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
            while len(self._running) == self._lanes:
                await asyncio.wait(self._running, return_when=asyncio.FIRST_COMPLETED)
            await self._let_a_burst_arrive()
            while self._waiting and (free := self._lanes - len(self._running)):
                self._start(min(self.texts_waiting / free, _TEXTS_PER_BATCH))

    def _start(self, size: float) -> None:
        requests, texts = [], list[str]()
        while self._waiting and (not texts or len(texts) < size):
            requests.append(self._waiting.popleft())
            texts += requests[-1][0]
        self.texts_waiting -= len(texts)
        work = asyncio.get_running_loop().run_in_executor(self._threads, self._predict, texts)
        self._running.add(work)
        work.add_done_callback(partial(self._answer, requests))

    def _answer(self, requests: list[_Request], work: asyncio.Future[np.ndarray]) -> None:
        self._running.remove(work)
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
