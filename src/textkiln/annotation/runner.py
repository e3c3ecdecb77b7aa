"""Annotate files: hand the missing shards to workers, store the results, and merge them."""

import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from itertools import zip_longest
from pathlib import Path

from joblib import cpu_count

from textkiln._support.atomic import require_writable
from textkiln._support.inputs import require_not_input, sparing
from textkiln._support.phrases import some
from textkiln._support.progress import log, progress
from textkiln._support.storage import chosen
from textkiln._support.workers.pool import Lost, Pool
from textkiln.annotation.annotator import Annotator, unannotated
from textkiln.annotation.engine import model_identity, needs_download
from textkiln.annotation.formats import OutputFormat, output_format
from textkiln.annotation.inputs import find_files, name_inputs
from textkiln.annotation.launch import Rank, one_at_a_time
from textkiln.annotation.records import Record, Source
from textkiln.annotation.settings import FirstRelease, Reading, Settings
from textkiln.annotation.sources import Shard, Survey, shards, survey
from textkiln.annotation.store import STATE_FOLDER, Store
from textkiln.annotation.summary import Summary, Tally
from textkiln.errors import require

_SHARDS_PER_WORKER = 200

Job = tuple[str, list[Source]]
Rendered = tuple[bytes, Tally]


@dataclass(frozen=True)
class _Input:
    path: Path
    stem: str
    found: Survey
    store: Store

    @property
    def sizes(self) -> list[int]:
        return self.found.shard_sizes

    def left(self) -> int:
        return sum(size for index, size in enumerate(self.sizes) if self.store.lacks(index))


