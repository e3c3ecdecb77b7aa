from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from textkiln._support.progress import log, printable
from textkiln.annotation.settings import FormatName, Reading, Settings
from textkiln.cli.common import Device, Ray, Workers
from textkiln.cli.output import print_table

_COUNTS = ("records", "sentences", "words", "failed")
_FILES_SHOWN, _CAUSES_SHOWN = 20, 5
_READING = Parameter(name="*", group="Reading the files", consume_multiple=True, negative=())


def annotate(
    *files: Path,
    out: Path,
    format: FormatName = "jsonl",
    workers: Workers = None,
    ray: Ray = None,
    device: Device = "auto",
    retry_failed: bool = False,
    settings: Annotated[Settings, Parameter(name="*", group="Annotation")] = Settings(),
    reading: Annotated[Reading, _READING] = Reading(),
) -> int:
    """Split a corpus into sentences and words, with lemmas and tags.

    Run the same command again to finish a run that was stopped.

    Parameters
    ----------
    files
        Text or CoNLL-U files, tables with --text, or folders of them; compressed or not.
    out
        The folder to write to, one file for each input.
    format
        The output's format.
    retry_failed
        Try the records that failed in an earlier run again.
    """
    from textkiln.annotation.corpus import annotate_files
    from textkiln.annotation.launch import Rank

    options = asdict(settings) | asdict(reading)
    options |= {"workers": workers, "ray": ray, "device": device, "retry_failed": retry_failed}
    summary = annotate_files(files, out, format=format, **options)
    failed = [file for file in summary.files if file.failed]
    if Rank.from_environment().number == 0:
        if summary.words_per_second:
            print(f"Annotated {summary.words_per_second:,.0f} words a second.")
        rows = [[str(f.output), *(getattr(f, name) for name in _COUNTS)] for f in summary.files]
        if len(rows) > _FILES_SHOWN:
            totals = map(sum, list(zip(*rows, strict=True))[1:])
            rows[_FILES_SHOWN:] = [[f"All {len(rows):,} files", *totals]]
        print_table(("File", *(name.capitalize() for name in _COUNTS)), rows)
        if summary.causes:
            print("The commonest causes of failure:")
        for cause, records in list(summary.causes.items())[:_CAUSES_SHOWN]:
            print(f"{records:>8,}  {printable(cause)}")
        for file in failed[:_FILES_SHOWN]:
            for failure in file.failures:
                log.warning("%s, %s", file.output, failure)
        if failed:
            log.info("To try those again, repeat this command with --retry-failed.")
    return int(bool(failed))
