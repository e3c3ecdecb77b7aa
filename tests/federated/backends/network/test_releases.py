"""The last release, which is taken from the repository's history, is refused at either end."""

import subprocess
import sys
from pathlib import Path

import pytest
from support.federation import write_idx
from support.network import Command, isolated
from support.stored import RELEASES
from support.tiny import ROOT


@pytest.fixture
def last_release(tmp_path):
    command = ["git", "archive", RELEASES[-1], "src"]
    if (archive := subprocess.run(command, cwd=ROOT, capture_output=True)).returncode:
        pytest.skip(f"needs a clone with commit {RELEASES[-1]}")
    subprocess.run(["tar", "-x", "-C", tmp_path], input=archive.stdout, check=True)

    def switch():
        """In a forked command: go on as that release."""
        for name in [name for name in sys.modules if name.partition(".")[0] == "textkiln"]:
            del sys.modules[name]
        sys.path.insert(0, str(tmp_path / "src"))
        from textkiln.cli import app

        assert Path(app.__file__).is_relative_to(tmp_path)
        sys.modules["support.network"].run = app.run

    return switch


@pytest.mark.slow
@isolated
def test_another_release_is_refused_in_plain_words(tmp_path, last_release):
    Command("init", "init", "keys", "a", "--address", "localhost").ends()
    join = ("a", "join", "keys/a.invitation", write_idx(Path("idx")), "--model", "2nn")
    coordinate = ("coordinator", "coordinate", "keys", "--out", "model", "--model", "2nn")

    site, coordinator = Command(*join, prepare=last_release), Command(*coordinate)
    for command in (site, coordinator):
        assert "a release of textkiln that speaks another protocol" in command.ends(2).err

    site, coordinator = Command(*join), Command(*coordinate, prepare=last_release)
    for command in (site, coordinator):
        assert "Install the same release" in command.ends(2).err
    assert not Path("model").exists()
