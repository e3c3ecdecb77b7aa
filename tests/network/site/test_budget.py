import json
import os
import signal
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pytest
from support.network import Federation, isolated, sent

from textkiln.errors import InputError
from textkiln.federated.plan import MASKS, Plan
from textkiln.federated.privacy.noise import epsilon_for, noise_multiplier
from textkiln.federated.settings import Privacy
from textkiln.network.messages import request
from textkiln.network.site.budget import Budget
from textkiln.network.site.handlers import Handlers
from textkiln.network.site.policy import Policy, Refusal
from textkiln.network.site.sent_log import SentLog

PLAN = Plan(Privacy(4), labels=["a", "b"], head_steps=2)
SHARED = replace(PLAN, privacy=Privacy(4, secure_aggregation=True), sharers=3, masks=MASKS)


@dataclass
class Site:
    plan: Plan
    sharers: int
    digest: str

    def step(self, _):
        return {"sum": np.random.default_rng().random(3)}


@pytest.fixture
def join(tmp_path):
    def start(plan=PLAN, rows="rows", **policy):
        log, policy = SentLog(tmp_path / "log"), Policy(**policy)
        budget, site = (
            Budget(policy, log, tmp_path / "kept"),
            Site(plan, policy.sharers(plan), rows),
        )
        budget.report()

        def ask(number, state=0.0):
            entry, parts = {"arrays": {}}, {"state": {"centre": np.array([state])}}
            answer = budget.answer(site, request(plan, "step", parts, round=number), entry)
            log.add(entry)
            return answer["sum"].tolist()

        ask.close = budget.close
        return ask

    return start


def whole_run(ask):
    answers = [ask(number) for number in range(5)]
    ask.close()
    return answers


def test_asking_again_costs_nothing_even_after_a_restart(join):
    ask = join(max_epsilon=4)
    first = [ask(0), ask(1), ask(2)]
    assert ask(1) == first[1]
    assert whole_run(join(max_epsilon=4))[:3] == first


@pytest.mark.parametrize(("number", "state"), [(0, 1.0), (5, 0.0), (-1, 0.0), ("0", 0.0)])
def test_a_changed_or_extra_round_is_refused(join, number, state):
    ask = join()
    ask(0)
    with pytest.raises(Refusal):
        ask(number, state)


def test_joins_add_up(join):
    twice = epsilon_for(2 / noise_multiplier(4, 1e-5) ** 2, 1e-5)
    first = whole_run(join(max_epsilon=4))
    with pytest.raises(Refusal, match="past its --max-epsilon"):
        join(max_epsilon=twice - 0.01)(0)
    assert whole_run(join(max_epsilon=twice + 0.01)) != first


def test_changed_rows_are_not_answered_from_the_store(join):
    first = join()(0)
    with pytest.raises(Refusal):
        join(rows="others", max_epsilon=4)(0)
    assert join(rows="others")(0) != first


def test_shared_noise_counts_for_less_at_a_site_that_no_longer_trusts_it(join):
    whole_run(join(SHARED))
    with pytest.raises(Refusal):
        join(SHARED, max_epsilon=7)(0)
    join(SHARED, max_epsilon=7, share_noise=True)(0)


def test_the_first_releases_log_counts_and_a_damaged_one_is_refused(join, tmp_path):
    old = {"request": "summarize", "epsilon": 4, "delta": 1e-5, "arrays": {}}
    (tmp_path / "log").write_text(json.dumps(old) + "\n")
    with pytest.raises(Refusal):
        join(max_epsilon=5)(0)
    (tmp_path / "log").write_text(json.dumps(old)[:30])
    with pytest.raises(InputError, match=r"damaged \(line 1\)"):
        join(max_epsilon=5)


