"""Annotation against spaCy's own multiprocessing and a Stanza script: speed, scores and memory.

Times are of whole processes: starting, loading and writing JSON are included on both sides.
"""

import json
import os
import random
import string
import tempfile
import time
from functools import partial
from itertools import cycle, islice, pairwise
from pathlib import Path

from harness import main, remembered, size
from processes import in_own_process, output_of, peak_megabytes, run_command
from sets import data


def model_in(variable):
    return os.environ.get(variable) and os.path.abspath(os.environ[variable])


SPACY = model_in("TEXTKILN_SPACY_MODEL") or "en_core_web_sm"
STANZA = model_in("TEXTKILN_STANZA_MODEL")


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


def peer_seconds(peer, corpus, flags):
    """spaCy's processes do best with one thread each."""
    started, threads = time.perf_counter(), {"OMP_NUM_THREADS": "1"} if peer is spacy_peer else {}
    in_own_process(peer, corpus, f"{corpus}.out", flags, variables=threads)
    return time.perf_counter() - started


def ours(corpus, *options):
    with tempfile.TemporaryDirectory() as out:
        output, seconds, megabytes = run_command(
            "annotate", corpus, "--out", out, "--device", "cpu", *options
        )
    return int(output.split()[-2].replace(",", "")), seconds, megabytes


def corpus(copies, joiner="\n"):
    lines = data("ud-ewt/test.txt").read_text("utf-8").splitlines()
    Path("corpus.txt").write_text(joiner.join(size(lines * copies, lines[:40])) + "\n", "utf-8")
    return "corpus.txt"


def timed(*arguments):
    words, seconds, _ = ours(*arguments)
    return seconds, words


def best_of_turns(*contestants):
    """In turns, so that a drift in the machine's speed falls on all alike."""
    turns = ([run() for run in contestants] for _ in range(size(2, 1)))
    return list(map(min, zip(*turns, strict=True)))


RACES = {
    "spaCy, tags": (spacy_peer, 10, SPACY, ()),
    "spaCy, tags with `--fast`": (spacy_peer, 10, SPACY, ("--fast",)),
    "Tiny Stanza, tags and trees": (stanza_peer, 1, STANZA, ("--parse",)),
}


@remembered
def race(title):
    peer, copies, model, flags = RACES[title]
    path = corpus(copies)
    return best_of_turns(
        partial(timed, path, "--model", model, *flags), partial(peer_seconds, peer, path, flags)
    )


def speed():
    yield "Words a second", "Words", "textkiln", "Peer", "Ratio"
    for title in list(RACES)[: size(None, 1)]:
        (seconds, words), theirs = race(title)
        rates = (f"{words / taken:,.0f}" for taken in (seconds, theirs))
        yield title, f"{words:,}", *rates, f"{theirs / seconds:.2f}"


@remembered
def one_and_two():
    run = partial(timed, corpus(20), "--model", SPACY, "--workers")
    return best_of_turns(partial(run, 1), partial(run, 2))


def workers():
    (one, words), (two, _) = one_and_two()
    yield "Words, with spaCy", "Seconds with one worker", "With two", "Ratio"
    yield f"{words:,}", f"{one:.0f}", f"{two:.0f}", f"{one / two:.2f}"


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


ENGINES = {"spaCy": (SPACY, spacy_on_given_words), "Tiny Stanza": (STANZA, stanza_on_given_words)}
METRICS = ("UPOS", "XPOS", "Lemmas", "UAS", "LAS")


def sentences_in(path):
    from textkiln.annotation.treebank import Given

    return list(map(Given.read, Path(path).read_text("utf-8").strip().split("\n\n")))


def word_rows(sentences):
    return (row for one in sentences for row in one.rows if row[0].isdigit())


def gold():
    """Write the treebank to gold.conllu, and return its sentences."""
    blocks = data("ud-ewt/en_ewt-ud-test.conllu").read_text("utf-8").strip().split("\n\n")
    blocks = blocks[: size(None, 40)]
    Path("gold.conllu").write_text("".join(f"{block}\n\n" for block in blocks), "utf-8")
    return sentences_in("gold.conllu")


@remembered
def official_scores(engine):
    """Ours and the plain engine's, whose values are written into the same rows."""
    from udtools.udeval import evaluate, load_conllu_file

    (model, plain), given = ENGINES[engine], gold()
    sentences = [[w for token in one.tokens(())[1] for w in token.words] for one in given]
    flags = ("--format", "conllu", "--dependencies", "--model", model)
    output_of("annotate", "gold.conllu", "--out", plain.__name__, *flags)
    for row, values in zip(word_rows(given), plain(sentences), strict=True):
        row[2:5], row[6:8] = values[:3], map(str, values[3:])
    Path("plain.conllu").write_text(
        "".join("".join("\t".join(row) + "\n" for row in one.rows) + "\n" for one in given),
        "utf-8",
    )
    paths = (f"{plain.__name__}/gold.conllu", "plain.conllu")
    found = (evaluate(load_conllu_file("gold.conllu"), load_conllu_file(path)) for path in paths)
    return [[scores[metric].f1 for metric in METRICS] for scores in found]


@remembered
def tags_without_parser():
    """UPOS and XPOS, counted here because the official script refuses words without heads."""
    given = gold()
    flags = ("--format", "conllu", "--fast", "--model", SPACY)
    output_of("annotate", "gold.conllu", "--out", "fast", *flags)
    words = list(zip(word_rows(given), word_rows(sentences_in("fast/gold.conllu")), strict=True))
    return [sum(right[n] == found[n] for right, found in words) / len(words) for n in (3, 4)]


def scores():
    yield "EWT test", *METRICS
    for engine in ENGINES:
        for way, found in zip(
            (", through textkiln", " alone"), official_scores(engine), strict=True
        ):
            yield engine + way, *(f"{100 * score:.2f}" for score in found)
    yield "spaCy with `--fast`", *(f"{100 * s:.2f}" for s in tags_without_parser()), "", "", ""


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


def one_sentence():
    words = islice(cycle("the cat and the dog with a".split()), size(20_000, 200))
    rows = (f"{number}\t{word}" + "\t_" * 8 + "\n" for number, word in enumerate(words, 1))
    Path("sentence.conllu").write_text("".join(rows))
    return "sentence.conllu"


HARD_INPUTS = {
    "One sentence, spaCy with dependencies": (one_sentence, SPACY, "--dependencies"),
    "One sentence, tiny Stanza with trees too": (one_sentence, STANZA, "--dependencies", "--parse"),
    "One line of 5 MB, spaCy with `--fast`": (partial(corpus, 41, " "), SPACY, "--fast"),
}


@remembered
def peak_with_new_words(lines):
    return in_own_process(peak_of_annotate, lines)


@remembered
def peak_with(title):
    write, *flags = HARD_INPUTS[title]
    return ours(write(), "--model", *flags)[::2]


def memory():
    yield "Input", "Words", "Peak MB of a process"
    runs = [
        ("spaCy in `annotate()`, every word new", peak_with_new_words(lines))
        for lines in size((10_000, 100_000), (100,))
    ]
    runs += [(title, peak_with(title)) for title in list(HARD_INPUTS)[: size(None, 1)]]
    for title, (words, megabytes) in runs:
        yield title, f"{words:,}", f"{megabytes:,.0f}"


if __name__ == "__main__":
    main(speed, workers, scores, memory)
