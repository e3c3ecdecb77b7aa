import ctypes
import os
import signal
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
from support.network import (
    PLAIN,
    Command,
    Federation,
    changed,
    die,
    die_after_round_one,
    impatient,
    isolated,
)

from textkiln.federated.backends.network.coordinator import Network
from textkiln.federated.stages.summary import SummaryStage
from textkiln.federated.stages.weight_rounds import WeightStage

ROUNDS = ("--strategy", "fedavg", "--rounds")


@pytest.mark.slow
@isolated
def test_a_site_killed_mid_round_is_skipped_and_rejoins(tmp_path, encoder):
    federation = Federation(encoder)

    def hold_the_run_until_it_is_back(update):
        while Path("hold").exists():
            time.sleep(0.05)
        if not Path("back").exists():
            Path("hold").touch()
        return update

    sites = [federation.join("lisbon", prepare=changed(WeightStage, hold_the_run_until_it_is_back))]
    sites.append(federation.join("toronto"))
    victim = federation.join("oslo", prepare=changed(WeightStage, lambda _: die()))
    coordinator = federation.coordinate(*ROUNDS, 3, "--random-head", PLAIN, prepare=impatient)
    victim.ends(-signal.SIGKILL)
    sites.append(federation.join("oslo").says("Connected"))
    Path("back").touch()
    Path("hold").unlink()

    first, _, last = coordinator.result()["history"]
    assert (first["sites"], first["dropped"]) == (["lisbon", "toronto"], ["oslo"])
    assert last["sites"] == federation.sites
    for site, process in zip(federation.sites, sites, strict=True):
        process.ends()
        assert weights(f"{site}-model") == weights("model")


@pytest.mark.slow
@isolated
def test_sites_are_not_lost_while_the_coordinator_computes(tmp_path, encoder):
    def busy_before_handing_out():
        impatient()
        # Like SciPy's eigh, a call through PyDLL keeps every other thread from running.
        hand_out = Network.hand_out
        Network.hand_out = lambda *given: (ctypes.PyDLL(None).sleep(7), hand_out(*given))

    federation = Federation(encoder)
    sites = [federation.join(site) for site in federation.sites]
    coordinator = federation.coordinate(
        *ROUNDS, 1, "--random-head", prepare=busy_before_handing_out
    )
    assert "did not get the model" not in coordinator.ends().err
    for site in sites:
        site.ends()


def weights(folder):
    return Path(folder, "model.safetensors").read_bytes()


@pytest.mark.slow
@isolated
def test_a_secure_run_resumes_without_a_site_revoked_meanwhile(tmp_path, encoder):
    federation, flags = Federation(encoder), (*ROUNDS, 2, "--random-head", "--secure-aggregation")
    for site in federation.sites:
        federation.join(site)
    federation.coordinate(*flags, prepare=die_after_round_one).ends(-signal.SIGKILL)
    Command("revoke", "revoke", "keys", "oslo").ends()
    history = federation.coordinate(*flags, "--resume").result()["history"]
    assert [len(record["sites"]) for record in history] == [3, 2]


@pytest.mark.slow
@isolated
def test_a_site_that_missed_the_run_gets_the_model_later(tmp_path, encoder):
    federation = Federation(encoder)
    sites = [federation.join("lisbon"), federation.join("toronto")]
    assert "oslo did not get the model" in federation.coordinate("--wait", 6).ends().err
    sites.append(federation.join("oslo"))
    [record] = federation.coordinate("--resume").result()["history"]
    assert record["sites"] == ["lisbon", "toronto"]
    for site in sites:
        site.ends()
    assert Path("oslo-model/head.safetensors").exists()


@pytest.mark.slow
@isolated
def test_a_slow_site_misses_the_quorum_and_everyone_hears_why(tmp_path, encoder):
    federation = Federation(encoder)
    sites = [federation.join("lisbon"), federation.join("toronto")]
    federation.join("oslo", prepare=changed(SummaryStage, lambda _: time.sleep(60)))
    coordinator = federation.coordinate("--quorum", 3, "--timeout", 10, PLAIN).ends(2)
    assert "2 sites sent a summary and 3 must" in coordinator.err
    assert "oslo (it did not answer within --timeout)" in coordinator.err
    assert all("failed at the coordinator" in site.ends(2).err for site in sites)
    assert not Path("model").exists()


@pytest.mark.slow
@isolated
def test_unsound_answers_are_left_out_and_rows_are_capped(tmp_path, encoder):
    federation = Federation(encoder)
    faults = iter(
        [
            lambda update: {name: a * np.nan if name else a for name, a in update.items()},
            lambda update: {name: a[:1] if name else a for name, a in update.items()},
            lambda update: update | {"": np.array([-5.0, 1, 1])},
            lambda update: update | {"": np.array([1e9, 1, 0])},
            # Last, since the refusal makes the site reconnect, which can cost it the next round.
            lambda update: update | {"extra": np.random.default_rng(0).random(1_000_000)},
        ]
    )

    def misbehave():
        changed(SummaryStage, lambda summary: summary | {"steps": summary["steps"] * 100})()
        changed(WeightStage, lambda update: next(faults)(update))()

    federation.join("oslo", prepare=misbehave)
    federation.join("lisbon")
    federation.join("toronto")
    coordinator = federation.coordinate(*ROUNDS, 5, "--epochs", 0.1, "--max-site-rows", 50)
    *unsound, boastful, oversized = coordinator.result()["history"]
    assert all(record["sites"] == ["lisbon", "toronto"] for record in [*unsound, oversized])
    for cause in ("summary is impossible", "not finite", ", not float32", "too large", "or steps"):
        assert cause in coordinator.err
    # Uncapped, a billion rows with a loss of 0 would have brought the mean to 0.
    assert boastful["sites"] == federation.sites
    assert boastful["loss"] > 0.4 * unsound[-1]["loss"]


@isolated
def test_a_sum_survives_a_site_that_leaves_before_sharing_its_keys(tmp_path, encoder):
    def leave():
        from textkiln.federated.backends.network.flower.secure_sum import Masker

        Masker.answer = lambda *_: 1 / 0

    federation = Federation(encoder)
    federation.join("oslo", prepare=leave)
    federation.join("lisbon")
    federation.join("toronto")
    record = federation.coordinate().result()["history"][0]
    assert record["sites"] == ["lisbon", "toronto"]


@isolated
def test_ctrl_c_leaves_nothing_running(tmp_path, encoder):
    federation = Federation(encoder)
    commands = [federation.coordinate(), federation.join("oslo").says("Connected")]
    for command in commands:
        assert not psutil.Process(command.process.pid).children()
        os.kill(command.process.pid, signal.SIGINT)
        command.ends(130)
    assert not [c for c in psutil.net_connections() if c.status == psutil.CONN_LISTEN]
    assert "Could not reach" in federation.join("oslo", "--wait", 0).ends(2).err
