"""Annotation against spaCy's own multiprocessing and a two-pipeline Stanza script, and its scaling.

Times are of whole processes: starting, loading and writing JSON are included on both sides.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from common import data, print_header, print_row, run_command

SPACY = os.environ.get("TEXTKILN_SPACY_MODEL", "en_core_web_sm")
STANZA = os.environ.get("TEXTKILN_STANZA_MODEL")


def spacy_peer(corpus, out, dependencies):
    import spacy

    folder = next(Path(SPACY).glob("*/config.cfg"), None)
    nlp = spacy.load(
        folder.parent if folder else SPACY, exclude=["ner", "senter" if dependencies else "parser"]
    )
    if not dependencies:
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
    import stanza

    def pipeline(processors):
        paths = {f"{p}_model_path": f"{STANZA}/en/{p}/tiny.pt" for p in processors.split(",")}
        paths["constituency_pretrain_path"] = f"{STANZA}/en/pretrain/tiny.pt"
        return stanza.Pipeline(
            "en", STANZA, processors=processors, download_method=None, verbose=False, **paths
        )

    tagger, parser = pipeline("tokenize,mwt,pos,lemma"), pipeline("tokenize,mwt,pos,constituency")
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


def peer_seconds(name, corpus, flag):
    """spaCy's processes do best with one thread each."""
    threads = {"OMP_NUM_THREADS": "1"} if name == "spacy_peer" else {}
    started = time.perf_counter()
    call = f"from annotation_speed import *; {name}({str(corpus)!r}, {f'{corpus}.out'!r}, {flag})"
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


def peers(folder, quick=False):
    cases = [
        ("spaCy, tags", "spacy_peer", 1 if quick else 6, False, (SPACY,)),
        ("spaCy, tags and dependencies", "spacy_peer", 6, True, (SPACY, "--dependencies")),
        ("Tiny Stanza, tags and trees", "stanza_peer", 1, False, (STANZA, "--parse")),
    ]
    print_header("Words/s", "Words", "textkiln", "Peer", "Ratio")
    for name, peer, copies, flag, options in cases[: 1 if quick else None]:
        words, seconds, _ = ours(corpus(folder, copies), "--model", *options)
        theirs = peer_seconds(peer, corpus(folder, copies), flag)
        rates = (f"{words / taken:,.0f}" for taken in (seconds, theirs))
        print_row(name, f"{words:,}", *rates, f"{theirs / seconds:.1f}")


def scaling(folder):
    print_header("spaCy, tags", "Words", "Seconds", "Peak MB of a process")
    for copies in (3, 30):
        words, seconds, megabytes = ours(corpus(folder, copies), "--model", SPACY)
        print_row(f"{copies} copies", f"{words:,}", f"{seconds:.0f}", f"{megabytes:.0f}")


def long_line(folder):
    words, _, megabytes = ours(corpus(folder, 41, " "), "--model", SPACY)
    print(f"\nA 5 MB line: {words:,} words, with a peak of {megabytes:.0f} MB")


PARTS = {part.__name__: part for part in (peers, scaling, long_line)}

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
