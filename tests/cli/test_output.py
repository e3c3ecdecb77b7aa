import json
import subprocess
import sys

import pytest
from support.network import write_table
from support.tiny import tickets

from textkiln._support.progress import log
from textkiln.cli.output import print_table


def test_a_table_shows_users_text_whole_and_as_typed(capsys):
    long = "word " * 100 + "end"
    print_table(("[b]Class", "Rows"), [["[/red] :smile: \x1b[2J", 1200], [long, None]])
    header, first, second = capsys.readouterr().out.splitlines()
    assert header.split() == ["[b]Class", "Rows"]
    assert first.split() == ["[/red]", ":smile:", "\\x1b[2J", "1,200"]
    print_table(("Rows", "Class"), [[1, "a"]])
    assert capsys.readouterr().out == "Rows  Class\n   1  a\n"
    assert second == f"{long}      -"


HOSTILE = "\x1b[2J\x9b\x07\r\x08\u202e\u2066\u2028"
TEXT = f"--text=a{HOSTILE}text"


def assert_harmless(shown):
    assert not set(shown) & (set(HOSTILE) - set("[2J"))


@pytest.fixture
def hostile(cli, encoder, tmp_path, monkeypatch):
    """Control characters in the texts, classes, sites, columns' names and files' names."""
    monkeypatch.chdir(tmp_path)
    rows = [
        (f"a{HOSTILE}{t}", f"a{HOSTILE}{x}", f"{len(t) % 2}{HOSTILE}s")
        for t, x in zip(*tickets(), strict=True)
    ]
    write_table(table := f"t{HOSTILE}.csv", [(f"a{HOSTILE}text", "label", "site"), *rows[::3]])
    trained = cli(
        "train",
        table,
        TEXT,
        "--model",
        encoder,
        "--preset=fast",
        "--no-repair",
        f"--out=m{HOSTILE}",
    )
    assert trained.status == 0
    assert_harmless(trained.out + trained.err)
    return f"m{HOSTILE}", table


def test_no_command_sends_control_characters_to_the_terminal(hostile, cli, encoder, monkeypatch):
    monkeypatch.setattr("textkiln.fitting.distillation.student._STEPS", (5, 5))
    (model, table), out = hostile, ("--out", f"o{HOSTILE}")
    for command in (
        ("evaluate", model, table),
        ("check", table, TEXT, "--model", encoder),
        ("distill", model, table, *out),
        ("federate", "simulate", table, TEXT, "--site-column", "site", "--model", encoder, *out),
        ("federate", "summarize", table, TEXT, "--model", encoder, "--out", f"s{HOSTILE}"),
        ("federate", "merge", f"s{HOSTILE}", *out),
        ("federate", "init", f"k{HOSTILE}", "a", "--address", "localhost"),
        ("label", table, TEXT, "--model", encoder, "--next", 2, "--out", f"l{HOSTILE}.csv"),
    ):
        result = cli(*command)
        assert result.status == 0
        assert (
            "\\x1b[2J\\x9b\\x07\\r\\x08\\u202e" in result.out + result.err or command[0] == "check"
        )
        assert_harmless(result.out + result.err)


def test_data_is_exact_in_json_and_in_a_pipe_but_escaped_on_a_terminal(hostile, cli, monkeypatch):
    shown = cli("evaluate", *hostile, "--json").out
    assert_harmless(shown)
    assert f"a{HOSTILE}login" in json.loads(shown)["classes"]
    assert f"a{HOSTILE}login" in cli("predict", *hostile).out
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    assert_harmless(shown := cli("predict", *hostile).out)
    assert "\\u2028login" in shown


def test_an_error_stays_on_its_line(cli):
    assert cli("predict", f"a\n{HOSTILE}\udcff").err.startswith("Error: a\\n\\x1b[2J")


def test_warnings_are_escaped_for_a_python_users_own_handler(caplog):
    log.warning("Left out %s.", f"a\nb{HOSTILE[:4]} می\u200cشود 👩\u200d💻")
    assert caplog.messages == ["Left out a\\nb\\x1b[2J می\u200cشود 👩\u200d💻."]


def test_tritons_objects_are_freed_at_the_exit():
    """The real one is only in PyTorch's GPU builds, and prints a page about each that is left."""
    script = """
import gc, os, sys, types
from textkiln.cli.app import main

class Cycle:
    def __del__(self, write=os.write):
        write(2, b"freed")

own = sys.modules["triton"] = types.ModuleType("triton")
own.held = Cycle()
own.held.itself = own.held
del own
gc.freeze()  # as the servers do
main()
"""
    done = subprocess.run([sys.executable, "-c", script, "--version"], capture_output=True)
    assert done.stderr == b"freed"
