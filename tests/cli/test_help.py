import shlex
import subprocess

import pytest
from support.tiny import TICKETS

from textkiln.cli.app import app, flags
from textkiln.cli.guide import _FIRST, EVERYDAY, guide, subcommands

COMMANDS = [
    words
    for parent in ([], ["federate"])
    for words, command in subcommands(app, parent)
    if command.default_command
]
SCREEN = (80, 32)


@pytest.mark.parametrize("words", COMMANDS, ids=" ".join)
def test_help_fits_a_screen_and_names_every_flag(words, cli, monkeypatch):
    monkeypatch.setenv("COLUMNS", str(SCREEN[0]))
    short, whole = cli(*words, "--help"), cli(*words, "--help-all")
    lines, found = short.out.splitlines(), guide(app, flags, words)
    assert (short.status, whole.status) == (0, 0)
    assert max(map(len, lines)) <= SCREEN[0]
    assert len(lines) <= SCREEN[1]
    assert found.example in "".join(lines[:5])
    with app.app_stack(words):
        arguments = app.parse_commands(words)[1][-1].assemble_argument_collection()
    for argument in arguments:
        assert argument.children or {*argument.names} & {*short.out.replace("...", "").split()}
    for entry in (entry for entries in found.groups.values() for entry in entries):
        assert entry.meaning, entry.name
        assert entry.meaning in " ".join(whole.out.split())
    everyday = [entry.name for entry in found.groups.get(EVERYDAY, [])]
    assert everyday == _FIRST[" ".join(words)][1].split()


@pytest.mark.parametrize("words", COMMANDS, ids=" ".join)
def test_each_example_parses(words):
    app.parse_args(shlex.split(guide(app, flags, words).example)[1:], exit_on_error=False)


def test_help_wins_wherever_it_stands_but_not_after_two_dashes(cli):
    assert cli("train", "rows.csv", "-h", "--out", "x").out == cli("train", "--help").out
    assert cli("--help", "train").out == cli("train", "--help").out
    assert "coordinate" in cli("federate").out
    assert "evaluate" in cli().out
    assert "no file --help" in cli("check", "--", "--help").err


@pytest.mark.parametrize(
    ("line", "wanted"), [("textkiln fed", "federate"), ("textkiln train --pre", "--preset")]
)
def test_bash_completes(line, wanted, cli):
    words = line.split()
    typing = f"COMP_WORDS=({line}); COMP_CWORD={len(words) - 1}; COMP_LINE='{line}'"
    script = f"{cli('completion', 'bash').out}\n{typing}; _textkiln; echo ${{COMPREPLY[*]}}"
    done = subprocess.run(["bash"], input=script, text=True, capture_output=True)
    assert wanted in done.stdout.split()


def test_each_result_leads_on_to_a_command_that_runs(cli, encoder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = (TICKETS / "train.csv").read_text().replace("text,label,site", "my words,kind,site")
    (tmp_path / "it's rows.csv").write_text(rows)
    columns = ("--text", "my words", "--label", "kind")
    result, visited = cli("check", "it's rows.csv", *columns, "--model", encoder), []
    extra = {"train": ("--model", encoder, "--preset", "fast"), "audit": ("--budget", 0)}
    extra["audit"] += ("--perturbations", "typos")
    while (words := shlex.split(result.out.splitlines()[-1])[1:])[0] != "distill":
        words = ["it's rows.csv" if word == "TEST.csv" else word for word in words]
        result = cli(*words, *extra.get(words[0], ()))
        assert result.status == 0, result.err
        visited.append(words[0])
    assert visited == ["train", "evaluate", "audit"]