@pytest.mark.slow
@isolated
def test_max_epsilon_adds_all_the_noise_and_counts_over_joins(tmp_path, encoder):
    def note_the_noise():
        summarize = Handlers.summarize

        def noted(site, request):
            answer = summarize(site, request)
            Path(f"{site.out}.spread").write_text(str(answer["sums"].std()))
            return answer

        Handlers.summarize = noted

    federation = Federation(encoder)
    flags = ("--labels", "labels.txt", "--epsilon", 0.1, "--secure-aggregation", "--quorum", 3)
    terms = {"oslo": ("--max-epsilon", 0.1), "lisbon": ("--max-epsilon", 1, "--share-noise")}
    for status in (0, 2):
        sites = {
            site: federation.join(site, *terms.get(site, ()), prepare=note_the_noise)
            for site in federation.sites
        }
        coordinator = federation.coordinate(*flags).ends(status)
        errors = {name: site.ends(status).err for name, site in sites.items()}
    full = noise_multiplier(0.1, 1e-5) * 0.3 / 0.7**0.5
    for site, sharers in (("oslo", 1), ("lisbon", 3), ("toronto", 3)):
        spread = float(Path(f"{site}-model.spread").read_text())
        assert spread == pytest.approx(full / sharers**0.5, rel=0.2)
    assert "log shows epsilon 0.1 spent" in errors["oslo"]
    assert "adds all of the noise" in errors["oslo"]
    assert "past its --max-epsilon" in coordinator.err


@pytest.mark.slow
@pytest.mark.parametrize("more", [(), ("--secure-aggregation",)], ids=["plain", "secure"])
@isolated
def test_no_site_answers_twice_when_the_coordinator_and_a_site_are_killed(tmp_path, encoder, more):
    def die():
        os.kill(os.getpid(), signal.SIGKILL)

    def die_holding_the_fourth_total():
        from textkiln.federated.head_rounds import HeadRounds

        advance = HeadRounds.advance
        HeadRounds.advance = lambda *given: die() if given[1] == 3 else advance(*given)

    def die_with_the_second_answer_logged():
        add = SentLog.add
        SentLog.add = lambda log, entry: (add(log, entry), entry.get("round") == 2 and die())

    def impatient():
        from flwr.server.superlink.linkstate import in_memory_linkstate

        in_memory_linkstate.HEARTBEAT_PATIENCE = 0.5
        die_holding_the_fourth_total()

    federation, terms = Federation(encoder), ("--max-epsilon", 4)
    flags = ("--strategy", "head-rounds", "--rounds", 2, "--epsilon", 4, "--quorum", 3, *more)
    flags += ("--labels", "labels.txt")
    sites = [federation.join(site, *terms) for site in ("lisbon", "toronto")]
    victim = federation.join("oslo", *terms, prepare=die_with_the_second_answer_logged)
    coordinator = federation.coordinate(*flags, prepare=impatient)
    victim.ends(-signal.SIGKILL)
    sites.append(federation.join("oslo", *terms))
    coordinator.ends(-signal.SIGKILL)
    resumed = federation.coordinate(*flags, "--resume")
    assert [record["sites"] for record in resumed.result()["history"]] == [federation.sites] * 5
    assert "Resuming after round 3" in resumed.err

    for site in sites:
        assert "With this run, this site's log shows epsilon 4 spent" in site.ends().err
        answers = defaultdict(list)
        for entry in sent(site.name):
            answers[entry.get("round")].append(entry.get("answer_digest"))
        assert [len(set(answers[number])) for number in range(1, 6)] == [1] * 5
        assert len(answers[2]) == len(answers[4]) == 2
        assert not Path(f"{site.name}-model.textkiln-answers").exists()


@pytest.mark.slow
@pytest.mark.parametrize("strategy", ["one-round", "head-rounds"])
@isolated
def test_a_site_with_none_of_the_labels_answers_like_any_other(tmp_path, encoder, strategy):
    federation = Federation(encoder)
    Path("oslo.csv").write_text("text,label\nmy card,other\n")
    flags = ("--strategy", strategy, "--rounds", 1, "--epsilon", 4, "--labels", "labels.txt")
    assert federation.run(*flags)["history"][-1]["sites"] == federation.sites