@dataclass(frozen=True)
class Run:
    settings: Settings
    reading: Reading
    format: str
    device: str = "auto"
    workers: int | None = None
    ray: str | None = None
    retry_failed: bool = False
    keep: tuple[str, ...] = ()

    def layout(self, kept: Sequence[str] = ()) -> OutputFormat:
        return output_format(self.format, self.settings.parse, kept)

    def __call__(self, paths: Sequence[Path], out: Path, rank: Rank) -> Summary:
        inputs = self._plan(find_files(paths, self.reading, out), out)
        self._advise(inputs)
        for item in inputs:
            item.store.begin(self.retry_failed)
        total, left = sum(sum(item.sizes) for item in inputs), sum(map(_Input.left, inputs))
        if left < total:
            log.info("%.0f%% of the text is annotated already.", 100 * (1 - left / total))
        if left and needs_download(self.settings):
            with one_at_a_time(out / STATE_FOLDER / "download.lock"):
                log.info("Fetching the models that are not here yet.")
                Annotator(self.settings, "cpu")
        started, first = (
            time.monotonic(),
            replace(self, settings=FirstRelease(**asdict(self.settings))),
        )
        words = first._work([item for item in inputs if item.store.version == 1], rank)
        words += self._work([item for item in inputs if item.store.version > 1], rank)
        tallies = {
            item.store.output: item.store.finish(self.layout(item.found.kept), rank.count == 1)
            for item in inputs
        }
        return Summary._of(tallies, words / (time.monotonic() - started) if left else None)

    def _plan(self, files: Sequence[Path], out: Path) -> list[_Input]:
        require(not out.is_file(), f"{out} is a file. Give `out=` a folder.")
        require_writable(out / STATE_FOLDER)
        shared = {
            "settings": chosen(replace(self.settings, model=Path(str(self.settings.model)).name)),
            "versions": model_identity(self.settings),
            "reading": chosen(self.reading) | ({"keep": list(self.keep)} if self.keep else {}),
            "output": self.format,
        }
        inputs, suffix, stems = [], self.layout().suffix, name_inputs(files, self.reading)
        by_inode = {path.stat().st_ino: path for path in stems}
        for path, stem in stems.items():
            found = survey(path, self.reading, self.keep)
            identity = shared | {"input": found.sha256}
            store = Store(out / (stem + suffix), path, identity, len(found.shard_sizes))
            if store.output.exists():
                # Of a corpus folder only these files are inputs, and the outputs may lie in it.
                with sparing([by_inode.get(store.output.stat().st_ino, path)]):
                    require_not_input(store.output)
            store.check()
            inputs.append(_Input(path, stem, found, store))
        return inputs

    def _advise(self, inputs: list[_Input]) -> None:
        if wrapped := [item.path for item in inputs if item.found.wrapped]:
            log.warning(
                "This looks hard-wrapped, and reading it by lines cuts its sentences: %s. "
                'Use `unit="paragraph"`, or `unit="running"` if no blank lines part the '
                "paragraphs.",
                some(wrapped),
            )
        if not self.keep and any(item.found.annotated for item in inputs):
            log.info(
                "The output has only the engine's tags and heads. `keep='all'` keeps the given."
            )
        if earlier := [item.store.output for item in inputs if item.store.version == 1]:
            log.warning(
                "An earlier release began %s, so its rules still apply there, such as spaCy's "
                "tags without the parser. For today's, choose another `out=`.",
                some(earlier),
            )

    def _work(self, inputs: list[_Input], rank: Rank) -> int:
        """Returns the words annotated. The other ranks are taken to be as fast as this one."""
        total, left = sum(sum(item.sizes) for item in inputs), sum(map(_Input.left, inputs))
        if not left:
            return 0
        workers = self.workers
        if workers is None and not self.ray:
            workers = 1 if rank.count > 1 else self._local_workers()
        setup = partial(self._start_worker, rank.on_this_machine * (workers or 1))
        title = "Annotating" if rank.number == 0 else None
        words, started = 0, time.monotonic()
        with (
            Pool(setup, workers, self.ray, _SHARDS_PER_WORKER, self._device) as pool,
            progress(title, total, total - left) as advance,
        ):
            for claim in rank.claims():
                handed_out: deque[tuple[_Input, Shard]] = deque()
                for result in pool.map(self._jobs(inputs, claim, handed_out)):
                    item, shard = handed_out.popleft()
                    body, tally = self._rescued(pool, (item.stem, shard.records), result)
                    item.store.save(shard.index, body, tally)
                    step = min(shard.size * rank.count, left)
                    left -= step
                    words += round(tally.counts["words"] * step / shard.size)
                    advance(step, f"{words / (time.monotonic() - started):,.0f} words/s")
        return words

    def _jobs(
        self, inputs: list[_Input], claim: Callable[[int], bool], handed_out: deque
    ) -> Iterator[Job]:
        first = 0
        for item in inputs:
            wanted = {i for i in range(len(item.sizes)) if claim(first + i) and item.store.lacks(i)}
            first += len(item.sizes)
            if not wanted:
                continue
            for shard, size in zip_longest(shards(item.path, self.reading, self.keep), item.sizes):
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
            failed = replace(unannotated(records[0])[0], error=f"the worker died ({result.cause})")
            return self._render([failed], job)
        halves = [(stem, records[: len(records) // 2]), (stem, records[len(records) // 2 :])]
        results = zip(halves, pool.map(halves), strict=True)
        (first, tally), (second, more) = (self._rescued(pool, *pair) for pair in results)
        tally.add(more)
        return first + self.layout().separator.encode() + second, tally

    @property
    def _device(self) -> str:
        """spaCy takes a GPU only when asked."""
        return "cpu" if (self.settings.engine, self.device) == ("spacy", "auto") else self.device

    def _local_workers(self) -> int:
        if self._device == "cpu":
            return cpu_count()
        from textkiln._support.devices import gpu_count

        return gpu_count(self.device) or cpu_count()

    def _start_worker(self, first: int, number: int) -> Callable[[Job], Rendered]:
        annotator = Annotator(self.settings, self.device, first + number)
        return lambda job: self._render(annotator(job[1]), job)

    def _render(self, records: list[Record], job: Job) -> Rendered:
        layout, (stem, sources) = self.layout(), job
        pairs = zip(records, sources, strict=True)
        body = layout.separator.join(layout.render(r, self.settings, stem, s) for r, s in pairs)
        return body.encode(errors="backslashreplace"), Tally.of(records)
