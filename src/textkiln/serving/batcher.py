"""Run concurrent requests through a model together, and take turns between large ones."""

import asyncio
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from functools import partial

import numpy as np

from textkiln._support.chunks import chunks

_TEXTS_PER_BATCH, _CHARACTERS_PER_BATCH = 256, 8000
_QUIET_SECONDS = 0.001
_MOST_WAITS = 10

_Part = tuple[Sequence[str], asyncio.Future[np.ndarray]]


class Batcher:
    def __init__(
        self, predict: Callable[[Sequence[str]], np.ndarray], threads: Executor, lanes: int
    ) -> None:
        """At most `lanes` batches run at once."""
        self._predict, self._threads, self._lanes = predict, threads, lanes
        self._queue: deque[_Part] = deque()
        self._running: set[asyncio.Future[np.ndarray]] = set()
        self._draining: asyncio.Task[None] | None = None
        self.texts_waiting = 0  # for an answer, whether or not their turn has come

    async def __call__(self, texts: Sequence[str]) -> np.ndarray:
        """For one text or more. If this is cancelled, those that are not begun are dropped."""
        parts = list(chunks(texts, len, _CHARACTERS_PER_BATCH, _TEXTS_PER_BATCH))
        turns = asyncio.Semaphore(self._lanes)  # so that no request fills the queue

        async def in_turn(part: Sequence[str]) -> np.ndarray:
            async with turns:
                return await self._ask(part)

        self.texts_waiting += len(texts)
        try:
            if len(parts) < 2:
                return await self._ask(texts)
            return np.concatenate(await asyncio.gather(*map(in_turn, parts)))
        finally:
            self.texts_waiting -= len(texts)

    def _ask(self, texts: Sequence[str]) -> asyncio.Future[np.ndarray]:
        answer: asyncio.Future[np.ndarray] = asyncio.get_running_loop().create_future()
        self._queue.append((texts, answer))
        if self._draining is None or self._draining.done():
            self._draining = asyncio.create_task(self._drain())
        return answer

    async def _drain(self) -> None:
        while self._queue:
            while len(self._running) == self._lanes:
                await asyncio.wait(self._running, return_when=asyncio.FIRST_COMPLETED)
            await self._let_a_burst_arrive()
            self._queue = deque(part for part in self._queue if not part[1].cancelled())
            while self._queue and (free := self._lanes - len(self._running)):
                queued = sum(len(texts) for texts, _ in self._queue)
                self._start(min(queued / free, _TEXTS_PER_BATCH))

    def _start(self, size: float) -> None:
        parts, texts, characters = list[_Part](), list[str](), 0
        while self._queue and len(texts) < size and characters < _CHARACTERS_PER_BATCH:
            parts.append(self._queue.popleft())
            texts += parts[-1][0]
            characters += sum(map(len, parts[-1][0]))
        work = asyncio.get_running_loop().run_in_executor(self._threads, self._predict, texts)
        self._running.add(work)
        work.add_done_callback(partial(self._answer, parts))

    def _answer(self, parts: list[_Part], work: asyncio.Future[np.ndarray]) -> None:
        self._running.remove(work)
        start = 0
        for own, answer in parts:
            if not answer.done():  # Its client may have left.
                if error := work.exception():
                    answer.set_exception(error)
                else:
                    answer.set_result(work.result()[start : start + len(own)])
            start += len(own)

    async def _let_a_burst_arrive(self) -> None:
        for _ in range(_MOST_WAITS):
            before = len(self._queue)
            await asyncio.sleep(_QUIET_SECONDS)
            if not before < len(self._queue) < _TEXTS_PER_BATCH:
                return
