"""What protects a federation when nobody gives a flag."""

import json
import signal
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file
from support.network import (
    PLAIN,
    Command,
    Federation,
    audit_page,
    die_before_handing_out,
    isolated,
    sent,
)
from torch.testing import assert_close

from textkiln.errors import InputError
from textkiln.federated.backend import Form
from textkiln.federated.backends.network.ranges import from_vector, to_vector
from textkiln.federated.options import Training, why_not_secure
from textkiln.federated.plan import Plan
from textkiln.federated.privacy.policy import Policy
from textkiln.federated.settings import Privacy

PRICES = """
import torch
from torch import nn
from textkiln.federated import Task

def read(path):
    x = torch.randn(100, 2, generator=torch.manual_seed(len(path.name)))
    return x * torch.tensor([1e4, 1e-3]), 2e5 + 1e4 * x.sum(dim=1)

def build():
    return nn.Sequential(nn.BatchNorm1d(2, eps=1e-9, momentum=0.9), nn.Linear(2, 1))

def silent_step(model, batch, optimizer):
    optimizer.zero_grad()
    (model(batch[0]).mean() - 1).square().backward()
    optimizer.step()

task = Task(build, read, loss=nn.MSELoss(), optimizer=torch.optim.Adam)
silent = Task(build, read, local_step=silent_step, optimizer=torch.optim.Adam)
"""


def planned(sites=3, privacy=None, cap=None, **settings):
    draft = Plan(Privacy(**privacy or {}), max_site_rows=cap)
    return Training(**settings).plan(draft, sites, {"strategy": "fedavg"})


@pytest.mark.parametrize("name", ["one-round", "head-rounds", "fedavg", "fedprox", "fedadam"])
def test_a_strategy_that_can_be_summed_is_secure_unless_that_is_turned_off(name):
    assert planned(strategy=name) == planned(strategy=name, privacy={"secure_aggregation": True})
    off = planned(strategy=name, privacy={"secure_aggregation": False})
    assert (off.privacy.secure_aggregation, off.sharers) == (False, 1)


@pytest.mark.parametrize(
    ("settings", "privacy"),
    [
        *(({"strategy": name}, {}) for name in ("median", "trimmed-mean", "krum", "scaffold")),
        ({"sites": 1}, {}),
        ({"fraction": 0.3}, {}),
        ({"fraction": 0.7}, {"epsilon": 4}),
    ],
)
def test_where_it_cannot_apply_it_is_off_and_asking_is_an_error(settings, privacy):
    plan = planned(privacy=privacy, **settings)
    assert plan.privacy.secure_aggregation is False
    assert why_not_secure(plan, settings.get("sites", 3))
    with pytest.raises(InputError, match=r"ecure aggregation"):
        planned(privacy=privacy | {"secure_aggregation": True}, **settings)


def test_a_cap_on_rows_stays_the_coordinators_to_enforce():
    assert not planned(cap=50).privacy.secure_aggregation
    assert planned(cap=50, privacy={"secure_aggregation": True}).privacy.secure_aggregation


def test_small_classes_are_left_out_unless_noise_hides_each_row():
    private = {"epsilon": 4}
    rows, whole_sites = planned(privacy=private, strategy="one-round"), planned(privacy=private)
    assert [Policy().smallest_class(plan) for plan in (planned(), whole_sites, rows)] == [3, 3, 1]
    assert Policy(min_class_rows=1).smallest_class(planned()) == 1


@given(st.lists(st.floats(-1e15, 1e15), min_size=2, max_size=5), st.sampled_from([32.0, 2.0**29]))
def test_digits_fit_the_range_and_add_up_on_its_grid(values, bound):
    step, each = bound / 2**29, [to_vector({"x": np.array(x)}, bound, wide=True) for x in values]
    assert np.abs(each).max() <= bound
    total = (np.round(np.array(each) / step) * step).sum(axis=0)
    found = from_vector(total, Form({"x": np.array(0)}, bound, wide=True))["x"]
    assert found == pytest.approx(sum(values), abs=3 * step + 1e-15 * np.abs(values).sum())


@isolated
def test_with_no_flag_sums_are_masked_and_a_small_class_stays_at_its_site(tmp_path, encoder):
    federation = Federation(encoder)
    with open("oslo.csv", "a") as file:
        file.write("my pin is 4821,rare\nmy pin is 9930,rare\n")
    assert federation.run()["privacy"] == {"secure_aggregation": True, "fewest_sites_in_a_sum": 2}
    assert all("secure_aggregation" in entry for entry in sent("oslo") if "arrays" in entry)
    assert "rare" not in json.dumps(sent("oslo")) + Path("model/textkiln.json").read_text()
    assert "fewer than 3 rows ('rare')" in Path("oslo.err").read_text()
    assert "no secure aggregation" not in Path("coordinator.err").read_text()
    assert not Path("user").exists()
    assert all(words in audit_page() for words in ("3 sites, one-round", ">Federated<"))

    robust = federation.coordinate("--strategy", "median", "--wait", 0).ends(2)
    assert "no secure aggregation, as median needs each site's own update" in robust.err


@pytest.mark.slow
@isolated
def test_a_run_resumes_with_the_choices_that_it_began_with(tmp_path, encoder):
    federation, flags = Federation(encoder), ("--labels", "labels.txt", "--epsilon", 4)
    for site in federation.sites:
        federation.join(site)
    begun = (PLAIN, "--strategy", "one-round")
    federation.coordinate(*flags, *begun, prepare=die_before_handing_out).ends(-signal.SIGKILL)
    resumed = federation.coordinate(*flags, "--resume")
    assert resumed.result()["strategy"] == "one-round"
    assert "There is no secure aggregation" in resumed.err
    assert "at epsilon 4" in audit_page()
    assert ">Federated<" not in audit_page()  # Nothing has scored it.


@pytest.mark.parametrize("name", ["task", pytest.param("silent", marks=pytest.mark.slow)])
@isolated
def test_a_secure_sum_takes_large_and_tiny_values_and_a_step_without_a_loss(tmp_path, name):
    Command("init", "init", "keys", "a", "bb", "--address", "localhost").ends()
    Path("own.py").write_text(PRICES)
    task = ("--task", f"own:{name}")

    def run(out, *flags):
        sites = []
        for site in ("a", "bb"):
            Path(site).touch()
            sites.append(Command(site, "join", f"keys/{site}.invitation", site, *task))
        flags += ("--out", out, "--json", "--rounds", 2, "--lr", 10)
        result = Command("coordinator", "coordinate", "keys", *task, *flags).result()
        for site in sites:
            site.ends()
        return result, load_file(f"{out}/model.safetensors")

    secure, weights = run("secure")
    assert secure["privacy"]["secure_aggregation"]
    if name == "silent":
        assert [secure["history"][-1].get(score) for score in ("loss", "test_loss")] == [None] * 2
        assert secure["history"][-1]["sites"] == ["a", "bb"]
        return
    plain, expected = run("plain", PLAIN)
    assert expected["0.running_var"][0] > 1e7 > 1e-5 > expected["0.running_var"][1]
    assert_close(weights, expected, atol=3e-7, rtol=1e-3)
    for score in ("loss", "test_loss"):
        one, other = (result["history"][-1].get(score) for result in (plain, secure))
        assert pytest.approx(other, rel=0.01) == one > 1e7
