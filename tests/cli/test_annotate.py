"""The command. Only the slow tests start workers as processes."""

import gzip
import json
import shutil
import textwrap

import psutil
import pytest
from support.annotation import WorkerHere, keep_workers_here
from support.network import write_table
from support.processes import in_own_network, start, torchrun, wait_until
from support.tiny import tickets

from textkiln._support.workers.protocol import WorkerDiedError
from textkiln.annotation.store import Store
from textkiln.cli.app import run


@pytest.fixture(autouse=True)
def _workers_here(monkeypatch):
    keep_workers_here(monkeypatch)


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    """Spaces, which cost the engine nothing, make it a dozen shards."""
    path = tmp_path_factory.mktemp("corpus") / "corpus.txt"
    path.write_text("".join(f"{text:300}\n" for text in tickets()[0] * 3))
    return path


@pytest.fixture(scope="module")
def expected(corpus, stanza_model, tmp_path_factory):
    out = tmp_path_factory.mktemp("expected")
    with pytest.MonkeyPatch.context() as patch:
        keep_workers_here(patch)
        assert run(["annotate", str(corpus), "--model", stanza_model, "--out", str(out)]) == 0
    return (out / "corpus.jsonl").read_bytes()


@pytest.fixture
def command(corpus, stanza_model, tmp_path):
    return ("annotate", corpus, "--model", stanza_model, "--out", tmp_path)


def shards_in(folder):
    return list(folder.glob(".textkiln/*/*.shard"))


@pytest.mark.slow
def test_a_killed_worker_is_replaced_and_a_killed_run_is_finished(cli, command, expected, tmp_path):
    process = start("-m", "textkiln", *command, "--workers", 2, fresh=True)
    wait_until(lambda: shards_in(tmp_path), process)
    psutil.Process(process.pid).children()[0].kill()
    assert any("A worker died" in line for line in process.stderr)
    done = len(shards_in(tmp_path))
    wait_until(lambda: len(shards_in(tmp_path)) > done, process)
    assert psutil.Process(process.pid).children()
    process.kill()
    process.communicate(timeout=100)  # returns only when the workers have let go of the pipes too
    assert not (tmp_path / "corpus.jsonl").exists()
    assert "annotated already" in cli(*command).err
    assert (tmp_path / "corpus.jsonl").read_bytes() == expected
    assert not shards_in(tmp_path)


