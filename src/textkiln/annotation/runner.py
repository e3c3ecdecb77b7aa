"""Annotate files: hand the missing shards to workers, store the results, and merge them."""

import time
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import zip_longest
from pathlib import Path

from joblib import cpu_count

from textkiln.annotation.annotator import Annotator
from textkiln.annotation.engine import model_identity, needs_download
from textkiln.annotation.formats import OutputFormat, output_format
from textkiln.annotation.inputs import name_inputs
from textkiln.annotation.launch import Rank, one_at_a_time
from textkiln.annotation.records import Record
from textkiln.annotation.settings import Reading, Settings
from textkiln.annotation.sources import Numbered, Shard, shards, survey
from textkiln.annotation.store import STATE_FOLDER, Store, Tally
from textkiln.atomic import require_writable
from textkiln.errors import require
from textkiln.folders import require_not_input
from textkiln.progress import log, progress
from textkiln.storage import chosen
from textkiln.workers.pool import Lost, Pool

_SHARDS_PER_WORKER = 200

Job = tuple[str, list[Numbered]]
Rendered = tuple[bytes, Tally]


@dataclass(frozen=True)
class _Input:
    path: Path
    stem: str
    sizes: list[int]
    store: Store


@dataclass(frozen=True)
class Run:
    settings: Settings
    reading: Reading
    format: str
    device: str = "auto"
    workers: int | None = None
    ray: str | None = None
    retry_failed: bool = False

    @property
    def layout(self) -> OutputFormat:
        return output_format(self.format, self.settings.parse)

    def __call__(self, files: Sequence[Path], out: Path, rank: Rank) -> dict[Path, Tally]:
        """Return each output file's tally."""
        inputs = self._plan(files, out)
        for item in inputs:
            item.store.begin(self.retry_failed)
        total = sum(sum(item.sizes) for item in inputs)
        left = sum(
            size for item in inputs for i, size in enumerate(item.sizes) if item.store.lacks(i)
        )
        if left < total:
            log.info("%.0f%% of the text is annotated already.", 100 * (1 - left / total))
        if left:
            if needs_download(self.settings):
                with one_at_a_time(out / STATE_FOLDER / "download.lock"):
                    log.info("Fetching the models that are not here yet.")
                    Annotator(self.settings, "cpu")
            self._work(inputs, rank, total, left)
        return {
            item.store.output: item.store.finish(self.layout, rank.count == 1) for item in inputs
        }

    def _plan(self, files: Sequence[Path], out: Path) -> list[_Input]:
        require(not out.is_file(), f"{out} is a file. Give --out a folder.")
        require_writable(out / STATE_FOLDER)
        shared = {
            "settings": chosen(replace(self.settings, model=Path(str(self.settings.model)).name)),
            "versions": model_identity(self.settings),
            "reading": chosen(self.reading),
            "output": self.format,
        }
        inputs = []
        for path, stem in name_inputs(files, self.reading).items():
            found = survey(path, self.reading)
            identity = shared | {"input": found.sha256}
            store = Store(out / (stem + self.layout.suffix), path, identity, len(found.shard_sizes))
            require_not_input(store.output, files)
            store.check()
            inputs.append(_Input(path, stem, found.shard_sizes, store))
        return inputs

    def _work(self, inputs: list[_Input], rank: Rank, total: int, left: int) -> None:
        workers = self.workers
        if workers is None and not self.ray:
            workers = 1 if rank.count > 1 else self._local_workers()
        setup = partial(self._start_worker, rank.on_this_machine * (workers or 1))
        title = "Annotating" if rank.number == 0 else None
        words, started = 0, time.monotonic()
        with (
            Pool(setup, workers, self.ray, _SHARDS_PER_WORKER) as pool,
            progress(title, total, total - left) as advance,
        ):
            for claim in rank.claims():
                handed_out: deque[tuple[_Input, Shard]] = deque()
                for result in pool.map(self._jobs(inputs, claim, handed_out)):
                    item, shard = handed_out.popleft()
                    body, tally = self._rescued(pool, (item.stem, shard.records), result)
                    item.store.save(shard.index, body, tally)
                    # The other ranks are taken to be as fast as this one.
                    words += tally.counts["words"] * rank.count
                    rate = words / (time.monotonic() - started)
                    step = min(shard.size * rank.count, left)
                    left -= step
                    advance(step, f"{rate:,.0f} words/s")

    def _jobs(
        self, inputs: list[_Input], claim: Callable[[int], bool], handed_out: deque
    ) -> Iterator[Job]:
        first = 0
        for item in inputs:
            wanted = {i for i in range(len(item.sizes)) if claim(first + i) and item.store.lacks(i)}
            first += len(item.sizes)
            if not wanted:
                continue
            for shard, size in zip_longest(shards(item.path, self.reading), item.sizes):
                require(shard and shard.size == size, f"{item.path} changed while it was read.")
                if shard.index in wanted and item.store.lacks(shard.index):
                    handed_out.append((item, shard))
                    yield item.stem, shard.records

    def _rescued(self, pool: Pool, job: Job, result: Rendered | Lost) -> Rendered:
        """Halve a job that kills its workers, down to the record that does it."""
        if not isinstance(result, Lost):
            return result
        stem, records = job
        if len(records) == 1:
            return self._render(
                [Record(*records[0], [], f"the worker died ({result.cause})")], stem
            )
        halves = [(stem, records[: len(records) // 2]), (stem, records[len(records) // 2 :])]
        results = zip(halves, pool.map(halves), strict=True)
        (first, tally), (second, more) = (self._rescued(pool, *pair) for pair in results)
        tally.add(more)
        return first + self.layout.separator.encode() + second, tally

    def _local_workers(self) -> int:
        if self.device == "cpu" or (self.settings.engine == "spacy" and self.device == "auto"):
            return cpu_count()
        from textkiln.devices import gpu_count

        return gpu_count(self.device) or cpu_count()

    def _start_worker(self, first: int, number: int) -> Callable[[Job], Rendered]:
        annotator = Annotator(self.settings, self.device, first + number)
        return lambda job: self._render(annotator(job[1]), job[0])

    def _render(self, records: list[Record], stem: str) -> Rendered:
        layout = self.layout
        body = layout.separator.join(layout.render(r, self.settings, stem) for r in records)
        failures = [f"line {record.line}: {record.error}" for record in records if record.error]
        counts = Counter(
            records=len(records),
            sentences=sum(len(record.sentences) for record in records),
            words=sum(len(sentence.words) for record in records for sentence in record.sentences),
            failed=len(failures),
        )
        return body.encode(errors="backslashreplace"), Tally(counts, failures)
