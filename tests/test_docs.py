"""Run the manual's commands and programs, in order, with a tiny encoder as the default."""

import doctest
import re
import shlex
import shutil
import subprocess
from dataclasses import replace
from importlib import import_module
from itertools import chain
from pathlib import Path

import pytest
import torch
from support import tiny
from support.manual import blocks, commands, lines
from support.network import Command, isolated
from support.processes import torchrun
from support.tiny import ROOT
from torch.utils.data import DataLoader

from textkiln.encoders import defaults

# Each list of pages runs in a folder of its own, which has a trained `model`.
PAGES = [
    ["training", "predicting", "several-labels", "unlabelled", "labelling", "wrong-labels"],
    ["traffic", "pairs", "audit", "distillation", "export", "moving/setfit", "moving/fasttext"],
    ["production", "scikit-learn"],
    ["federated", "strategies", "privacy", "federated-models", "moving/fedavg"],
]
LOOPS, ANNOTATION = ["sampler", "adversaries", "moving/snippets"], ["annotation", "moving/stanza"]
PUBLIC = ["textkiln", "textkiln.federated", "textkiln.audit", "textkiln.report"]
PUBLIC += ["textkiln.integrations.lightning", "textkiln.integrations.trainer"]


@pytest.fixture(autouse=True)
def in_a_clone(encoder, tmp_path, monkeypatch):
    monkeypatch.setattr(defaults, "ENGLISH_ENCODER", encoder)
    monkeypatch.setattr("textkiln.federated.backends.local.cpu_count", lambda: 1)
    monkeypatch.setattr(defaults, "OTHER_ENGLISH_ENCODERS", ())
    monkeypatch.setattr(defaults, "ENTAILMENT_ENCODER", str(encoder))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "examples").symlink_to(ROOT / "examples")


def follow(page, cli):
    for line in lines(page):
        if line.startswith("textkiln"):
            result = cli(*shlex.split(line)[1:])
            assert result.status == 0, (line, result.err)
        elif line.startswith("printf"):
            subprocess.run(line, shell=True, check=True)
    exec("\n".join(blocks(page, "python")), {})


def test_every_page_with_commands_or_programs_is_followed():
    pages = {path.relative_to(ROOT).as_posix() for path in ROOT.glob("docs/**/*.md")}
    followed = [*chain(*PAGES), *LOOPS, *ANNOTATION, "network", "tutorial"]
    with_code = {page for page in pages if lines(page) or blocks(page, "python")}
    assert with_code == {f"docs/{name}.md" for name in followed}


def test_the_readme(cli):
    follow("README.md", cli)
    assert Path("model/textkiln.json").exists()


@pytest.mark.slow
@pytest.mark.parametrize("names", PAGES, ids=lambda names: names[0])
def test_the_main_pages(names, cli, model):
    shutil.copytree(model, "model")
    for name in names:
        follow(f"docs/{name}.md", cli)


@pytest.mark.slow
def test_torchrun(encoder):
    [(_, ranks, *arguments)] = commands("docs/training.md", "torchrun")
    assert "Trained on" in torchrun(ranks, *arguments, "--model", encoder)


@isolated
def test_the_network_page(tmp_path):
    for program in blocks("docs/network.md", "python"):
        exec(program, {})
    background = []
    for number, (_, *arguments) in enumerate(commands("docs/network.md")):
        if arguments[-1] == "&":
            background.append(Command(number, *arguments[:-1]))
        else:
            Command(number, *arguments).ends()
    for command in background:
        command.ends()
    assert Path("north-model/textkiln.json").exists()


@pytest.mark.slow
def test_the_annotation_page(cli, stanza_model, monkeypatch, capsys):
    from textkiln.annotation.settings import Settings

    # In place of the models that Stanza would download.
    resolved = Settings.resolved
    monkeypatch.setattr(Settings, "resolved", lambda s: resolved(replace(s, model=stanza_model)))
    for name in ANNOTATION:
        follow(f"docs/{name}.md", cli)
        assert "[(" in capsys.readouterr().out
    assert Path("tagged/new.jsonl").exists()


def test_the_loops_page():
    model, tokenizer, (texts, labels) = tiny.model(num_labels=7), tiny.tokenizer(), tiny.tickets()
    before, names = model.classifier.weight.clone(), sorted(set(labels))

    def collate(rows):
        inputs = tokenizer([text for text, _ in rows], padding=True, return_tensors="pt")
        return {**inputs, "labels": torch.tensor([names.index(label) for _, label in rows])}

    given = {"model": model, "labels": labels, "collate": collate, "epochs": 1}
    given |= {"rows": list(zip(texts, labels, strict=True)), "DataLoader": DataLoader}
    given["optimizer"] = torch.optim.SGD(model.parameters(), 0.1)
    for program in chain(*(blocks(f"docs/{name}.md", "python") for name in LOOPS)):
        exec(program, given)
    assert not torch.equal(model.classifier.weight, before)


@pytest.mark.parametrize(
    "page", sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]), ids=lambda p: p.name
)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("package", PUBLIC)
def test_every_public_name_has_an_example_that_runs(package):
    module, runner = import_module(package), doctest.DocTestRunner()
    for name in set(module.__all__) - {"TextkilnError"}:
        public = getattr(module, name)
        found = doctest.DocTestFinder(recurse=False).find(public, extraglobs={name: public})
        assert found[0].examples, name
        assert not runner.run(found[0]).failed, name


@pytest.mark.parametrize("package", PUBLIC)
def test_every_public_name_is_in_the_reference(package):
    listed = (ROOT / "docs/reference/python.md").read_text("utf-8").splitlines()
    assert {f"::: {package}.{name}" for name in import_module(package).__all__} <= set(listed)