def test_other_inputs_and_formats_after_a_stop(cli, spacy_model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("textkiln.annotation.sources.SHARD_BYTES", 600)
    texts, save = tickets()[0][:30], Store.save
    write_table("a.csv", [("id", "text"), *enumerate(texts)])
    (tmp_path / "books").mkdir()
    book = "\n\n".join(textwrap.fill(text, 30) for text in texts)
    (tmp_path / "books" / "b.txt.gz").write_bytes(gzip.compress(book.encode()))

    def stop_at_the_second(store, index, *shard):
        if index:
            raise KeyboardInterrupt
        save(store, index, *shard)

    for name, arguments in {
        "a.parquet": "a.csv --text text --keep id --format parquet",
        "b.conllu": "books --unit paragraph --format conllu --fast",
        "b.json": "whole/b.conllu --format babylm --keep upos",
    }.items():
        command = ("annotate", *arguments.split(), "--model", spacy_model, "--out")
        assert cli(*command, "whole").status == 0
        with monkeypatch.context() as patch:
            patch.setattr(Store, "save", stop_at_the_second)
            assert cli(*command, ".").status == 130
        assert not (tmp_path / name).exists()
        assert "annotated already" in cli(*command, ".").err
        assert (tmp_path / name).read_bytes() == (tmp_path / "whole" / name).read_bytes()


@pytest.mark.slow
def test_three_torchrun_ranks(command, expected, tmp_path):
    assert torchrun(3, "-m", "textkiln", *command).count("corpus.jsonl") == 1
    assert (tmp_path / "corpus.jsonl").read_bytes() == expected


@pytest.mark.slow
def test_two_ray_nodes_one_of_which_is_killed(corpus, stanza_model, expected, tmp_path):
    in_own_network("-m", "support.on_two_ray_nodes", corpus, stanza_model, tmp_path)
    assert (tmp_path / "corpus.jsonl").read_bytes() == expected


def test_a_slurm_rank_whose_peers_never_start_drops_nothing(
    cli, corpus, blank_spacy, tmp_path, monkeypatch
):
    monkeypatch.setenv("SLURM_PROCID", "2")
    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", "4")
    result = cli("annotate", corpus, "--model", blank_spacy, "--out", tmp_path)
    assert (result.status, result.out) == (0, "")  # The first rank speaks for all.
    records = map(json.loads, (tmp_path / "corpus.jsonl").read_text().splitlines())
    assert [record["text"] for record in records] == corpus.read_text().splitlines()


def test_a_rerun_does_only_what_changed(cli, blank_spacy, tmp_path):
    (tmp_path / "a.txt").write_text("Hi there.\u2028Bye.\n\n")
    (tmp_path / "b.txt").write_text("")
    out = tmp_path / "out"
    command = (
        "annotate",
        tmp_path / "a.txt",
        tmp_path / "b.txt",
        "--model",
        blank_spacy,
        "--out",
        out,
    )
    assert cli(*command).status == 0
    first, blank = map(json.loads, (out / "a.jsonl").read_text().splitlines())
    assert blank == {"line": 2, "text": "", "sentences": []}
    assert list(first["sentences"][1]) == ["text", "start", "end", "words"]
    word = {"id": 1, "text": "Bye", "start": 10, "end": 13}
    assert first["sentences"][1]["words"][0] == word | dict.fromkeys(
        ("lemma", "upos", "xpos", "feats")
    )
    written = (out / "a.jsonl").stat().st_mtime_ns
    (tmp_path / "b.txt").write_text("New.\n")
    assert cli(*command).status == 0
    assert (out / "a.jsonl").stat().st_mtime_ns == written
    assert "New." in (out / "b.jsonl").read_text()
    assert cli(*command, "--max-tokens", 1).status == 0
    assert (out / "a.jsonl").read_text().count('"words"') == 3


def test_a_record_that_kills_workers_is_isolated(cli, blank_spacy, tmp_path, monkeypatch):
    def fragile(worker, request, ask=WorkerHere.ask):
        if isinstance(request, list) and "poison" in str(request[0][1]):
            raise WorkerDiedError("exit status 9")
        return ask(worker, request)

    (tmp_path / "a.txt").write_text("fine\npoison\n")
    command = ("annotate", tmp_path / "a.txt", "--model", blank_spacy, "--out", tmp_path / "out")
    with monkeypatch.context() as patch:
        patch.setattr(WorkerHere, "ask", fragile)
        result = cli(*command)
    assert (result.status, "line 2: the worker died" in result.err) == (1, True)
    fine, poison = map(json.loads, (tmp_path / "out" / "a.jsonl").read_text().splitlines())
    assert (len(fine["sentences"]), poison["text"], "died" in poison["error"]) == (
        1,
        "poison",
        True,
    )
    assert cli(*command).status == 1
    assert cli(*command, "--retry-failed").status == 0


def test_babylm(cli, stanza_model, tmp_path):
    (tmp_path / "a.train").write_text("I don't know.\n" + " " * 20_000 + "\nYes.\n")
    options = ("--model", stanza_model, "--out", tmp_path, "--format", "babylm", "--workers", 1)
    assert cli("annotate", tmp_path / "a.train", *options, "--parse").status == 0
    first, blank, _ = json.loads((tmp_path / "a_parsed.json").read_text())
    assert blank == {"sent_annotations": []}
    (sentence,) = first["sent_annotations"]
    assert list(sentence) == ["sent_text", "constituency_parse", "word_annotations"]
    assert sentence["constituency_parse"].startswith("(ROOT (ROOT (")
    fields = ["id", "text", "lemma", "upos", "xpos", "feats", "start_char", "end_char"]
    assert [list(word) for word in sentence["word_annotations"]] == [fields] * 5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--engine", "spacy", "--parse"), "--engine stanza"),
        (("--model", "xx_core_news_sm"), "python -m spacy download xx_core_news_sm"),
        (("--model", "no/such/folder"), "no folder of models"),
        (("--engine", "stanza", "--model", ".", "--lang", "xx"), "no folder 'xx'"),
        (("--engine", "spacy", "--workers", 0), "1 or more"),
    ],
)
def test_mistakes(options, message, cli, tmp_path):
    (tmp_path / "a.txt").write_text("Hello.\n")
    result = cli("annotate", tmp_path / "a.txt", "--out", tmp_path / "out", *options)
    assert (result.status, message in result.err, "Traceback" in result.err) == (2, True, False)


def test_other_files_are_never_overwritten(cli, blank_spacy, tmp_path):
    (tmp_path / "a.jsonl").write_text('{"text": "Hello."}\n')
    command = ("annotate", "--model", blank_spacy, "--text", "text", "--out")
    assert "would overwrite" in cli(*command, tmp_path, tmp_path / "a.jsonl").err
    (tmp_path / "a.csv").write_text("text\nHello.\n")
    assert "not written by annotate" in cli(*command, tmp_path, tmp_path / "a.csv").err
    assert cli(*command, tmp_path / "out", tmp_path / "a.jsonl").status == 0
    other = shutil.copy(tmp_path / "out" / "a.jsonl", tmp_path / "a.json")
    other.write_text('{"text": "Other."}\n')
    assert "is the annotation of" in cli(*command, tmp_path / "out", other).err
