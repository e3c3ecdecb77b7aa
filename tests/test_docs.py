"""Run the manual's commands and programs, in order, with a tiny encoder as the default."""

import doctest
import re
import shlex
from dataclasses import replace
from importlib import import_module
from pathlib import Path

import pytest
import torch
from support import tiny
from support.network import Command, isolated
from support.processes import torchrun
from support.tiny import ROOT
from torch.utils.data import DataLoader

PAGES = [
    "README.md",
    *(f"docs/{name}.md" for name in ("training", "labelling", "audit", "distillation")),
    *(f"docs/{name}.md" for name in ("deployment", "federated", "privacy")),
]
PUBLIC = ["textkiln", "textkiln.federated", "textkiln.audit", "textkiln.report"]
PUBLIC += ["textkiln.integrations.lightning", "textkiln.integrations.trainer"]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)


def commands(page, program="textkiln"):
    lines = "".join(blocks(page, "sh")).replace("\\\n", "").splitlines()
    found = [shlex.split(line, comments=True)[1:] for line in lines if line.startswith(program)]
    assert found, page
    return found


@pytest.fixture(autouse=True)
def in_a_clone(encoder, tmp_path, monkeypatch):
    for module in ("encoders.defaults", "text_federation.coordinate", "text_federation.site"):
        monkeypatch.setattr(f"textkiln.{module}.ENGLISH_ENCODER", encoder)
    monkeypatch.setattr("textkiln.federated.simulation.simulator.cpu_count", lambda: 1)
    monkeypatch.setattr("textkiln.encoders.defaults.OTHER_ENGLISH_ENCODERS", ())
    monkeypatch.chdir(tmp_path)
    (tmp_path / "examples").symlink_to(ROOT / "examples")


def follow(page, cli):
    for arguments in commands(page):
        result = cli(*arguments)
        assert result.status == 0, (arguments, result.err)
    for program in blocks(page, "python"):
        exec(program, {})


def test_the_main_pages(cli):
    for page in PAGES:
        follow(page, cli)


def test_the_programs_for_models_of_ones_own():
    for program in blocks("docs/federated-models.md", "python") + blocks(
        "docs/network.md", "python"
    ):
        exec(program, {})


def test_torchrun(encoder):
    [(_, ranks, *arguments)] = commands("docs/training.md", "torchrun")
    assert "Trained on" in torchrun(ranks, *arguments, "--model", encoder)


@isolated
def test_the_network_page(tmp_path):
    background = []
    for number, (_, *arguments) in enumerate(commands("docs/network.md")):
        if arguments[-1] == "&":
            background.append(Command(number, *arguments[:-1]))
        else:
            Command(number, *arguments).ends()
    for site in background:
        site.ends()
    assert Path("north-model/textkiln.json").exists()


def test_the_annotation_page(cli, stanza_model, monkeypatch, capsys):
    from textkiln.annotation.settings import Settings

    # In place of the models that Stanza would download.
    resolved = Settings.resolved
    monkeypatch.setattr(Settings, "resolved", lambda s: resolved(replace(s, model=stanza_model)))
    follow("docs/annotation.md", cli)
    assert "know" in capsys.readouterr().out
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
    for program in blocks("docs/loops.md", "python"):
        exec(program, given)
    assert not torch.equal(model.classifier.weight, before)


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda p: p.name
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
