import json
import os
import shutil
import signal
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from support.federation import Numbers
from support.network import FORK, Federation, changed, die, impatient, isolated, sent
from support.tiny import FIXTURES

from textkiln.errors import InputError
from textkiln.federated.messages import Message
from textkiln.federated.plan import Plan
from textkiln.federated.privacy.budget import Budget
from textkiln.federated.privacy.ledger import Ledger
from textkiln.federated.privacy.noise import epsilon_for, noise_multiplier
from textkiln.federated.privacy.policy import Policy, Refusal
from textkiln.federated.privacy.sent_log import SentLog
from textkiln.federated.settings import Privacy
from textkiln.federated.stages.head_rounds import HeadStage
from textkiln.federated.stages.summary import SummaryStage

ROWS, OTHERS = ([f"{kind} row {n}" for n in range(300)] for kind in ("One", "Another"))
PLAN = Plan(Privacy(4), labels=["a", "b"], head_steps=2)
SHARED = replace(PLAN, privacy=Privacy(4, secure_aggregation=True), sharers=3)


class Drawing(HeadStage):
    def answer(self, site, request):
        return {"sum": np.random.default_rng().random(3)}


@pytest.fixture
def join(tmp_path):
    def start(plan=PLAN, rows=ROWS, out=".", key="key", **policy):
        log, policy = SentLog(tmp_path / out / "log"), Policy(**policy)
        budget = Budget(policy, log, tmp_path / out / "kept", Ledger(key, rows))
        site = Numbers(plan, policy, rows, [Drawing()])
        budget.report()

        def ask(number, state=0.0):
            entry, parts = {"arrays": {}}, {"state": {"centre": np.array([state])}}
            answer = site.answer(
                Message("step", {"round": number}, parts), partial(budget.answer, entry)
            )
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
    with pytest.raises(Refusal, match="past its `max_epsilon=`"):
        join(max_epsilon=twice - 0.01)(0)
    assert whole_run(join(max_epsilon=twice + 0.01)) != first


@pytest.mark.parametrize(
    "other",
    [
        {},
        {"rows": OTHERS},
        {"key": "new"},
        {"key": "new", "rows": [f" {row.upper()}" for row in reversed(ROWS)]},
        {"key": "new", "rows": ROWS[:20] + OTHERS},
        {"key": "new", "rows": ROWS[:1]},
    ],
)
def test_the_budget_follows_the_invitation_and_the_rows_to_any_folder(join, other):
    whole_run(join(max_epsilon=4))
    with pytest.raises(Refusal, match="past its `max_epsilon=`"):
        join(out="elsewhere", max_epsilon=4, **other)(0)


def test_another_site_of_the_same_user_has_its_own_budget(join, user_folder):
    whole_run(join(max_epsilon=4))
    whole_run(join(out="elsewhere", key="new", rows=OTHERS + ROWS[:1], max_epsilon=4))
    files = list(user_folder.glob("textkiln/ledger/[!.]*"))
    assert [path.stat().st_mode & 0o777 for path in files] == [0o600] * 4
    assert not any(b"row 1" in path.read_bytes() for path in files)


@pytest.mark.parametrize("digest", [{}, {"answer_digest": "0a", "share": 1, "sharers": 1}])
def test_an_old_log_counts_once_and_goes_on_counting_without_it(join, tmp_path, digest):
    old = {"request": "summarize", "epsilon": 4, "delta": 1e-5, "arrays": {}} | digest
    for out in ("first", "copy"):
        (tmp_path / out).mkdir()
        (tmp_path / out / "log").write_text(json.dumps(old) + "\n")
        join(out=out)
    with pytest.raises(Refusal):
        join(max_epsilon=5.9)(0)
    whole_run(join(max_epsilon=6.1))


def test_joins_at_the_same_moment_cannot_both_spend_the_rest(join, monkeypatch):
    ready, step, add = FORK.Barrier(3), Drawing.answer, Ledger.add
    # Each has found the budget unspent before any enters its answer, and is slow to do that.
    monkeypatch.setattr(Drawing, "answer", lambda *given: (ready.wait(60), step(*given))[1])
    monkeypatch.setattr(Ledger, "add", lambda *given: (time.sleep(0.3), add(*given)))
    epsilon_for(1 / noise_multiplier(4, 1e-5), 1e-5)  # Import the accountant before forking.

    def one(out):
        with suppress(Refusal):
            join(out=out, max_epsilon=4)(0)
            os._exit(0)
        os._exit(2)

    processes = [FORK.Process(target=one, args=(out,)) for out in "abc"]
    for process in processes:
        process.start()
    for process in processes:
        process.join(90)
    assert sorted(process.exitcode for process in processes) == [0, 2, 2]


