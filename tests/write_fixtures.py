"""Store an example of each format, the results that they give, and the public interface.

Run once on a release's code: python tests/write_fixtures.py tests/fixtures/COMMIT
"""

import gzip
import json
import os
import shutil
import sys
import tempfile
from fnmatch import fnmatch
from pathlib import Path

import spacy
import torch
from support import tiny
from support.federation import write_idx
from support.network import Command, isolated, write_table
from test_public_interface import INTERFACES
from test_stored_formats import digest, image_logits, linear_rounds, text_results

from textkiln.cli.app import run

ROUNDS = "--rounds 3 --lr 0.01 --batch-size 8 --adversary none"
# Away from the defaults, which later releases may change.
TRAINING = "--epochs 2 --lr 0.01 --batch-size 6 --adversary pgd --epsilon 0.2 --augment none"
expected = {}


def textkiln(command, status=0):
    try:
        assert run(command.split()) == status, command
    except SystemExit as error:
        if error.code != status:
            raise


def interrupt_at(pattern, count=1):
    """Press Ctrl-C, as it were, just before such a file is put in place for the `count`th time."""

    def hook(event, arguments):
        nonlocal count
        if event == "os.rename" and fnmatch(str(arguments[1]), pattern):
            count -= 1
            if count == 0:
                raise KeyboardInterrupt

    sys.addaudithook(hook)


def write_inputs():
    rows = sorted(zip(*tiny.tickets(), strict=True), key=lambda row: len(row[0]))
    names = ("billing", "delivery", "login")
    rows = [row for name in names for row in [row for row in rows if row[1] == name][:8]]
    sited = [(*row, "ab"[number % 2]) for number, row in enumerate(rows)]
    write_table("rows.csv", [("text", "label", "site"), *sited])
    write_table("a.csv", [("text", "label"), *rows[::2]])
    write_table("b.csv", [("text", "label"), *rows[1::2]])
    # Large starting weights make the texts' embeddings differ.
    tiny.save_encoder("tiny", width=8, layers=1, initializer_range=0.3)


def write_models():
    textkiln("train rows.csv --model tiny --epochs 1 --out model")
    textkiln("export model --out exported")
    for site in "ab":
        textkiln(f"federate summarize {site}.csv --model model --out {site}.summary")
    textkiln("federate merge a.summary b.summary --out federated")
    expected.update({name: text_results(name) for name in ("model", "exported", "federated")})
    write_idx(Path("idx"))
    textkiln("federate simulate idx --sites 2 --rounds 1 --workers 1 --out images")
    expected["images"] = image_logits("images").tolist()
    for name in ("tiny", "idx"):
        shutil.rmtree(name)


def write_checkpoint(out, command, *stop):
    """The expected result is that of the unbroken run."""
    command = f"{command} --model model --out {out}"
    textkiln(command)
    expected[out] = {"command": command, **text_results(out)}
    shutil.rmtree(out)
    interrupt_at(*stop)
    textkiln(command, 130)


def write_checkpoints():
    train = f"train rows.csv {TRAINING} --checkpoint-seconds 0"
    write_checkpoint("trained", train, "*.textkiln-checkpoint", 4)
    simulate = f"federate simulate rows.csv --site-column site --workers 1 {ROUNDS}"
    write_checkpoint("simulated", f"{simulate} --strategy fedavgm", "*/checkpoint.safetensors", 2)
    for strategy in ("scaffold", "fedadam"):
        expected[strategy] = linear_rounds(strategy, 4).model.weight.tolist()
        linear_rounds(strategy, 2, checkpoint=strategy)


def write_federation():
    Command("init", "init", "keys", "a", "b", "gone", "--address", "localhost").ends()
    shutil.copy("keys/gone.invitation", ".")
    Command("revoke", "revoke", "keys", "gone").ends()
    write_coordinator_checkpoint("one-round", "", "*/one-round")
    flags = f"--strategy fedavg {ROUNDS}"
    write_coordinator_checkpoint("mid-rounds", flags, "*/checkpoint.safetensors", 2)


def write_coordinator_checkpoint(out, flags, *stop):
    def join():
        files = {site: (f"keys/{site}.invitation", f"{site}.csv") for site in "ab"}
        return [Command(site, "join", *files[site], "--model", "model") for site in files]

    command = f"coordinate keys --model model --out {out} {flags}".strip()
    for process in (*join(), Command("coordinator", *command.split())):
        process.ends()
    expected[out] = {"command": command, **text_results(out)}
    for name in (out, "a-model", "b-model"):
        shutil.rmtree(name)
    sites = join()
    Command("coordinator", *command.split(), prepare=lambda: interrupt_at(*stop)).ends(130)
    for site in sites:
        site.process.kill()
        site.process.join()


def write_annotation_run():
    pipeline = spacy.blank("en")
    pipeline.tokenizer = spacy.tokenizer.Tokenizer(spacy.Vocab())  # Its rules would take 77 kB.
    pipeline.to_disk("pipeline")
    # The spaces fill two shards with few words.
    lines = "".join(f"Line {number}".ljust(1000) + "\n" for number in range(20))
    Path("corpus.txt.gz").write_bytes(gzip.compress(lines.encode(), mtime=0))
    command = "annotate corpus.txt.gz --model pipeline --workers 1 --out annotated"
    textkiln(command)
    expected["annotated"] = {"command": command, "sha256": digest("annotated/corpus.jsonl")}
    shutil.rmtree("annotated")
    interrupt_at("*.shard", 2)
    textkiln(command, 130)


@isolated
def write_formats(tmp_path):
    torch.set_num_threads(1)
    write_inputs()
    write_models()
    write_checkpoints()
    write_federation()
    write_annotation_run()
    Path("expected.json").write_text(json.dumps(expected) + "\n")


def main(target):
    assert not target.exists(), "A release's fixtures are never made again."
    with tempfile.TemporaryDirectory() as folder:
        write_formats(tmp_path=Path(folder))
        logs = shutil.ignore_patterns("*.out", "*.err", "*.sent.jsonl", ".lock")
        shutil.copytree(folder, target, ignore=logs)
    interface = {kind: describe() for kind, describe in INTERFACES.items()}
    (target / "interface.json").write_text(json.dumps(interface, indent=1) + "\n")
    for path in filter(Path.is_file, target.rglob("*")):
        for place in (folder, sys.prefix, tiny.ROOT):
            assert os.fsencode(place) not in path.read_bytes(), f"{path} names {place}."


if __name__ == "__main__":
    main(Path(sys.argv[1]))
