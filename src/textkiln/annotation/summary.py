"""What a run counts, and what it reports at its end."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from textkiln.annotation.records import Record

_FAILURES_LISTED, _CAUSES_KEPT = 5, 50


@dataclass
class Tally:
    counts: Counter[str] = field(default_factory=Counter)  # records, sentences, words and failed
    failures: list[str] = field(default_factory=list)  # the first few
    causes: Counter[str] = field(default_factory=Counter)

    @classmethod
    def of(cls, records: Sequence[Record]) -> Self:
        failed = {record.line: record.error for record in records if record.error}
        counts = Counter(
            records=len(records),
            sentences=sum(len(record.sentences) for record in records),
            words=sum(len(sentence.words) for record in records for sentence in record.sentences),
            failed=sum(bool(record.error) for record in records),
        )
        # Messages of one cause differ in their sizes and positions.
        causes = Counter(re.sub(r"\d+", "N", error)[:200] for error in failed.values())
        return cls(counts, [f"line {line}: {error}" for line, error in failed.items()], causes)

    def add(self, other: "Tally") -> None:
        self.counts.update(other.counts)
        self.failures = (self.failures + other.failures)[:_FAILURES_LISTED]
        self.causes = Counter(dict((self.causes + other.causes).most_common(_CAUSES_KEPT)))

    def fields(self) -> dict[str, Any]:
        return {"counts": self.counts, "failures": self.failures, "causes": self.causes}

    @classmethod
    def read(cls, fields: dict[str, Any]) -> Self:
        return cls(Counter(fields["counts"]), fields["failures"], Counter(fields.get("causes", {})))


@dataclass(frozen=True)
class FileSummary:
    """One output file. `failures` describes the first few of its `failed` records."""

    output: Path
    records: int
    sentences: int
    words: int
    failed: int
    failures: list[str]


@dataclass(frozen=True)
class Summary:
    """What `annotate_files` returns.

    Attributes:
        files: One for each input file.
        words_per_second: Of this call's work, with loading the models; None if none was left.
        causes: The causes of failure with their numbers of records, the commonest first.
    """

    files: list[FileSummary]
    words_per_second: float | None
    causes: dict[str, int]

    @classmethod
    def _of(cls, tallies: dict[Path, Tally], rate: float | None) -> Self:
        whole, names = Tally(), ("records", "sentences", "words", "failed")
        files = []
        for path, tally in tallies.items():
            whole.add(tally)
            counts = {name: tally.counts[name] for name in names}
            files.append(FileSummary(path, failures=tally.failures, **counts))
        return cls(files, rate, dict(whole.causes.most_common()))
