"""Run the manual's commands and programs, in order, with a tiny encoder as the default."""

import re
import shlex

import pytest
from support.tiny import ROOT

PAGES = [
    "README.md",
    *(f"docs/{name}.md" for name in ("training", "audit", "deployment", "federated")),
]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)


def test_the_examples_run(cli, encoder, tmp_path, monkeypatch):
    monkeypatch.setattr("textkiln.classifier.default_encoder.ENGLISH_ENCODER", encoder)
    monkeypatch.setattr("textkiln.federated.simulator.usable_cores", lambda: 1)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    commands = 0
    for page in PAGES:
        for line in "".join(blocks(page, "sh")).replace("\\\n", "").splitlines():
            if line.startswith("textkiln "):
                result = cli(*shlex.split(line, comments=True)[1:])
                assert result.status == 0, (line, result.err)
                commands += 1
        for program in blocks(page, "python"):
            exec(program, {})
    assert commands > 10


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda p: p.name
)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
