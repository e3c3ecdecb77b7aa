from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

from textkiln.annotation.settings import Reading, Settings
from textkiln.cli.common import Device, Ray, Workers, print_table
from textkiln.progress import log

_COUNTS = ("records", "sentences", "words", "failed")


def annotate(
    *files: Path,
    out: Path,
    format: Literal["jsonl", "conllu", "babylm"] = "jsonl",
    workers: Workers = None,
    ray: Ray = None,
    device: Device = "auto",
    retry_failed: bool = False,
    settings: Annotated[Settings, Parameter(name="*", group="Annotation")] = Settings(),
    reading: Annotated[Reading, Parameter(name="*", group="Reading")] = Reading(),
) -> int:
    """Split text into sentences and words, with lemmas, tags and exact offsets.

    Run the same command again to finish a run that was stopped.

    Parameters
    ----------
    files
        Text files, compressed or not, or tables with --text.
    out
        The folder to write to, one file for each input.
    format
        Of the output.
    retry_failed
        Try the records that failed in an earlier run again.
    """
    from textkiln.annotation.launch import Rank
    from textkiln.annotation.runner import Run

    rank = Rank.from_environment()
    run = Run(settings.resolved(), reading, format, device, workers, ray, retry_failed)
    tallies = run(files, out, rank)
    if rank.number == 0:
        print_table(
            ("File", *(name.capitalize() for name in _COUNTS)),
            ([str(path), *(t.counts[name] for name in _COUNTS)] for path, t in tallies.items()),
        )
        for path, tally in tallies.items():
            for failure in tally.failures:
                log.warning("%s, %s", path, failure)
    return int(any(tally.counts["failed"] for tally in tallies.values()))
