"""This release beside earlier ones, which are taken from the repository's history."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support.federation import write_idx
from support.network import PLAIN, Command, Federation, isolated
from support.tiny import ROOT, tickets

from textkiln import TextClassifier

FIRST, SECOND = "ae5d9c6", "8242f3c"


@pytest.fixture(scope="module")
def first_release(tmp_path_factory):
    return release(FIRST, tmp_path_factory.mktemp("release"))


@pytest.fixture(scope="module")
def second_release(tmp_path_factory):
    return release(SECOND, tmp_path_factory.mktemp("release"))


def release(commit, folder):
    archive = subprocess.run(["git", "archive", commit, "src"], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip(f"needs a clone with commit {commit}")
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)

    def switch():
        """In a forked command: go on as that release."""
        for name in [name for name in sys.modules if name.partition(".")[0] == "textkiln"]:
            del sys.modules[name]
        sys.path.insert(0, str(folder / "src"))
        from textkiln.cli import app

        assert Path(app.__file__).is_relative_to(folder)
        sys.modules["support.network"].run = app.run

    return switch


def with_one_old(federation, old, first_release, *flags):
    def prepare(name):
        return {"prepare": first_release} if name == old else {}

    commands = {site: federation.join(site, **prepare(site)) for site in federation.sites}
    return commands | {"coordinator": federation.coordinate(*flags, **prepare("coordinator"))}


@pytest.mark.parametrize(
    ("old", "flags"),
    [
        ("oslo", PLAIN),
        ("oslo", f"{PLAIN} --strategy one-round --epsilon 100 --labels labels.txt"),
        ("oslo", f"{PLAIN} --strategy fedavg --rounds 1"),
        ("coordinator", ""),
        ("coordinator", "--epsilon 100 --labels labels.txt"),
    ],
)
@isolated
def test_runs_without_secure_aggregation_work(tmp_path, encoder, first_release, old, flags):
    commands = with_one_old(Federation(encoder), old, first_release, *flags.split())
    for command in commands.values():
        command.ends()
    assert len(commands["coordinator"].result()["history"][-1]["sites"]) == 3
    warned = "until textkiln is upgraded at oslo" in commands["coordinator"].err
    assert warned == (old == "oslo" and "fedavg" not in flags)
    models = (TextClassifier.load(f) for f in ("model", "oslo-model", "lisbon-model"))
    first, *others = (m.set_params(repair=False).predict_proba(tickets()[0]) for m in models)
    for other in others:
        np.testing.assert_allclose(first, other, atol=1e-5)


@pytest.mark.parametrize(
    ("old", "flags", "told"),
    [
        ("oslo", "", f"an upgrade of textkiln at oslo. Or add {PLAIN}"),
        ("oslo", "--strategy head-rounds", "an upgrade of textkiln at oslo"),
        ("coordinator", "--secure-aggregation", "Upgrade textkiln at the coordinator"),
    ],
)
@isolated
def test_other_runs_stop_and_say_what_to_upgrade(
    tmp_path, encoder, first_release, old, flags, told
):
    commands = with_one_old(Federation(encoder), old, first_release, *flags.split())
    errors = {name: command.ends(2).err for name, command in commands.items()}
    assert told in errors["coordinator"]
    assert ("Upgrade textkiln here" if old == "oslo" else told) in errors["oslo"]
    assert not os.path.exists("model")


@pytest.mark.slow
@isolated
def test_a_site_of_the_second_release_takes_part_in_a_modules_secure_sums(tmp_path, second_release):
    Command("init", "init", "keys", "old", "new", "--address", "localhost").ends()
    data, model = write_idx(Path("idx")), ("--model", "2nn")
    old = Command("old", "join", "keys/old.invitation", data, *model, prepare=second_release)
    new = Command("new", "join", "keys/new.invitation", data, *model)
    flags = ("--out", "model", "--json", "--rounds", 2)
    result = Command("coordinator", "coordinate", "keys", *model, *flags).result()
    assert result["privacy"]["secure_aggregation"]
    assert result["history"][-1]["sites"] == [new.ends().name, old.ends().name]
    assert result["accuracy"] > 0.5
