"""Before any work: survey each input, check its output, and say what the user should know."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from textkiln._support.atomic import require_writable
from textkiln._support.inputs import require_distinct
from textkiln._support.phrases import some
from textkiln._support.progress import log
from textkiln._support.storage import chosen
from textkiln.annotation.engine import model_identity
from textkiln.annotation.formats import output_format
from textkiln.annotation.inputs import find_files, name_inputs
from textkiln.annotation.settings import Reading, Settings
from textkiln.annotation.sources import Survey, survey
from textkiln.annotation.store import STATE_FOLDER, Store
from textkiln.errors import require


@dataclass(frozen=True)
class Input:
    path: Path
    stem: str
    found: Survey
    store: Store

    def left(self) -> int:
        sizes = enumerate(self.found.shard_sizes)
        return sum(size for index, size in sizes if self.store.lacks(index))


def plan(
    paths: Sequence[Path], out: Path, settings: Settings, reading: Reading, format: str
) -> list[Input]:
    """Changes nothing, so that a refusal of any file leaves all as they were."""
    require(not out.is_file(), f"{out} is a file. Give `out=` a folder.")
    require_writable(out / STATE_FOLDER)
    stems = name_inputs(find_files(paths, reading, out), reading)
    suffix = output_format(format, settings.parse).suffix
    require_distinct((out / (stem + suffix) for stem in stems.values()), stems)
    shared = {
        "settings": chosen(replace(settings, model=Path(str(settings.model)).name)),
        "versions": model_identity(settings),
        "reading": chosen(reading),
        "output": format,
    }
    inputs = []
    for path, stem in stems.items():
        found = survey(path, reading)
        identity = shared | {"input": found.sha256}
        store = Store(out / (stem + suffix), path, identity, len(found.shard_sizes))
        store.check()
        inputs.append(Input(path, stem, found, store))
    if wrapped := [item.path for item in inputs if item.found.wrapped]:
        log.warning(
            "This looks hard-wrapped, and reading it by lines cuts its sentences: %s. Use "
            '`unit="paragraph"`, or `unit="running"` if no blank lines part the paragraphs.',
            some(wrapped),
        )
    if not reading.keep and any(item.found.annotated for item in inputs):
        log.info("The output has only the engine's tags and heads. `keep='all'` keeps the given.")
    return inputs
