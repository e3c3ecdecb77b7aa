"""Annotate files: hand the missing shards to workers, store the results, and merge them."""

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice, tee, zip_longest
from pathlib import Path

from filelock import FileLock

from textkiln._support.atomic import recover_each
from textkiln._support.chunks import chunks
from textkiln._support.phrases import some
from textkiln._support.progress import log, progress
from textkiln._support.workers.pool import Lost, Pool
from textkiln.annotation.annotator import Annotator, unannotated
from textkiln.annotation.engine import needs_download
from textkiln.annotation.formats import OutputFormat, output_format
from textkiln.annotation.launch import Rank
from textkiln.annotation.plan import Input, plan
from textkiln.annotation.records import Record, Source
from textkiln.annotation.settings import Reading, Settings
from textkiln.annotation.sources import SHARD_BYTES, Shard, shards
from textkiln.annotation.store import STATE_FOLDER
from textkiln.annotation.summary import Summary, Tally
from textkiln.errors import require

_JOBS_PER_WORKER = 200
# A disk flushes several small files as quickly as one. Further threads only contend for the GIL.
_WRITERS = 8

Part = tuple[str, list[Source]]  # a file's stem, and one of its shards
Rendered = tuple[bytes, Tally]
Done = tuple[Input, Shard, bytes, Tally]


@dataclass(frozen=True)
class Run:
    settings: Settings
    reading: Reading
    format: str
    device: str = "auto"
    workers: int | None = None
    ray: str | None = None
    retry_failed: bool = False

    def layout(self, kept: Sequence[str] = ()) -> OutputFormat:
        return output_format(self.format, self.settings.parse, kept)

    def __call__(self, paths: Sequence[Path], out: Path, rank: Rank) -> Summary:
        inputs = plan(paths, out, self.settings, self.reading, self.format)
        if converted := [item.store.output for item in inputs if item.store.convert()]:
            log.warning(
                "textkiln 0.1 began %s. What it did there is kept, with spaCy's tags made without "
                "the parser, and any rest follows today's rules. To annotate it all anew, choose "
                "another `out=`.",
                some(converted),
            )
        for item in inputs:
            item.store.begin(self.retry_failed)
        total = sum(sum(item.found.shard_sizes) for item in inputs)
        if (left := sum(map(Input.left, inputs))) < total:
            log.info("%.0f%% of the text is annotated already.", 100 * (1 - left / total))
        if left and needs_download(self.settings):
            with FileLock(out / STATE_FOLDER / "download.lock"):
                log.info("Fetching the models that are not here yet.")
                Annotator(self.settings, "cpu")
        started = time.monotonic()
        words = self._work(inputs, rank, total, left) if left else 0
        tallies = {
            item.store.output: item.store.finish(self.layout(item.found.kept), rank.count == 1)
            for item in inputs
        }
        if rank.count == 1:  # With other ranks about, a half-written file may be theirs.
            recover_each(out, tallies)
        return Summary._of(tallies, words / (time.monotonic() - started) if left else None)

    def _work(self, inputs: list[Input], rank: Rank, total: int, left: int) -> int:
        """Returns the words annotated. The other ranks are taken to be as fast as this one."""
        workers = 1 if self.workers is None and rank.count > 1 and not self.ray else self.workers
        setup = partial(self._start_worker, rank.on_this_machine * (workers or 1))
        # spaCy takes a GPU only when asked.
        device = "cpu" if (self.settings.engine, self.device) == ("spacy", "auto") else self.device
        words, started = 0, time.monotonic()
        with (
            Pool(setup, workers, self.ray, _JOBS_PER_WORKER, device) as pool,
            progress("Annotating" if rank.number == 0 else None, total, total - left) as advance,
        ):
            for claim in rank.claims():
                done = self._annotated(pool, self._missing(inputs, claim))
                for shard, tally in self._saved(done):
                    step = min(shard.size * rank.count, left)
                    left -= step
                    words += round(tally.counts["words"] * step / shard.size)
                    advance(step, f"{words / (time.monotonic() - started):,.0f} words/s")
        return words

    def _annotated(self, pool: Pool, missing: Iterable[tuple[Input, Shard]]) -> Iterator[Done]:
        """Small files go to a worker together, and so fill its batches."""
        ahead, jobs = tee(chunks(missing, lambda own: own[1].size, SHARD_BYTES))
        results = pool.map([(item.stem, shard.records) for item, shard in job] for job in ahead)
        for job, found in zip(jobs, results, strict=True):
            if isinstance(found, Lost):
                found = (self._rescued(pool, item.stem, shard.records) for item, shard in job)
            for (item, shard), (body, tally) in zip(job, found, strict=True):
                yield item, shard, body, tally

    def _saved(self, done: Iterable[Done]) -> Iterator[tuple[Shard, Tally]]:
        saving: deque[Future] = deque()
        with ThreadPoolExecutor(_WRITERS) as writers:
            for item, shard, body, tally in done:
                work = (item.store.save, shard.index, body, tally, self.layout(item.found.kept))
                saving.append(writers.submit(*work))
                # A large file's shards are stored as they come.
                while len(saving) > (16 * _WRITERS if item.store.shards == 1 else 0):
                    saving.popleft().result()
                yield shard, tally
            for last in saving:
                last.result()

    def _missing(
        self, inputs: list[Input], claim: Callable[[int], bool]
    ) -> Iterator[tuple[Input, Shard]]:
        first = 0
        for item in inputs:
            sizes = item.found.shard_sizes
            wanted = {i for i in range(len(sizes)) if claim(first + i) and item.store.lacks(i)}
            first += len(sizes)
            if not wanted:
                continue
            for shard, size in zip_longest(shards(item.path, self.reading), sizes):
                require(shard and shard.size == size, f"{item.path} changed while it was read.")
                if shard.index in wanted and item.store.lacks(shard.index):
                    yield item, shard

    def _rescued(self, pool: Pool, stem: str, sources: list[Source]) -> Rendered:
        """Of a shard that kills its workers: each record alone, to find the one that does it."""
        bodies, whole, results = [], Tally(), pool.map([(stem, [source])] for source in sources)
        for source, result in zip(sources, results, strict=True):
            if isinstance(result, Lost):
                error = f"the worker died ({result.cause})"
                record = replace(unannotated(source)[0], error=error)
                result = [self._render([record], stem, [source])]
            [(body, tally)] = result
            bodies.append(body)
            whole.add(tally)
        return self.layout().separator.encode().join(bodies), whole

    def _start_worker(self, first: int, number: int) -> Callable[[list[Part]], list[Rendered]]:
        annotator = Annotator(self.settings, self.device, first + number)

        def work(job: list[Part]) -> list[Rendered]:
            records = iter(annotator(source for _, sources in job for source in sources))
            return [self._render(list(islice(records, len(own))), stem, own) for stem, own in job]

        return work

    def _render(self, records: list[Record], stem: str, sources: list[Source]) -> Rendered:
        layout, pairs = self.layout(), zip(records, sources, strict=True)
        body = layout.separator.join(layout.render(r, self.settings, stem, s) for r, s in pairs)
        return body.encode(errors="backslashreplace"), Tally.of(records)
