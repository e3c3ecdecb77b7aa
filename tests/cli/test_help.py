import re
import shlex
import subprocess

import pytest
from support.tiny import TICKETS

from textkiln.cli.commands import COMMANDS, app, arguments_of
from textkiln.cli.guide import guide

each_command = pytest.mark.parametrize("command", COMMANDS, ids=lambda command: command.name)
SCREEN = (80, 32)


@each_command
def test_help_fits_a_screen_and_names_every_flag(command, cli, monkeypatch):
    monkeypatch.setenv("COLUMNS", str(SCREEN[0]))
    short, whole = (cli(*command.name.split(), flag) for flag in ("--help", "--help-all"))
    lines = short.out.splitlines()
    assert (short.status, whole.status) == (0, 0)
    assert max(map(len, lines)) <= SCREEN[0]
    assert len(lines) <= SCREEN[1]
    assert f"textkiln {command.name} {command.example}" in "".join(lines[:5])
    # Past the example, which names flags too.
    described, _, named = short.out.partition(command.example + "\n")[2].partition("More flags")
    for argument in arguments_of(command.name):
        assert {*argument.names} & {*(described + named).replace("...", "").split()}
        assert argument.parameter.help, argument.name
    for entry in (entry for entries in guide(command).groups.values() for entry in entries):
        assert f"{entry} {entry.meaning}" in " ".join(whole.out.split())
    assert re.findall(r"^  (--\S+)", described, re.MULTILINE) == command.everyday.split()
    assert "`" not in whole.out


@each_command
def test_each_example_parses(command):
    function, _, _ = app.parse_args(f"{command.name} {command.example}", exit_on_error=False)
    assert function.__name__ == command.name.split()[-1]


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
    extra = {
        "train": ("--model", encoder, "--preset", "fast", "--no-repair"),
        "audit": ("--budget", 0),
    }
    extra["audit"] += ("--perturbations", "typos")
    while (words := shlex.split(result.out.splitlines()[-1])[1:])[0] != "distill":
        words = ["it's rows.csv" if word == "TEST.csv" else word for word in words]
        result = cli(*words, *extra.get(words[0], ()))
        assert result.status == 0, result.err
        visited.append(words[0])
    assert visited == ["train", "evaluate", "audit"]
