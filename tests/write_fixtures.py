"""Store an example of each format, and the results that they give.

Run once on a release's code: python tests/write_fixtures.py tests/fixtures/COMMIT
"""

import gzip
import json
import os
import pickle
import shutil
import sys
import tempfile
from contextlib import chdir
from dataclasses import asdict
from fnmatch import fnmatch
from pathlib import Path

import spacy
import torch
from stored.test_annotation import digest
from stored.test_federation import Slowing, image_logits, linear_rounds, resume_with_sites
from support import tiny
from support.federation import write_idx
from support.network import Command, isolated, write_table
from support.stored import long_results, text_results

from textkiln import TextClassifier
from textkiln.cli.app import run
from textkiln.data.tables.options import TableOptions
from textkiln.federated.settings import Rounds
from textkiln.federated.tasks.modules.folder import save_module
from textkiln.fitting.distillation import lessons, student
from textkiln.labelling.opening import open_project
from textkiln.labelling.store import Event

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
    pairs = zip(rows[::2], rows[::-2], strict=True)
    both = [(f"{a} {b}", ";".join(sorted({x, y}))) for (a, x), (b, y) in pairs]
    write_table("tags.csv", [("text", "label"), *rows[::2], *both])
    write_table(
        "essays.csv", [("text", "label"), *((f"{t} " * 20 + "z " * 50, x) for t, x in rows[::2])]
    )
    Path("labels.txt").write_text("".join(f"{name}\n" for name in names))
    Path("classes.txt").write_text("billing: Charges\ndelivery\nlogin: Passwords\n")
    write_long_texts(names)
    # Large starting weights make the texts' embeddings differ.
    tiny.save_encoder("tiny", width=8, layers=1, initializer_range=0.3)


def write_long_texts(names):
    """Of a few windows, of more than all, and of over 20,000 characters. Their topic changes."""

    def about(name, size):
        own = [text for text, label in zip(*tiny.tickets(), strict=True) if label == name]
        return (" ".join(own[:20]) * size)[:size]

    sizes = [(400, 400, 400), (5000, 4000, 6000), (9000, 11_000, 10_000)]
    texts = [" ".join(map(about, names, own)) for own in sizes]
    Path("long.json").write_text(json.dumps(texts) + "\n")


def write_models():
    merge = "federate merge {0}.summary --out {1}".format
    for name, command in {
        "model": "train rows.csv --model tiny --epochs 4 --lr 0.01 --out model",
        "exported": "export model --out exported",
        "int8": "export model --int8 --out int8",
        "several": "train tags.csv --model tiny --preset fast --multi-label --out several",
        "named": "train --classes classes.txt --model tiny --out named",
        # One that learnt from long texts reads windows, where the others read sentences.
        "essays": "train essays.csv --model tiny --preset fast --out essays",
        "essays-exported": "export essays --out essays-exported",
    }.items():
        textkiln(command)
        expected[name] = results(name)
    assert json.loads(Path("model/textkiln.json").read_text())["provenance"]["blend"]
    Path("named.pickle").write_bytes(pickle.dumps(TextClassifier.load("named")))
    for site in "ab":
        textkiln(f"federate summarize {site}.csv --model model --out {site}.summary")
    textkiln(merge("a.summary b", "federated"))
    expected["federated"] = results("federated")
    textkiln("federate summarize tags.csv --model model --multi-label --out tags.summary")
    textkiln(merge("tags", "merged"))
    expected["tags.summary"] = results("merged")
    write_idx(Path("idx"))
    textkiln("federate simulate idx --sites 2 --rounds 1 --workers 1 --out images")
    expected["images"] = image_logits("images").tolist()
    trained = linear_rounds("fedavg", 2).model
    save_module(trained, Path("task"), {"task": "my_task:task"}, Rounds(), {})
    expected["task"] = trained.weight.tolist()
    for name in ("tiny", "idx", "merged"):
        shutil.rmtree(name)


def write_students():
    # At its usual size a student's table takes 8 MB. The file says what size it has.
    lessons.WIDTH = student.WIDTH = 8
    lessons.PAIRS, student._HIDDEN = 256, 16
    for name, command in {
        "student": "distill model rows.csv --escalate 0.3",
        "essays-student": "distill essays essays.csv",
        "int8-student": "export essays-student --int8",
    }.items():
        textkiln(f"{command} --out {name}")
        expected[name] = results(name)


def results(folder):
    return text_results(folder) | {"long": long_results(folder)}


