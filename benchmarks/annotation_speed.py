"""Annotation against spaCy's own multiprocessing and a Stanza script: speed, scores and memory.

Times are of whole processes: starting, loading and writing JSON are included on both sides.
"""

import argparse
import json
import os
import random
import string
import subprocess
import sys
import tempfile
import time
from functools import partial
from itertools import cycle, islice, pairwise
from pathlib import Path

from common import data, in_own_process, peak_megabytes, print_header, print_row, run_command

SPACY = os.environ.get("TEXTKILN_SPACY_MODEL", "en_core_web_sm")
STANZA = os.environ.get("TEXTKILN_STANZA_MODEL")


def load_spacy(**options):
    import spacy

    folder = next(Path(SPACY).glob("*/config.cfg"), None)
    return spacy.load(folder.parent if folder else SPACY, **options)


def load_stanza(processors, **options):
    import stanza

    paths = {f"{p}_model_path": f"{STANZA}/en/{p}/tiny.pt" for p in processors.split(",")}
    paths["constituency_pretrain_path"] = f"{STANZA}/en/pretrain/tiny.pt"
    options |= {"processors": processors, "download_method": None, "verbose": False}
    return stanza.Pipeline("en", STANZA, **paths, **options)


def spacy_peer(corpus, out, flags):
    fast, dependencies = "--fast" in flags, "--dependencies" in flags
    nlp = load_spacy(exclude=["ner", "parser" if fast else "senter"])
    if fast:
        nlp.enable_pipe("senter")

    def word(token):
        tags = {
            "lemma": token.lemma_,
            "upos": token.pos_,
            "xpos": token.tag_,
            "feats": str(token.morph),
        }
        link = {"head": token.head.i, "deprel": token.dep_} if dependencies else {}
        return {
            "text": token.text,
            **tags,
            "start": token.idx,
            "end": token.idx + len(token),
            **link,
        }

    with open(corpus, encoding="utf-8") as lines, open(out, "w", encoding="utf-8") as file:
        for document in nlp.pipe(
            (line.rstrip("\n") for line in lines), n_process=2, batch_size=256
        ):
            sentences = [{"text": s.text, "words": [word(t) for t in s]} for s in document.sents]
            print(json.dumps({"text": document.text, "sentences": sentences}), file=file)


def stanza_peer(corpus, out, _):
    """Tags in bulk, as the better scripts do, and parses each sentence with a second pipeline."""
    tagger, parser = (load_stanza(f"tokenize,mwt,pos,{last}") for last in ("lemma", "constituency"))
    lines = Path(corpus).read_text("utf-8").splitlines()
    with open(out, "w", encoding="utf-8") as file:
        for start in range(0, len(lines), 256):
            for document in tagger.bulk_process(lines[start : start + 256]):
                sentences = [
                    {
                        "words": s.to_dict(),
                        "parse": [str(p.constituency) for p in parser(s.text).sentences],
                    }
                    for s in document.sentences
                ]
                print(json.dumps(sentences), file=file)


def peer_seconds(name, corpus, flags):
    """spaCy's processes do best with one thread each."""
    threads = {"OMP_NUM_THREADS": "1"} if name == "spacy_peer" else {}
    started = time.perf_counter()
    call = f"from annotation_speed import *; {name}({str(corpus)!r}, {f'{corpus}.out'!r}, {flags})"
    subprocess.run(
        [sys.executable, "-c", call],
        check=True,
        cwd=Path(__file__).parent,
        env=os.environ | threads,
    )
    return time.perf_counter() - started


def ours(corpus, *options):
    with tempfile.TemporaryDirectory() as out:
        output, seconds, megabytes = run_command(
            "annotate", corpus, "--out", out, "--device", "cpu", *options
        )
    return int(output.split()[-2].replace(",", "")), seconds, megabytes


def corpus(folder, copies, joiner="\n"):
    path = Path(folder) / "corpus.txt"
    text = data("ud-ewt/test.txt").read_text("utf-8") * copies
    path.write_text(text.replace("\n", joiner), "utf-8")
    return path


def best_of_turns(contestants, turns):
    """In turns, so that a drift in the machine's speed falls on all alike."""
    return map(min, zip(*([run() for run in contestants] for _ in range(turns)), strict=True))


def peers(folder, quick=False):
    cases = [
        ("spaCy, tags", "spacy_peer", 1 if quick else 10, SPACY, ()),
        ("spaCy, tags with `--fast`", "spacy_peer", 10, SPACY, ("--fast",)),
        ("Tiny Stanza, tags and trees", "stanza_peer", 1, STANZA, ("--parse",)),
    ]
    print_header("Words/s", "Words", "textkiln", "Peer", "Ratio")
    for name, peer, copies, model, flags in cases[: 1 if quick else None]:
        path, turns = corpus(folder, copies), 1 if copies == 1 else 2
        (seconds, words), theirs = best_of_turns(
            [
                partial(timed, path, "--model", model, *flags),
                partial(peer_seconds, peer, path, flags),
            ],
            turns,
        )
        rates = (f"{words / taken:,.0f}" for taken in (seconds, theirs))
        print_row(name, f"{words:,}", *rates, f"{theirs / seconds:.2f}")


