import re

import pytest
from support.tiny import ROOT

from textkiln._support.progress import log
from textkiln.cli.commands import COMMANDS, arguments_of
from textkiln.cli.flags import respell, respelling_log


@pytest.mark.parametrize(
    ("keyword", "flag"),
    [
        ("`max_length=`", "--max-length"),
        ('`strategy="fedavg"`', "--strategy fedavg"),
        ("`windows=1`", "--windows 1"),
        ("`resume=True`", "--resume"),
        ("`secure_aggregation=False`", "--no-secure-aggregation"),
        ("`repair=False`", "--no-repair"),
        ("`as_json=True`", "--json"),
        ("`label_separator='|'`", "--label-separator '|'"),
    ],
)
def test_a_keyword_is_respelt_as_its_flag(keyword, flag):
    message = "The site's label 'a' needs {0}, as the sites' rows do ({0})."
    assert respell(message.format(keyword)) == message.format(flag)


@pytest.mark.parametrize(
    "text",
    [
        "`colour=` is no keyword of ours, and max_length=3 and `resume` are not in the form.",
        f"Row 3 has the label {'I set `max_length=512`'!r}.",
        "Row 3 has the label {!r}.".format("it's `resume=True` again"),
        "Row 3 has the label {!r}.".format("""it's "`resume=True`" again"""),
    ],
)
def test_other_text_is_left_as_it_is(text):
    assert respell(text) == text


def test_the_log_is_respelt_only_while_a_command_runs(caplog):
    with respelling_log():
        log.warning("Raise %s.", "`max_length=`")
    log.warning("Raise %s.", "`max_length=`")
    assert caplog.messages == ["Raise --max-length.", "Raise `max_length=`."]


def test_only_the_command_line_spells_a_flag():
    arguments = [argument for command in COMMANDS for argument in arguments_of(command.name)]
    # The last stands for a flag that is built from a keyword.
    ours = {name for argument in arguments for name in argument.names} | {"--{"}
    package = ROOT / "src" / "textkiln"
    paths = [path for kind in ("py", "html", "js") for path in package.rglob(f"*.{kind}")]
    spelt = {
        f"{path.relative_to(package)}: {flag}"
        for path in paths
        for flag in re.findall(r"(?<![\w-])(?<!var\()--(?:\{|\w[\w-]*)", path.read_text("utf-8"))
        if flag in ours
    }
    assert "cli/serve.py: --no-token" in spelt
    assert sorted(found for found in spelt if not found.startswith("cli/")) == []
