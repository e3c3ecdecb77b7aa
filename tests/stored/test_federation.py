import json
import shutil
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import pytest
import torch
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from safetensors.torch import load_file
from support.network import Command, isolated, sent
from support.stored import (
    TEXTS,
    assert_gives,
    assert_predicts,
    recorded_by,
    text_results,
    work_in_a_copy,
)
from support.tiny import FIXTURES

from textkiln import TextClassifier
from textkiln.encoders.reach import START
from textkiln.federated import Strategy, image_model, simulate
from textkiln.federated.rounds.checkpoint import RunState
from textkiln.federated.tasks.modules.folder import TASK_FORMAT
from textkiln.federated.tasks.text.plan import TextPlan

TODAYS_RULES = "goes on under this one's rules"


@pytest.fixture(autouse=True)
def _doubting_nothing(monkeypatch):
    """As the releases did. A head that is solved today knows what is unfamiliar, too."""
    monkeypatch.setattr("textkiln.federated.tasks.text.classifier.doubting", lambda head, _: head)


@pytest.fixture
def withholding_nothing(monkeypatch):
    """As the releases did, so that their recorded results can be compared."""
    monkeypatch.setattr(TextPlan, "shared", lambda _, texts, *__: texts)


def image_logits(folder):
    architecture = json.loads(Path(folder, "textkiln.json").read_text())["architecture"]
    model = image_model(**architecture)
    model.load_state_dict(load_file(Path(folder, "model.safetensors")))
    return model(torch.ones(1, *architecture["shape"])).detach()


def linear_rounds(strategy, rounds, **options):
    model = torch.nn.Linear(2, 2)
    model.load_state_dict({"weight": torch.eye(2), "bias": torch.zeros(2)})
    sites = [(torch.eye(2) * scale, torch.tensor([1, 0])) for scale in (1, 2)]
    return simulate(model, sites, strategy=strategy, rounds=rounds, epochs=2, workers=1, **options)


def renew_certificates():
    """Sign the stored ones again with later dates, since they expire after 825 days."""
    signer, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)

    def renewed(text, key=None):
        old = x509.load_pem_x509_certificate(text.encode())
        fields = (old.issuer, old.subject, key or old.public_key(), old.serial_number)
        dates = (now - timedelta(days=1), now + timedelta(days=1))
        new = x509.CertificateBuilder(*fields, *dates, list(old.extensions))
        return new.sign(signer, hashes.SHA256()).public_bytes(serialization.Encoding.PEM).decode()

    certificate, members = Path("keys/coordinator.crt"), Path("keys/members.json")
    certificate.write_text(renewed(certificate.read_text()))
    authority = renewed(json.loads(members.read_text())["authority"], signer.public_key())
    for path in (members, *Path().rglob("*.invitation")):
        path.write_text(json.dumps(json.loads(path.read_text()) | {"authority": authority}))


def resume_with_sites(run, *terms):
    stored = x509.load_pem_x509_certificate(Path("keys/coordinator.crt").read_bytes())
    if stored.not_valid_after_utc < datetime.now(UTC) + timedelta(days=1):
        renew_certificates()
    coordinator = Command("coordinator", *run["command"].split(), "--resume")
    # The coordinator waits for the others, so it is sure to be there for the revoked site.
    revoked = Command("gone", "join", "gone.invitation", "a.csv", "--model", "model")
    assert "revoked" in revoked.ends(2).err
    files = {site: (f"keys/{site}.invitation", f"{site}.csv") for site in "ab"}
    for site in [Command(site, "join", *files[site], "--model", "model", *terms) for site in files]:
        site.ends()
    return coordinator.ends().err


def test_a_task_model(later):
    assert_holds_task(later["task"])


def assert_holds_task(weight):
    assert TASK_FORMAT.read_json(Path("task/textkiln.json"))["task"] == "my_task:task"
    (model := torch.nn.Linear(2, 2)).load_state_dict(load_file("task/model.safetensors"))
    np.testing.assert_allclose(model.weight.detach(), weight)


def test_an_image_model(release):
    np.testing.assert_allclose(image_logits("images"), release["images"], atol=1e-5)


def test_site_summaries_merge_with_each_other(cli, release):
    assert cli("federate", "merge", "a.summary", "b.summary", "--out", "merged").status == 0
    assert_gives("merged", release["federated"])


def test_a_site_summary_merges_with_a_new_one_on_what_both_hold(
    cli, release, monkeypatch, withholding_nothing
):
    monkeypatch.setattr("textkiln.model.recipe.Recipe.reach", START)
    for site in "ab":
        command = ("federate", "summarize", f"{site}.csv", "--model", "model", "--out", site)
        assert cli(*command).status == 0
    for old, new in ("ab", "ba"):
        result = cli("federate", "merge", f"{old}.summary", new, "--out", f"old-{old}")
        assert (result.status, "summarize again" in result.err) == (0, True)
    assert_gives("old-a", text_results("old-b"), atol=2e-3)
    if "long" not in release["model"]:  # Later summaries have n-grams, which such a merge lacks.
        assert_gives("old-a", release["federated"], atol=2e-3)