def write_with_earlier_files():
    """What this release makes of older files, and a summary that merges with theirs."""
    here = Path.cwd()
    shutil.copytree(tiny.FIXTURES / "ae5d9c6", "earlier")
    with chdir("earlier"):
        shutil.copy(here / "long.json", ".")
        expected["ae5d9c6/model"] = results("model")
        textkiln("federate summarize ../essays.csv --model model --out ../essays.summary")
        for name, others in (
            ("essays.summary", ""),
            ("essays.summary with version 1", "a.summary"),
        ):
            textkiln(f"federate merge ../essays.summary {others} --out merged")
            expected[name] = results("merged")
    shutil.rmtree("earlier")
    shutil.copytree(tiny.FIXTURES / "v1", "earlier")
    with chdir("earlier"):
        textkiln("train rows.csv --model model --epochs 6 --out half --resume")
        expected["v1/half"] = text_results("half")
    shutil.rmtree("earlier")


def write_labelling():
    for out, flags in (("labels.csv", ""), ("tagged.csv", "--multi-label")):
        textkiln(f"label a.csv --classes classes.txt --model model --next 5 --out {out} {flags}")
        with open_project(Path("a.csv"), Path(out), TableOptions(), {}, False) as project:
            first, second, skipped, *_ = project.pending
            project.record(
                Event("answer", first, ("billing",), "first labeller"),
                Event("answer", second, ("login", "parcels") if flags else ("parcels",)),
                Event("skip", skipped),
                Event("review", first, ("billing",), "second labeller"),
            )
            project.synchronise()
            state = asdict(project.state) | {"skipped": [skipped], "confirmed": [first]}
            text = project.text(skipped)
            expected[out] = {"state": state, "sizes": project.sizes, "skipped": text}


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
    # Two trials on half of the rows come first, and each run has its own file.
    write_checkpoint("trained", train, "*.textkiln-checkpoint-3", 4)
    simulate = f"federate simulate rows.csv --site-column site --workers 1 {ROUNDS}"
    write_checkpoint("simulated", f"{simulate} --strategy fedavgm", "*/checkpoint.safetensors", 2)
    for strategy in ("scaffold", "fedadam"):
        expected[strategy] = linear_rounds(strategy, 4).model.weight.tolist()
        linear_rounds(strategy, 2, checkpoint=strategy)
    own = linear_rounds(Slowing(), 4, local=["bias"]).site_model(1).state_dict()
    expected["own-strategy"] = {name: tensor.tolist() for name, tensor in own.items()}
    linear_rounds(Slowing(), 2, local=["bias"], checkpoint="own-strategy")


def write_federation():
    Command("init", "init", "keys", "a", "b", "gone", "--address", "localhost").ends()
    shutil.copy("keys/gone.invitation", ".")
    Command("revoke", "revoke", "keys", "gone").ends()
    write_coordinator_checkpoint("one-round", "", "*/one-round")
    flags = f"--strategy fedavg {ROUNDS}"
    write_coordinator_checkpoint("mid-rounds", flags, "*/checkpoint.safetensors", 2)
    write_private_run()


def join():
    files = {site: (f"keys/{site}.invitation", f"{site}.csv") for site in "ab"}
    return [Command(site, "join", *files[site], "--model", "model") for site in files]


def write_coordinator_checkpoint(out, flags, *stop):
    command = f"coordinate keys --model model --out {out} {flags}".strip()
    for process in (*join(), Command("coordinator", *command.split())):
        process.ends()
    expected[out] = {"command": command, **text_results(out)}
    for name in (out, "a-model", "b-model"):
        shutil.rmtree(name)
    stop_coordinator(command, *stop)


def write_private_run():
    """It stops with the last answers stored, so resuming draws no noise, and has one result."""
    for log in Path().glob("*.sent.jsonl"):
        log.unlink()
    flags = "--strategy head-rounds --rounds 1 --epsilon 8 --labels labels.txt --quorum 2"
    run = {"command": f"coordinate keys --model model --out private {flags}"}
    stop_coordinator(run["command"], "*/opening.safetensors", 4)
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(".", folder, dirs_exist_ok=True)
        with chdir(folder):
            resume_with_sites(run)
        shutil.copytree(Path(folder, "a-model"), "private-model")
    expected["private"] = run | text_results("private-model")
    expected["private-model"] = results("private-model")


def stop_coordinator(command, *stop):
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
    write_students()
    write_with_earlier_files()
    write_labelling()
    write_checkpoints()
    write_federation()
    write_annotation_run()
    Path("expected.json").write_text(json.dumps(expected) + "\n")


def main(target):
    assert not target.exists(), "A release's fixtures are never made again."
    with tempfile.TemporaryDirectory() as folder:
        write_formats(tmp_path=Path(folder))
        logs = shutil.ignore_patterns("*.out", "*.err", "*.lock", "lock")
        shutil.copytree(folder, target, ignore=logs)
    for path in filter(Path.is_file, target.rglob("*")):
        for place in (folder, sys.prefix, tiny.ROOT):
            assert os.fsencode(place) not in path.read_bytes(), f"{path} names {place}."


if __name__ == "__main__":
    main(Path(sys.argv[1]))
