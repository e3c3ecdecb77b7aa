"""Sampling lowers the noise only for as long as nobody can learn which sites were drawn."""

import json
import shutil

import numpy as np
import pytest
from support.federation import mlp, run_engine, sites, write_idx
from support.tiny import TICKETS

from textkiln._support.run_record import stored_files
from textkiln.errors import TrainingError
from textkiln.federated import simulate

SAMPLED = {"epsilon": 8, "fraction": 0.5}
HARMLESS = {"round", "skipped", "loss", "accuracy", "macro_f1", "mean_site_accuracy"}
START = {"w": np.zeros(2, np.float32)}


def records(folder):
    return list(map(json.loads, (folder / "history.jsonl").read_text().splitlines()))


def asked_in(folder, rows=(1,) * 40, **settings):
    asked = []
    run_engine(folder, START, lambda order: asked.append(order.site) or START, rows, **settings)
    return asked


def test_the_seed_does_not_give_the_draw(tmp_path):
    assert asked_in(tmp_path, rounds=1, **SAMPLED) != asked_in(tmp_path, rounds=1, **SAMPLED)


def test_whom_the_seed_drops_does_not_depend_on_the_draw(tmp_path):
    staying = asked_in(tmp_path, rounds=1, dropout=0.5, epsilon=8)
    assert set(asked_in(tmp_path, rounds=1, dropout=0.5, **SAMPLED)) <= set(staying)


def test_a_round_whose_sites_all_fail_looks_like_any_other(tmp_path, seeded_noise):
    state = run_engine(tmp_path, START, lambda _: START, (1, 1), dropout=0.7, **SAMPLED)
    assert not any(record["skipped"] for record in state.history)
    with pytest.raises(TrainingError, match="None of the last 10"):
        asked_in(tmp_path, dropout=0.999999, **SAMPLED)


def test_no_record_in_python_has_the_draw_even_from_an_older_checkpoint(tmp_path):
    seen, options = [], {"rounds": 3, "workers": 1, "checkpoint": tmp_path} | SAMPLED
    simulate(mlp(), sites(), on_round=lambda record: not seen.append(record), **options)
    assert seen == records(tmp_path)
    older = seen[0] | {"sites": ["1"], "dropped": [], "bytes_up": 9, "bytes_down": 9}
    (tmp_path / "history.jsonl").write_text(json.dumps(older) + "\n")
    history = simulate(mlp(), sites(), resume=True, **options).history
    assert history == records(tmp_path)
    assert len(history) == 3
    assert set().union(*seen, *history) <= HARMLESS


def assert_publishable(folder):
    facts = json.loads((folder / "federation.json").read_text())
    assert set().union(*records(folder)) <= HARMLESS
    assert facts["bytes_sent"] is None
    assert all(list(site) == ["name"] for site in facts["sites"])
    return facts


def test_the_folder_of_a_sampled_run_and_copies_of_an_older_one(cli, tmp_path):
    command = ("federate", "simulate", write_idx(tmp_path / "idx"), "--rounds", 2, "--out")
    flags = ("--epsilon", 2, "--fraction", 0.3, "--validation", 0.2)
    assert cli(*command, tmp_path / "model", *flags).status == 0
    facts = assert_publishable(tmp_path / "model")
    assert not (tmp_path / "model.textkiln-run").exists()

    older = tmp_path / "older"
    assert cli(*command, older, *flags[2:]).status == 0
    assert len(records(older)[0]["sites"]) == 3
    whole = json.loads((older / "federation.json").read_text())
    (older / "federation.json").write_text(json.dumps(whole | {"privacy": facts["privacy"]}))
    copy = shutil.copytree(older, tmp_path / "copy")
    for name, text in stored_files(older).items():
        (copy / name).write_text(text)
    assert_publishable(copy)


def test_text_under_epsilon_takes_head_rounds_and_publishes_no_counts(cli, encoder, tmp_path):
    out, table = tmp_path / "model", TICKETS / "train.csv"
    flags = ("--model", encoder, "--site-column", "site", "--epsilon", 8, "--compare")
    assert cli("federate", "simulate", table, "--out", out, *flags).status == 0
    facts = assert_publishable(out)
    assert facts["strategy"] == "head-rounds"
    assert "sites" not in facts["comparison"]["alone"]
    assert cli("audit", out, table, "--out", tmp_path / "report.html").status == 0
    page = (tmp_path / "report.html").read_text("utf-8")
    assert ("3 sites, head-rounds." in page, "Label mix" in page) == (True, False)