def test_site_summaries_of_version_3(cli, v4):
    shutil.copytree(FIXTURES / "summary-3", ".", dirs_exist_ok=True)
    assert cli("federate", "merge", "a3.summary", "b3.summary", "--out", "merged").status == 0
    assert_gives("merged", json.loads(Path("expected.json").read_text()))


def test_merging_says_what_version_1_summaries_lack(cli, first):
    result = cli("federate", "merge", "a.summary", "b.summary", "--out", "merged")
    assert "leaves out character n-grams" in result.err


def test_a_summary_with_several_labels_a_row(cli, later):
    assert cli("federate", "merge", "tags.summary", "--out", "merged").status == 0
    assert_gives("merged", later["tags.summary"])


def test_a_summary_of_long_texts_merges_alone_and_with_version_1(cli, first):
    for name in ("essays.summary", "long.json"):
        shutil.copy(FIXTURES / "8242f3c" / name, ".")
    for name, others in (("essays.summary", ()), ("essays.summary with version 1", ["a.summary"])):
        assert cli("federate", "merge", "essays.summary", *others, "--out", "merged").status == 0
        assert_gives("merged", recorded_by("8242f3c", name))


@pytest.mark.parametrize("strategy", ["scaffold", "fedadam"])
def test_a_federated_checkpoint_with_its_strategys_state(strategy, release):
    options = {"checkpoint": strategy, "resume": True, "evaluate": lambda _: {"new": 1}}
    result = linear_rounds(strategy, 4, **options)
    assert ["new" in record for record in result.history] == [False, False, True, True]
    np.testing.assert_allclose(result.model.weight.detach(), release[strategy], atol=1e-5)


def test_a_federated_checkpoint_with_a_users_state_and_local_tensors(later):
    assert_resumes_slowing("own-strategy", later["own-strategy"])


def test_a_federated_checkpoint_of_text(cli, release, withholding_nothing):
    result = cli(*release["simulated"]["command"].split(), "--resume")
    assert "Resuming after round 1" in result.err
    assert result.err.count(TODAYS_RULES) == 1
    assert_gives("simulated", release["simulated"], parts=["embeddings"])
    # The first release's federated models repaired no spelling.
    model = TextClassifier.load("simulated").set_params(repair="long" in release["model"])
    recorded = release["simulated"]["probabilities"]
    np.testing.assert_allclose(model.predict_proba(TEXTS), recorded, atol=5e-4)


def test_such_a_run_keeps_its_head_if_it_is_stopped_again(cli, release, withholding_nothing):
    command = release["simulated"]["command"].split()
    with pytest.MonkeyPatch.context() as stopping:
        end = RunState.end
        stopping.setattr(RunState, "end", lambda *given: (end(*given), sys.exit(130)))
        with pytest.raises(SystemExit):
            cli(*command, "--resume")
    assert "Resuming after round 2" in cli(*command, "--resume").err
    assert_gives("simulated", release["simulated"], parts=["embeddings"])


def test_a_run_that_held_out_duplicates_apart_goes_on_with_them_together(
    cli, tmp_path, monkeypatch
):
    work_in_a_copy("8242f3c", tmp_path, monkeypatch)
    command = "federate simulate repeats.csv --site-column site --workers 1 --rounds 3 --lr 0.01"
    command += " --strategy fedavg --validation 0.3 --model model --out repeats --json"
    assert "other data or settings" in cli(*command.split(), "--resume", "--seed", 1).err
    with monkeypatch.context() as stopping:
        end = RunState.end
        stopping.setattr(RunState, "end", lambda *given: (end(*given), sys.exit(130)))
        with pytest.raises(SystemExit):
            cli(*command.split(), "--resume")
    assert "Resuming after round 2" in cli(*command.split(), "--resume").err

    shutil.copytree(FIXTURES / "8242f3c/repeats.textkiln-run", "repeats.textkiln-run")
    resumed = cli(*command.split(), "--resume")
    assert "Resuming after round 1" in resumed.err
    assert "hold out other rows" in resumed.err
    fresh = cli(*command.split())
    assert json.loads(resumed.out)["sites"] == json.loads(fresh.out)["sites"]


@isolated
def test_a_coordinator_hands_out_its_one_round_model(release, tmp_path):
    shutil.copy("a.csv", "b.csv")  # Starting again would now give another model.
    resume_with_sites(release["one-round"])
    for folder in ("one-round", "a-model", "b-model"):
        assert_gives(folder, release["one-round"])