def timed(*arguments):
    words, seconds, _ = ours(*arguments)
    return seconds, words


def workers(folder):
    run = partial(timed, corpus(folder, 20), "--model", SPACY, "--workers")
    (one, words), (two, _) = best_of_turns([partial(run, 1), partial(run, 2)], 2)
    print_header("Words", "Seconds with one worker", "With two", "Ratio")
    print_row(f"{words:,}", f"{one:.0f}", f"{two:.0f}", f"{one / two:.2f}")


def spacy_on_given_words(sentences):
    from spacy.tokens import Doc

    nlp = load_spacy(exclude=["ner"])
    documents = (
        Doc(
            nlp.vocab,
            [word.text for word in words],
            [*(a.end != b.start for a, b in pairwise(words)), False],
            sent_starts=[word is words[0] for word in words],
        )
        for words in sentences
    )
    for token in (token for document in nlp.pipe(documents) for token in document):
        link = (0, "root") if token.head == token else (token.head.i + 1, token.dep_)
        yield token.lemma_, token.pos_, token.tag_, *link


def stanza_on_given_words(sentences):
    nlp = load_stanza("tokenize,pos,lemma,depparse", tokenize_pretokenized=True)
    for word in nlp([[word.text for word in words] for words in sentences]).iter_words():
        yield word.lemma, word.upos, word.xpos, word.head, word.deprel


def scores(folder):
    """By the official script. The plain engine's values are written into the same rows."""
    from udtools.udeval import evaluate, load_conllu_file

    from textkiln.annotation.treebank import Given

    gold, metrics = data("ud-ewt/en_ewt-ud-test.conllu"), ("UPOS", "XPOS", "Lemmas", "UAS", "LAS")
    given = list(map(Given.read, gold.read_text("utf-8").strip().split("\n\n")))
    sentences = [[w for token in one.tokens(())[1] for w in token.words] for one in given]
    print_header("EWT test", *metrics)
    for name, model, plain in (
        ("spaCy", SPACY, spacy_on_given_words),
        ("Tiny Stanza", STANZA, stanza_on_given_words),
    ):
        flags = ("--format", "conllu", "--dependencies", "--model", model)
        run_command("annotate", gold, "--out", folder, *flags)
        rows = (row for one in given for row in one.rows if row[0].isdigit())
        for row, values in zip(rows, plain(sentences), strict=True):
            row[2:5], row[6:8] = values[:3], map(str, values[3:])
        (theirs := Path(folder) / "plain.conllu").write_text(
            "".join("".join("\t".join(row) + "\n" for row in one.rows) + "\n" for one in given),
            "utf-8",
        )
        for title, path in (
            (f"{name}, through textkiln", Path(folder) / gold.name),
            (f"{name} alone", theirs),
        ):
            found = evaluate(load_conllu_file(str(gold)), load_conllu_file(str(path)))
            print_row(title, *(f"{100 * found[metric].f1:.2f}" for metric in metrics))


def peak_of_annotate(lines):
    """From Python, in one process, with ten new words in each line."""
    from textkiln import annotate

    draw = random.Random(0)
    texts = (
        " ".join("".join(draw.choices(string.ascii_lowercase, k=9)) for _ in range(10))
        for _ in range(lines)
    )
    words = sum(len(s.words) for r in annotate(texts, model=SPACY, fast=True) for s in r.sentences)
    return words, peak_megabytes()


def memory(folder):
    print_header("Memory", "Words", "Peak MB of a process")
    for lines in (10_000, 100_000):
        words, megabytes = in_own_process(peak_of_annotate, lines)
        print_row("spaCy in `annotate()`, every word new", f"{words:,}", f"{megabytes:,.0f}")
    words = islice(cycle("the cat and the dog with a".split()), 20_000)
    rows = (f"{number}\t{word}" + "\t_" * 8 + "\n" for number, word in enumerate(words, 1))
    (sentence := Path(folder) / "sentence.conllu").write_text("".join(rows))
    for name, *arguments in (
        (
            "One sentence, tiny Stanza with dependencies and trees",
            sentence,
            "--model",
            STANZA,
            "--dependencies",
            "--parse",
        ),
        ("One sentence, spaCy with dependencies", sentence, "--model", SPACY, "--dependencies"),
        ("One line of 5 MB, spaCy", corpus(folder, 41, " "), "--model", SPACY, "--fast"),
    ):
        words, _, megabytes = ours(*arguments)
        print_row(name, f"{words:,}", f"{megabytes:,.0f}")


PARTS = {part.__name__: part for part in (peers, workers, scores, memory)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--quick", action="store_true", help="only spaCy, on a small corpus")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if arguments.quick:
            peers(scratch, quick=True)
        for part in [] if arguments.quick else arguments.parts:
            PARTS[part](scratch)
