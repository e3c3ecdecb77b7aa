import gzip
import json
import os
import shutil
import textwrap

import psutil
import pytest
from support.network import write_table
from support.processes import ENVIRONMENT, finish, in_own_network, start, torchrun, wait_until
from support.tiny import tickets

from textkiln._support.workers.pool import Pool
from textkiln.cli.app import run


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    path = tmp_path_factory.mktemp("corpus") / "corpus.txt"
    path.write_text("\n".join(tickets()[0] * 12) + "\n")
    return path


@pytest.fixture(scope="module")
def expected(corpus, stanza_model, tmp_path_factory):
    out = tmp_path_factory.mktemp("expected")
    assert (
        run(["annotate", str(corpus), "--model", stanza_model, "--out", str(out), "--workers", "1"])
        == 0
    )
    return (out / "corpus.jsonl").read_bytes()


@pytest.fixture
def command(corpus, stanza_model, tmp_path):
    return ("annotate", corpus, "--model", stanza_model, "--out", tmp_path)


@pytest.fixture(scope="module")
def others(spacy_model, tmp_path_factory):
    """For the other kinds of input: the arguments, the output's name, and its bytes."""
    folder, texts = tmp_path_factory.mktemp("others"), tickets()[0] * 6
    write_table(folder / "a.csv", [("id", "text"), *enumerate(texts)])
    (folder / "books").mkdir()
    book = "\n\n".join(textwrap.fill(text, 30) for text in texts)
    (folder / "books" / "b.txt.gz").write_bytes(gzip.compress(book.encode()))
    runs = {
        "a.parquet": (folder / "a.csv", "--text", "text", "--keep", "id", "--format", "parquet"),
        "b.conllu": (folder / "books", "--unit", "paragraph", "--format", "conllu", "--fast"),
        "b.json": (folder / "b.conllu", "--format", "babylm", "--keep", "upos"),
    }
    runs = {name: [*map(str, own), "--model", str(spacy_model)] for name, own in runs.items()}
    for own in runs.values():
        assert run(["annotate", *own, "--out", str(folder), "--workers", "1"]) == 0
    return [(own, name, (folder / name).read_bytes()) for name, own in runs.items()]


def shards_in(folder):
    return list(folder.glob(".textkiln/*/*.shard"))


@pytest.mark.slow
def test_a_killed_worker_is_replaced(command, expected, tmp_path):
    process = start("-m", "textkiln", *command, "--workers", 2)
    wait_until(lambda: shards_in(tmp_path), process)
    psutil.Process(process.pid).children()[0].kill()
    _, err = process.communicate()
    assert (process.returncode, "A worker died" in err) == (0, True)
    assert (tmp_path / "corpus.jsonl").read_bytes() == expected


@pytest.mark.slow
def test_a_killed_run_is_finished_by_other_workers(cli, command, expected, tmp_path):
    process = start("-m", "textkiln", *command, "--workers", 1)
    wait_until(lambda: len(shards_in(tmp_path)) > 1, process)
    workers = psutil.Process(process.pid).children()
    process.kill()
    process.communicate()  # returns only when the worker has let go of the pipes too
    assert len(workers) == 1
    assert not (tmp_path / "corpus.jsonl").exists()
    assert "annotated already" in cli(*command, "--workers", 2).err
    assert (tmp_path / "corpus.jsonl").read_bytes() == expected
    assert not shards_in(tmp_path)


@pytest.mark.slow
def test_other_inputs_and_formats_after_a_kill(cli, others, tmp_path):
    for arguments, name, expected in others:
        command = ("annotate", *arguments, "--out", tmp_path)
        process = start("-m", "textkiln", *command, "--workers", 1)
        wait_until(lambda: shards_in(tmp_path), process)
        process.kill()
        process.communicate()
        assert not (tmp_path / name).exists()
        assert "annotated already" in cli(*command, "--workers", 2).err
        assert (tmp_path / name).read_bytes() == expected


@pytest.mark.slow
def test_three_torchrun_ranks(command, expected, tmp_path):
    assert torchrun(3, "-m", "textkiln", *command).count("corpus.jsonl") == 1
    assert (tmp_path / "corpus.jsonl").read_bytes() == expected


@pytest.mark.slow
def test_two_ray_nodes_one_of_which_is_killed(corpus, stanza_model, expected, others, tmp_path):
    more = json.dumps([arguments for arguments, _, _ in others])
    in_own_network("-m", "support.on_two_ray_nodes", corpus, stanza_model, tmp_path, more)
    for _, name, written in others:
        assert (tmp_path / "others" / name).read_bytes() == written
    for name in ("whole", "lost"):
        assert (tmp_path / name / "corpus.jsonl").read_bytes() == expected


def test_a_slurm_rank_whose_peers_never_start_drops_nothing(corpus, blank_spacy, tmp_path):
    slurm = {"SLURM_PROCID": "2", "SLURM_STEP_NUM_TASKS": "4"}
    arguments = ("annotate", corpus, "--model", blank_spacy, "--out", tmp_path)
    finish(start("-m", "textkiln", *arguments, env=ENVIRONMENT | slurm))
    records = map(json.loads, (tmp_path / "corpus.jsonl").read_text().splitlines())
    assert [record["text"] for record in records] == corpus.read_text().splitlines()


@pytest.mark.slow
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


@pytest.mark.slow
def test_a_record_that_kills_workers_is_isolated(cli, blank_spacy, tmp_path, monkeypatch):
    def fragile_pool(setup, *arguments):
        def fragile_setup(number):
            work = setup(number)
            return lambda job: os._exit(9) if "poison" in str(job[1]) else work(job)

        return Pool(fragile_setup, *arguments)

    (tmp_path / "a.txt").write_text("fine\npoison\n")
    command = ("annotate", tmp_path / "a.txt", "--model", blank_spacy, "--out", tmp_path / "out")
    with monkeypatch.context() as patch:
        patch.setattr("textkiln.annotation.runner.Pool", fragile_pool)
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