@isolated
def test_a_coordinator_goes_on_with_its_rounds(release, tmp_path, withholding_nothing):
    said = resume_with_sites(release["mid-rounds"], "--min-class-rows", 1)
    assert "Resuming after round 1" in said
    assert said.count(TODAYS_RULES) == 1
    for folder in ("mid-rounds", "a-model", "b-model"):
        assert_gives(folder, release["mid-rounds"])


@isolated
def test_a_private_run_sends_its_stored_answers_and_knows_what_it_has_spent(later, tmp_path):
    assert_resumes_privately(later["private"])
    assert "So far this site's ledger shows epsilon 8 spent" in Path("a.err").read_text()


def assert_resumes_privately(run):
    assert "Resuming after round 3" in resume_with_sites(run)
    *_, stored, again = [entry for entry in sent("a") if entry.get("round") == 4]
    assert stored["answer_digest"] == again["answer_digest"]
    assert_gives("private", run)


def test_v2_site_summaries_and_heads(cli, v2):
    assert cli("federate", "merge", "a2.summary", "b2.summary", "--out", "merged").status == 0
    assert_gives("merged", v2["one-round-head"])
    for name in ("one-round-head", "head-rounds-head"):
        shutil.copytree(name, "federated", dirs_exist_ok=True)
        assert_gives("federated", v2[name])


def test_v2_federated_checkpoint(v2):
    result = linear_rounds(
        "fedadam", 4, checkpoint="rounds2", resume=True, evaluate=lambda _: {"new": 1}
    )
    assert ["new" in record for record in result.history] == [False, False, True, True]
    np.testing.assert_allclose(result.model.weight.detach(), v2["rounds2"], atol=1e-5)


@isolated
def test_v2_coordinator_checkpoint_and_stored_answers(v2, tmp_path):
    assert_resumes_privately(v2["private"])


class Slowing(Strategy):
    def __init__(self):
        self.changes = []

    def server_step(self, name, change):
        self.changes.append(change)
        return np.mean(self.changes, axis=0)


def test_v3_federated_checkpoint_with_a_users_state_and_local_tensors(v3):
    assert_resumes_slowing("rounds3", v3["rounds3"])


def assert_resumes_slowing(folder, recorded):
    options = {"checkpoint": folder, "resume": True, "evaluate": lambda _: {"new": 1}}
    result = linear_rounds(Slowing(), 4, local=["bias"], **options)
    assert ["new" in record for record in result.history] == [False, False, True, True]
    for name, tensor in result.site_model(1).state_dict().items():
        np.testing.assert_allclose(tensor, recorded[name], atol=1e-5)


def test_v3_task_model(v3):
    assert_holds_task(v3["task"])


@isolated
def test_v4_coordinator_checkpoint(v4, tmp_path):
    assert "Resuming after round 1" in resume_with_sites(v4["rounds3"])
    assert_gives("rounds3", v4["rounds3"])


@isolated
def test_a_coordinator_checkpoint_of_version_4(v4, tmp_path):
    shutil.copytree(FIXTURES / "coordinator-4", ".", dirs_exist_ok=True)
    run = json.loads(Path("expected.json").read_text())
    shutil.copy("a.csv", "b.csv")  # Starting again would now give another model.
    assert TODAYS_RULES not in resume_with_sites(run)
    assert_gives("one-round4", run)


def test_v1_site_summary_merges_with_a_new_one(cli, v1):
    assert cli("federate", "merge", "site.summary", "--out", "merged").status == 0
    assert_predicts("merged", v1["merged"])
    assert cli("federate", "summarize", "rows.csv", "--model", "model", "--out", "new").status == 0
    assert cli("federate", "merge", "site.summary", "new", "--out", "merged").status == 0


def test_v1_federated_checkpoint(v1):
    options = {"checkpoint": "rounds", "resume": True, "evaluate": lambda _: {"new": 1}}
    result = linear_rounds("scaffold", 3, **options)
    assert ["new" in record for record in result.history] == [False, False, True]
    np.testing.assert_allclose(result.model.weight.detach(), v1["rounds"], atol=1e-5)


@isolated
def test_v1_federation_invitation_and_checkpoint(v1, tmp_path):
    renew_certificates()
    site = Command("b", "join", "keys/b.invitation", "rows.csv", "--model", "model")
    flags = ("--model", "model", "--out", "networked", "--resume")
    Command("coordinator", "coordinate", "keys", *flags).ends()
    site.ends()
    for folder in ("networked", "b-model"):
        assert_predicts(folder, v1["networked"])


def test_v1_image_model(v1):
    np.testing.assert_allclose(image_logits("images"), v1["images"], atol=1e-5)
