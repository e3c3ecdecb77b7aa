"""Image models and users' tasks across machines."""

import json
import os
import runpy
import signal
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from support.federation import write_idx
from support.network import (
    AS_REAL_SITES,
    PLAIN,
    Command,
    Federation,
    die_after_round_one,
    isolated,
    sent,
)
from support.tiny import ROOT, TICKETS
from torch.testing import assert_close

from textkiln.federated import image_model, read_idx, simulate

SITES, TASK = ["a", "b", "c"], "examples.federated_task:task"
REGRESSION = """
import pathlib, torch
from torch import nn
from textkiln.federated import Task

pathlib.Path("imported-" + __name__).touch()

def read(path):
    x = 30 * torch.randn(401, 3, generator=torch.manual_seed(len(path.name)))
    return x.double().numpy(), x.sum(dim=1).numpy() / 30

def build():
    model = nn.Sequential(nn.BatchNorm1d(3), nn.Linear(3, WIDTH), nn.Linear(WIDTH, 1))
    model.register_buffer("mask", torch.tensor([0, -torch.inf]))
    return model

WIDTH = 4
task = Task(build, read, loss=nn.MSELoss())
"""


def weights(folder):
    return load_file(f"{folder}/model.safetensors")


def coordinate(*flags, **options):
    return Command(
        "coordinator", "coordinate", "keys", "--out", "model", "--json", *flags, **options
    )


def join(site, *flags, **options):
    return Command(site, "join", f"keys/{site}.invitation", *flags, **options)


@isolated
def test_three_sites_give_the_simulators_weights_across_a_restart(tmp_path):
    name, strategy = "2nn", "fedyogi"
    Command("init", "init", "keys", *SITES, "--address", "localhost").ends()
    folders = {
        site: write_idx(Path(site), rows=50 + 21 * n, classes=3 + n % 2)
        for n, site in enumerate(SITES)
    }
    sites = [join(site, site, "--model", name) for site in SITES]
    flags = ("--model", name, "--test", "a", "--rounds", 3, "--strategy", strategy, PLAIN)

    coordinate(*flags, prepare=die_after_round_one).ends(-signal.SIGKILL)
    result = coordinate(*flags, "--resume").result()
    data = {site: read_idx(folder) for site, folder in folders.items()}
    options = {"rounds": 3, "strategy": strategy, "batched": False, "workers": 1}
    expected = simulate(
        image_model(name, (1, 8, 8), 4), data, test=read_idx("a", "test"), **options
    )
    assert result["accuracy"] == expected.history[-1]["accuracy"]
    for folder in ("model", *(f"{site.ends().name}-model" for site in sites)):
        assert_close(weights(folder), dict(expected.model.state_dict()), atol=0, rtol=0)
    assert json.loads(Path("a-model/textkiln.json").read_text())["architecture"]["classes"] == 4
    assert sent("a")[0]["fields"] == {"images": [3, 8, 8], "rows": 50}
    assert f"The run is {strategy}" in sites[0].err


@isolated
def test_the_example_task(tmp_path):
    Path("examples").symlink_to(ROOT / "examples")
    federation = Federation(None)
    sites = [join(site, f"{site}.csv", "--task", TASK) for site in federation.sites]
    result = coordinate(
        "--task", TASK, "--test", TICKETS / "test.csv", "--validation", 0.1, PLAIN
    ).result()
    assert result["accuracy"] > 0.35
    assert list(result["history"][-1]["site_accuracy"]) == federation.sites
    task = runpy.run_path("examples/federated_task.py")["task"]
    task.model().load_state_dict(weights(f"{sites[0].ends().name}-model"))


@isolated
def test_a_secure_regression_with_buffers_and_sites_that_have_another_task(tmp_path):
    names = ["a", "bb", "other", "wider", "texts"]
    Command("init", "init", "keys", *names, "--address", "localhost").ends()
    Path("own.py").write_text(REGRESSION)
    for name in names:
        Path(name).touch()

    def with_a_wider_model():
        sys.path.append(".")
        __import__("own").WIDTH = 5

    def apart():
        os.symlink("../keys", "apart/keys")
        os.chdir("apart")

    Path("apart").mkdir()
    for module in ("own", "second"):
        Path(f"apart/{module}.py").write_text(REGRESSION)
    good = [join(site, site, "--task", "own:task") for site in names[:2]]
    other = join("other", "../other", "--task", "second:task", prepare=apart)
    texts = join("texts", TICKETS / "train.csv")
    wider = join("wider", "wider", "--task", "own:task", prepare=with_a_wider_model)
    flags = ("--task", "own:task", "--lr", 0.01, "--rounds", 2)
    plain = coordinate(*flags, PLAIN, "--wait", 20).result()
    assert "The run's task is 'own:task', and this site's is 'second:task'" in other.ends(2).err
    assert [path.name for path in Path("apart").glob("imported-*")] == ["imported-second"]
    assert "this site's is text" in texts.ends(2).err
    assert "builds another model" in wider.ends(2).err
    expected = weights(f"{good[0].ends().name}-model")
    good[1].ends()

    for name in names[2:]:
        Command("revoke", "revoke", "keys", name).ends()
    good = [
        join(site, site, "--task", "own:task", "--require-secure-aggregation") for site in names[:2]
    ]
    secure = coordinate(*flags).result()
    assert_close(weights("model"), expected, atol=2e-3, rtol=1e-3)
    assert expected["0.running_var"].min() > 500
    assert expected["mask"][1] == -torch.inf
    losses = [result["history"][-1]["test_loss"] for result in (plain, secure)]
    assert losses[0] == pytest.approx(losses[1], abs=1e-3)
    assert losses[0] < 0.5


@pytest.mark.slow
@isolated
def test_text_rounds_with_lora_equal_the_simulators_and_send_less(encoder, tmp_path):
    federation = Federation(encoder)
    flags = ("--test", TICKETS / "test.csv", "--strategy", "fedavg", "--rounds", 2)
    whole = federation.simulate(*flags)["history"][1]["bytes_up"]  # The last has a summary too.
    adapted = federation.simulate(*flags, "--lora", 1, *AS_REAL_SITES)
    assert adapted["history"][1]["bytes_up"] < whole / 20
    federation.run(*flags, "--lora", 1, PLAIN)
    assert_close(weights("model"), weights("simulated"), atol=1e-6, rtol=0)
    start, name = weights(encoder), "encoder.layer.0.output.dense.weight"
    assert torch.linalg.matrix_rank(weights("model")[name] - start[name], rtol=1e-2) == 1
