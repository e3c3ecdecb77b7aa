"""Too many sites or classes are refused before any work."""

import json
from dataclasses import asdict
from itertools import repeat

import numpy as np
import pytest
import torch
from support.network import Command, isolated, write_table

from textkiln.federated import partition, simulate
from textkiln.federated.backends.summary_file import SummaryFile
from textkiln.federated.plan import Plan
from textkiln.tasks.base import MAX_CLASSES

MANY_LABELS = [f"class {n}" for n in range(5001)]


def test_sites_in_python():
    assert len(partition([0, 1] * 5001, 10_000)) == 10_000
    with pytest.raises(ValueError, match="10,001 sites, and the limit is 10,000"):
        partition([0, 1] * 5001, 10_001)
    for sites in ([None] * 10_001, dict.fromkeys(range(10_001)), repeat(None, 10**6)):
        with pytest.raises(ValueError, match="the limit is 10,000"):
            simulate(torch.nn.Linear(2, 2), sites)


@pytest.mark.parametrize("flags", [("--sites", 10_001), ("--site-column", "id")])
def test_simulated_sites_are_refused_before_the_encoder_loads(flags, cli, tmp_path):
    rows = [(f"text {n}", "ab"[n % 2], f"s{n}") for n in range(10_001)]
    write_table(table := tmp_path / "rows.csv", [("text", "label", "id"), *rows])
    where = ("--out", tmp_path / "model", "--model", tmp_path / "none")
    result = cli("federate", "simulate", table, *where, *flags)
    assert (result.status, "10,001 sites, and the limit is 10,000" in result.err) == (2, True)


def test_a_site_refuses_a_plan_with_too_many_classes():
    told = asdict(Plan(labels=MANY_LABELS[1:]))
    with pytest.raises(ValueError, match="5,001 classes, and the limit is 5,000"):
        Plan.from_json(told | {"labels": MANY_LABELS})


@isolated
def test_across_machines_nobody_waits_for_the_other_side(tmp_path):
    def refusal(*arguments):
        return Command("refused", *arguments).ends(2).err

    names = [f"site{n}" for n in range(1001)]
    assert "1,001 sites" in refusal("init", "many", *names, "--address", "localhost")
    Command("init", "init", "keys", "a", "b", "--address", "localhost").ends()
    assert "1,001 sites" in refusal("invite", "keys", *names[2:])

    write_table("rows.csv", [("text", "label"), *(("my card", name) for name in MANY_LABELS * 3)])
    assert "limit is 5,000" in refusal("join", "keys/a.invitation", "rows.csv", "--wait", 0)
    coordinate = ("coordinate", "keys", "--out", "model", "--wait", 0)
    (tmp_path / "labels.txt").write_text("\n".join(MANY_LABELS))
    assert "limit is 5,000" in refusal(*coordinate, "--labels", "labels.txt")

    members = json.loads((path := tmp_path / "keys/members.json").read_text())
    path.write_text(json.dumps(members | {"sites": dict.fromkeys(names, members["sites"]["a"])}))
    assert "1,001 sites" in refusal(*coordinate)


def test_a_summary_and_a_merge_refuse_too_many_classes(cli, encoder, tmp_path):
    rows = [(f"text {n}", f"class {n}") for n in range(MAX_CLASSES + 1)]
    write_table(tmp_path / "rows.csv", [("text", "label"), *rows * 3])
    command = ("federate", "summarize", tmp_path / "rows.csv", "--model", "never-loaded")
    refused = cli(*command, "--out", tmp_path / "summary")
    assert (refused.status, "5,001 classes, and the limit is 5,000" in refused.err) == (2, True)

    write_table(tmp_path / "few.csv", [("text", "label"), *rows[:2] * 3])
    cli("federate", "summarize", tmp_path / "few.csv", "--model", encoder, "--out", tmp_path / "a")
    settings = SummaryFile.load(tmp_path / "a").settings
    for name in "ab":
        labels = [f"{name}{n}" for n in range(3000)]
        SummaryFile(labels, {"0/summarize": {"counts": np.ones(3000)}}, settings).save(
            tmp_path / name
        )
    refused = cli("federate", "merge", tmp_path / "a", tmp_path / "b", "--out", tmp_path / "model")
    assert (refused.status, "6,000 classes, and the limit is 5,000" in refused.err) == (2, True)
