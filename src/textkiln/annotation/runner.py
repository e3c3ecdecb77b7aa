"""Annotate files: hand the missing shards to workers, store the results, and merge them."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import tee, zip_longest
from pathlib import Path

from filelock import FileLock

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
from textkiln.annotation.sources import Shard, shards
from textkiln.annotation.store import STATE_FOLDER
from textkiln.annotation.summary import Summary, Tally
from textkiln.errors import require

_SHARDS_PER_WORKER = 200

Job = tuple[str, list[Source]]
Rendered = tuple[bytes, Tally]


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
        return Summary._of(tallies, words / (time.monotonic() - started) if left else None)

    def _work(self, inputs: list[Input], rank: Rank, total: int, left: int) -> int:
        """Returns the words annotated. The other ranks are taken to be as fast as this one."""
        workers = 1 if self.workers is None and rank.count > 1 and not self.ray else self.workers
        setup = partial(self._start_worker, rank.on_this_machine * (workers or 1))
        # spaCy takes a GPU only when asked.
        device = "cpu" if (self.settings.engine, self.device) == ("spacy", "auto") else self.device
        words, started = 0, time.monotonic()
        with (
            Pool(setup, workers, self.ray, _SHARDS_PER_WORKER, device) as pool,
            progress("Annotating" if rank.number == 0 else None, total, total - left) as advance,
        ):
            for claim in rank.claims():
                ahead, missing = tee(self._missing(inputs, claim))
                results = pool.map((item.stem, shard.records) for item, shard in ahead)
                for (item, shard), result in zip(missing, results, strict=True):
                    lost = isinstance(result, Lost)
                    body, tally = self._rescued(pool, item.stem, shard.records) if lost else result
                    item.store.save(shard.index, body, tally)
                    step = min(shard.size * rank.count, left)
                    left -= step
                    words += round(tally.counts["words"] * step / shard.size)
                    advance(step, f"{words / (time.monotonic() - started):,.0f} words/s")
        return words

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
        bodies, whole, jobs = [], Tally(), [(stem, [source]) for source in sources]
        for job, result in zip(jobs, pool.map(jobs), strict=True):
            if isinstance(result, Lost):
                error = f"the worker died ({result.cause})"
                result = self._render([replace(unannotated(*job[1])[0], error=error)], job)
            bodies.append(result[0])
            whole.add(result[1])
        return self.layout().separator.encode().join(bodies), whole

    def _start_worker(self, first: int, number: int) -> Callable[[Job], Rendered]:
        annotator = Annotator(self.settings, self.device, first + number)
        return lambda job: self._render(annotator(job[1]), job)

    def _render(self, records: list[Record], job: Job) -> Rendered:
        layout, (stem, sources) = self.layout(), job
        pairs = zip(records, sources, strict=True)
        body = layout.separator.join(layout.render(r, self.settings, stem, s) for r, s in pairs)
        return body.encode(errors="backslashreplace"), Tally.of(records)