def test_nothing_private_leaves_without_a_sound_ledger(join, user_folder):
    join()(0)
    next(user_folder.rglob("*.json")).write_text("{")
    with pytest.raises(InputError, match="damaged"):
        join(out="elsewhere")(0)
    shutil.rmtree(user_folder)
    user_folder.touch()
    with pytest.raises(OSError, match="Cannot keep the privacy ledger"):
        join(out="elsewhere")(0)


@pytest.mark.parametrize("other", [{"rows": OTHERS}, {"key": "new"}])
def test_a_stored_ledger_of_version_1_counts(join, user_folder, other):
    shutil.copytree(FIXTURES / "ledger-1", user_folder / "textkiln" / "ledger")
    with pytest.raises(Refusal):
        join(max_epsilon=5.9, **other)(0)
    join(max_epsilon=6.1, **other)(0)


def test_changed_rows_are_not_answered_from_the_store(join):
    first = join()(0)
    with pytest.raises(Refusal):
        join(rows=OTHERS, max_epsilon=4)(0)
    assert join(rows=OTHERS)(0) != first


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
    def note_the_noise(site):
        def noted(answer):
            Path(f"{site}.spread").write_text(str(answer["sums"].std()))
            return answer

        return changed(SummaryStage, noted)

    federation = Federation(encoder)
    flags = ("--labels", "labels.txt", "--epsilon", 0.1, "--strategy", "one-round", "--quorum", 3)
    terms = {"oslo": ("--max-epsilon", 0.1), "lisbon": ("--max-epsilon", 1, "--share-noise")}
    for status in (0, 2):
        terms["oslo"] += ("--out", "elsewhere") if status else ()
        sites = {
            site: federation.join(site, *terms.get(site, ()), prepare=note_the_noise(site))
            for site in federation.sites
        }
        coordinator = federation.coordinate(*flags).ends(status)
        errors = {name: site.ends(status).err for name, site in sites.items()}
    full = noise_multiplier(0.1, 1e-5) * 0.3 / 0.7**0.5
    for site, sharers in (("oslo", 1), ("lisbon", 3), ("toronto", 3)):
        spread = float(Path(f"{site}.spread").read_text())
        assert spread == pytest.approx(full / sharers**0.5, rel=0.2)
    assert "ledger shows epsilon 0.1 spent" in errors["oslo"]
    assert "adds all of the noise" in errors["oslo"]
    assert "past its --max-epsilon" in coordinator.err


@pytest.mark.slow
@isolated
def test_no_site_answers_twice_when_the_coordinator_and_a_site_are_killed(tmp_path, encoder):
    def die_holding_the_fourth_total():
        from textkiln.federated.logistic import HeadRounds

        impatient()
        advance = HeadRounds.advance
        HeadRounds.advance = lambda *given: die() if given[1] == 3 else advance(*given)

    def die_with_the_second_answer_logged():
        add = SentLog.add
        SentLog.add = lambda log, entry: (add(log, entry), entry.get("round") == 2 and die())

    federation, terms = Federation(encoder), ("--max-epsilon", 4)
    flags = ("--strategy", "head-rounds", "--rounds", 2, "--epsilon", 4, "--quorum", 3)
    flags += ("--labels", "labels.txt")
    sites = [federation.join(site, *terms) for site in ("lisbon", "toronto")]
    victim = federation.join("oslo", *terms, prepare=die_with_the_second_answer_logged)
    coordinator = federation.coordinate(*flags, prepare=die_holding_the_fourth_total)
    victim.ends(-signal.SIGKILL)
    sites.append(federation.join("oslo", *terms))
    coordinator.ends(-signal.SIGKILL)
    resumed = federation.coordinate(*flags, "--resume")
    assert [record["sites"] for record in resumed.result()["history"]] == [federation.sites] * 5
    assert "Resuming after round 3" in resumed.err

    for site in sites:
        assert "With this run, this site's ledger shows epsilon 4 spent" in site.ends().err
        answers = defaultdict(list)
        for entry in sent(site.name):
            answers[entry.get("round")].append(entry.get("answer_digest"))
        assert [len(set(answers[number])) for number in range(1, 6)] == [1] * 5
        assert len(answers[2]) == len(answers[4]) == 2
        assert not Path(f"{site.name}-model.textkiln-answers").exists()
