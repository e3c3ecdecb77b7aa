"""Small files share a worker's batch, and each still gets what it would get alone."""

import os

import pytest
from support import tiny
from support.annotation import WorkerHere

from textkiln import annotate_files
from textkiln._support.workers.protocol import WorkerDiedError

LINES = tiny.tickets()[0][:40]


@pytest.fixture
def corpus(tmp_path):
    (folder := tmp_path / "corpus").mkdir()
    for number in range(20):
        (folder / f"{number:02}.txt").write_text("\n".join(LINES[2 * number : 2 * number + 2]))
    return folder


def outputs(folder):
    return {path.name: path.read_bytes() for path in folder.glob("[0-9]*")}


@pytest.mark.parametrize("format", ["conllu", "babylm"])
def test_together_as_alone(format, corpus, spacy_model, tmp_path, monkeypatch):
    asked, ask = [], WorkerHere.ask
    monkeypatch.setattr(WorkerHere, "ask", lambda own, job: asked.append(job) or ask(own, job))
    annotate_files(corpus, tmp_path / "together", model=spacy_model, format=format)
    assert len(asked) == 2  # to start, and to work
    monkeypatch.setattr("textkiln.annotation.runner.SHARD_BYTES", 1)
    annotate_files(corpus, tmp_path / "alone", model=spacy_model, format=format)
    assert len(asked) == 2 + 21
    assert outputs(tmp_path / "together") == outputs(tmp_path / "alone") != {}


def test_a_record_that_kills_its_worker_fails_alone(corpus, blank_spacy, tmp_path, monkeypatch):
    def dying(own, job, ask=WorkerHere.ask):
        if LINES[7] in repr(job):
            raise WorkerDiedError("on purpose")
        return ask(own, job)

    monkeypatch.setattr(WorkerHere, "ask", dying)
    summary = annotate_files(corpus, tmp_path / "out", model=blank_spacy)
    assert [own.failed for own in summary.files] == [number == 3 for number in range(20)]
    assert {own.records for own in summary.files} == {2}


def test_a_full_disk_stops_the_run_and_the_next_one_ends_it(corpus, blank_spacy, tmp_path):
    def no_room(draft, target, replace=os.replace):
        if str(target).endswith("07.jsonl"):
            raise OSError(28, "No space left on device")
        replace(draft, target)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "replace", no_room)
        with pytest.raises(OSError, match=r"Cannot write .*07\.jsonl"):
            annotate_files(corpus, tmp_path / "out", model=blank_spacy)
    (left := tmp_path / "out/.07.jsonl.0123abcd.partial").touch()
    annotate_files(corpus, tmp_path / "out", model=blank_spacy)
    assert (len(outputs(tmp_path / "out")), left.exists()) == (20, False)
