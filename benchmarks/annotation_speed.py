"""Annotation against spaCy's own multiprocessing and a Stanza script.

Times are of whole processes: starting, loading and writing JSON are included on both sides.
"""

import json
import os
import tempfile
import time
from functools import partial
from pathlib import Path

from harness import main, remembered, size
from processes import in_own_process, run_command
from sets import data


def model_in(variable):
    return os.environ.get(variable) and os.path.abspath(os.environ[variable])


SPACY = model_in("TEXTKILN_SPACY_MODEL") or "en_core_web_sm"
STANZA = model_in("TEXTKILN_STANZA_MODEL")


def load_spacy(**options):
    import spacy

    folder = next(Path(SPACY).glob("*/config.cfg"), None)
    return spacy.load(folder.parent if folder else SPACY, **options)


def load_stanza(processors):
    import stanza

    paths = {f"{p}_model_path": f"{STANZA}/en/{p}/tiny.pt" for p in processors.split(",")}
    paths["constituency_pretrain_path"] = f"{STANZA}/en/pretrain/tiny.pt"
    options = {"processors": processors, "download_method": None, "verbose": False}
    return stanza.Pipeline("en", STANZA, **paths, **options)


def spacy_peer(corpus, out, flags):
    fast = "--fast" in flags
    nlp = load_spacy(exclude=["ner", "parser" if fast else "senter"])
    if fast:
        nlp.enable_pipe("senter")

    def word(token):
        return {
            "text": token.text,
            "lemma": token.lemma_,
            "upos": token.pos_,
            "xpos": token.tag_,
            "feats": str(token.morph),
            "start": token.idx,
            "end": token.idx + len(token),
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


def timed(corpus, *options):
    """Our seconds, and the corpus's words."""
    with tempfile.TemporaryDirectory() as out:
        output, seconds, _ = run_command(
            "annotate", corpus, "--out", out, "--device", "cpu", *options
        )
    return seconds, int(output.split()[-2].replace(",", ""))


def corpus(copies):
    lines = data("ud-ewt/test.txt").read_text("utf-8").splitlines()
    Path("corpus.txt").write_text("\n".join(size(lines * copies, lines[:40])) + "\n", "utf-8")
    return "corpus.txt"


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
def in_one_file_and_many():
    lines, files = Path(path := corpus(10)).read_text("utf-8").splitlines(True), size(5000, 10)
    Path("many").mkdir(exist_ok=True)
    for number in range(files):
        own = lines[number * len(lines) // files : (number + 1) * len(lines) // files]
        Path(f"many/{number}.txt").write_text("".join(own), "utf-8")
    return files, best_of_turns(*(partial(timed, own, "--model", SPACY) for own in (path, "many")))


def small_files():
    files, found = in_one_file_and_many()
    yield "Files", "Words", "Seconds", "Ratio"
    for count, (seconds, words) in zip((1, files), found, strict=True):
        yield f"{count:,}", f"{words:,}", f"{seconds:.1f}", f"{seconds / found[0][0]:.2f}"


if __name__ == "__main__":
    main(speed, small_files)
