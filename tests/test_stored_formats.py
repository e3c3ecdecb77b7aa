"""What a release stored must open in every later one. Add fixtures; never regenerate them.

write_fixtures.py makes a release's folder. `v1` is older than the first, `v2` and `v3` are from
between the first two, and `v4` from after the second. The keys guard nothing.
"""

import hashlib
import json
import pickle
import shutil
from dataclasses import asdict
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import pandas
import pytest
import torch
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from safetensors.torch import load_file
from support.network import Command, isolated, sent
from support.tiny import FIXTURES

from textkiln import TextClassifier
from textkiln.data.tables.options import TableOptions
from textkiln.encoders.reach import START
from textkiln.federated import Strategy, image_model, simulate
from textkiln.federated.modules.folder import TASK_FORMAT
from textkiln.labelling.project import open_project
from textkiln.labelling.vectors import CachedEncoder
from textkiln.text_federation.plan import TextPlan

RELEASES = ["ae5d9c6", "8242f3c"]
TEXTS = ["reset my pasword", "the invoice is wrong", "where is my parcel"]


def work_in_a_copy(name, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FIXTURES / name, tmp_path, dirs_exist_ok=True))
    return json.loads(Path("expected.json").read_text())


@pytest.fixture(params=RELEASES)
def release(request, tmp_path, monkeypatch):
    """Works in a copy of a release's fixtures, and gives the results recorded with them."""
    return work_in_a_copy(request.param, tmp_path, monkeypatch)


@pytest.fixture
def first(tmp_path, monkeypatch):
    return work_in_a_copy(RELEASES[0], tmp_path, monkeypatch)


@pytest.fixture(params=RELEASES[1:])
def later(request, tmp_path, monkeypatch):
    """As `release`, for what the first did not have."""
    return work_in_a_copy(request.param, tmp_path, monkeypatch)


def recorded_by(release, name):
    return json.loads((FIXTURES / release / "expected.json").read_text())[name]


@pytest.fixture
def v1(tmp_path, monkeypatch):
    return work_in_a_copy("v1", tmp_path, monkeypatch)


def text_results(folder):
    model = TextClassifier.load(folder)
    return {
        "labels": model.classes_.tolist(),
        "probabilities": model.predict_proba(TEXTS).tolist(),
        "embeddings": model.set_params(repair=False).embed(TEXTS).tolist(),
    }


def long_results(folder):
    """A text at a time, since an int8 model's answers once depended on their batch."""
    model, texts = TextClassifier.load(folder), json.loads(Path("long.json").read_text())
    return [
        [*model.predict_proba([text])[0].tolist(), *model.embed([text])[0].tolist()]
        for text in TEXTS + texts
    ]


def assert_gives(folder, recorded, parts=("embeddings", "probabilities"), atol=5e-4):
    results = text_results(folder)
    assert results["labels"] == recorded["labels"]
    for part in parts:
        np.testing.assert_allclose(results[part], recorded[part], atol=atol, err_msg=part)
    if "long" in recorded:
        np.testing.assert_allclose(long_results(folder), recorded["long"], atol=atol)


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


def digest(path):
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()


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


def resume_with_sites(run):
    stored = x509.load_pem_x509_certificate(Path("keys/coordinator.crt").read_bytes())
    if stored.not_valid_after_utc < datetime.now(UTC) + timedelta(days=1):
        renew_certificates()
    coordinator = Command("coordinator", *run["command"].split(), "--resume")
    # The coordinator waits for the others, so it is sure to be there for the revoked site.
    revoked = Command("gone", "join", "gone.invitation", "a.csv", "--model", "model")
    assert "revoked" in revoked.ends(2).err
    files = {site: (f"keys/{site}.invitation", f"{site}.csv") for site in "ab"}
    for site in [Command(site, "join", *files[site], "--model", "model") for site in files]:
        site.ends()
    return coordinator.ends().err


@pytest.mark.parametrize("folder", ["model", "exported", "federated"])
def test_text_models(folder, release):
    assert_gives(folder, release[folder])


@pytest.mark.parametrize(
    "folder",
    [
        *("several", "named", "private-model", "essays", "essays-exported"),
        *("student", "essays-student", "int8-student"),
    ],
)
def test_other_kinds_of_text_model(folder, later):
    assert_gives(folder, later[folder])


def test_an_int8_export(later):
    # Its rounding differs with the processor, and with what else is in the batch.
    assert_gives("int8", later["int8"], parts=(), atol=0.02)


def test_a_pickled_model(later):
    model = pickle.loads(Path("named.pickle").read_bytes())
    np.testing.assert_allclose(
        model.predict_proba(TEXTS), later["named"]["probabilities"], atol=5e-4
    )


@pytest.mark.parametrize("folder", ["model", "essays", "essays-exported", "essays-student"])
def test_a_model_that_is_saved_again_keeps_its_answers(folder, later):
    TextClassifier.load(folder).save("again")
    assert_gives("again", later[folder])


def test_a_first_release_model_reads_long_texts_as_it_did(first):
    shutil.copy(FIXTURES / "8242f3c" / "long.json", ".")
    assert_gives("model", recorded_by("8242f3c", "ae5d9c6/model"))


def test_a_task_model(later):
    assert_holds_task(later["task"])


def assert_holds_task(weight):
    assert TASK_FORMAT.read_json(Path("task/textkiln.json"))["task"] == "my_task:task"
    (model := torch.nn.Linear(2, 2)).load_state_dict(load_file("task/model.safetensors"))
    np.testing.assert_allclose(model.weight.detach(), weight)


def test_an_image_model(release):
    np.testing.assert_allclose(image_logits("images"), release["images"], atol=1e-5)


def test_site_summaries_merge_with_each_other_and_with_a_new_one(cli, release, monkeypatch):
    with monkeypatch.context() as as_the_release_did:
        as_the_release_did.setattr(TextPlan, "shared", lambda _, texts, __: texts)
        as_the_release_did.setattr("textkiln.fitting.recipe.Recipe.reach", START)
        assert cli("federate", "summarize", "b.csv", "--model", "model", "--out", "new").status == 0
    for other in ("b.summary", "new"):
        result = cli("federate", "merge", "a.summary", other, "--out", "merged")
        assert result.status == 0
        assert_gives("merged", release["federated"])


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


def test_a_training_checkpoint_leads_to_the_unbroken_runs_encoder(cli, release):
    result = cli(*release["trained"]["command"].split(), "--resume")
    assert "Resuming after step 3" in result.err
    # The head is fitted afterwards, and is no part of the checkpoint.
    assert_gives("trained", release["trained"], ["embeddings"])


def test_a_training_checkpoint_resumes_again_after_the_model_could_not_be_saved(cli, release):
    command = (*release["trained"]["command"].split(), "--resume")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("textkiln.fitting.train.save_model", lambda *_: Path("a.csv").mkdir())
        assert cli(*command).status == 2
    assert "Resuming after step" in cli(*command).err
    assert_gives("trained", release["trained"], ["embeddings"])


@pytest.mark.parametrize("strategy", ["scaffold", "fedadam"])
def test_a_federated_checkpoint_with_its_strategys_state(strategy, release):
    options = {"checkpoint": strategy, "resume": True, "evaluate": lambda _: {"new": 1}}
    result = linear_rounds(strategy, 4, **options)
    assert ["new" in record for record in result.history] == [False, False, True, True]
    np.testing.assert_allclose(result.model.weight.detach(), release[strategy], atol=1e-5)


def test_a_federated_checkpoint_with_a_users_state_and_local_tensors(later):
    assert_resumes_slowing("own-strategy", later["own-strategy"])


def test_a_federated_checkpoint_of_text(cli, release):
    result = cli(*release["simulated"]["command"].split(), "--resume")
    assert "Resuming after round 1" in result.err
    assert_gives("simulated", release["simulated"])


@isolated
def test_a_coordinator_hands_out_its_one_round_model(release, tmp_path):
    shutil.copy("a.csv", "b.csv")  # Starting again would now give another model.
    resume_with_sites(release["one-round"])
    for folder in ("one-round", "a-model", "b-model"):
        assert_gives(folder, release["one-round"])


@isolated
def test_a_coordinator_goes_on_with_its_rounds(release, tmp_path):
    assert "Resuming after round 1" in resume_with_sites(release["mid-rounds"])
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


@pytest.mark.parametrize("table", ["labels.csv", "tagged.csv"])
def test_labelling_state_and_vectors(table, later):
    assert_labelling_goes_on(table, later[table])


def assert_labelling_goes_on(table, recorded):
    with open_project(Path("a.csv"), Path(table), TableOptions(), {}, False) as project:
        assert asdict(project.state).items() >= recorded["state"].items()
        assert project.sizes == recorded["sizes"]
        assert project.text(*project.state.skipped) == recorded["skipped"]
        assert CachedEncoder(project, None, "cpu").waiting == []


def finish_annotating(cli, *command, output="annotated/corpus.jsonl"):
    output = Path(output)
    manifest = json.loads((output.parent / ".textkiln" / output.name / "manifest.json").read_text())
    with pytest.MonkeyPatch.context() as patch:
        # Under another version of spaCy the run would start again, and read no stored shard.
        patch.setattr("textkiln.annotation.runner.model_identity", lambda _: manifest["versions"])
        result = cli(*command)
    assert (result.status, "annotated already" in result.err) == (0, True)
    return output


def test_an_annotation_run(cli, release):
    output = finish_annotating(cli, *release["annotated"]["command"].split())
    assert digest(output) == release["annotated"]["sha256"]


@pytest.fixture
def v2(tmp_path, monkeypatch):
    """Version 2 of the formats. These use that release's encoder, rows and keys."""
    shutil.copytree(FIXTURES / "ae5d9c6", tmp_path, dirs_exist_ok=True)
    return work_in_a_copy("v2", tmp_path, monkeypatch)


def test_v2_site_summaries_and_heads(cli, v2):
    assert cli("federate", "merge", "a2.summary", "b2.summary", "--out", "merged").status == 0
    assert_gives("merged", v2["one-round-head"])
    for name in ("one-round-head", "head-rounds-head"):
        shutil.copytree(name, "federated", dirs_exist_ok=True)
        assert_gives("federated", v2[name])


def test_v2_student(v2):
    assert_gives("student", v2["student"])


def test_v2_federated_checkpoint(v2):
    result = linear_rounds(
        "fedadam", 4, checkpoint="rounds2", resume=True, evaluate=lambda _: {"new": 1}
    )
    assert ["new" in record for record in result.history] == [False, False, True, True]
    np.testing.assert_allclose(result.model.weight.detach(), v2["rounds2"], atol=1e-5)


@isolated
def test_v2_coordinator_checkpoint_and_stored_answers(v2, tmp_path):
    assert_resumes_privately(v2["private"])


@pytest.fixture
def v3(tmp_path, monkeypatch):
    """Federated checkpoint 3, annotation run 2, and the first of labelling and a task's model."""
    shutil.copytree(FIXTURES / "ae5d9c6", tmp_path, dirs_exist_ok=True)
    return work_in_a_copy("v3", tmp_path, monkeypatch)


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


def test_v3_annotation_run_with_kept_columns(cli, v3):
    command = v3["tagged"]["command"].split()
    output = finish_annotating(cli, *command, output="tagged/lines.parquet")
    assert pandas.read_parquet(output)[["id", "text"]].values.tolist() == [
        [str(number), word] for number in range(20) for word in ("Line", str(number))
    ]


def test_v3_task_model(v3):
    assert_holds_task(v3["task"])


def test_v3_labelling_state_and_vectors(v3):
    assert_labelling_goes_on("labels.csv", v3)


@pytest.fixture
def v4(tmp_path, monkeypatch):
    """Text model 3, training and coordinator checkpoints 3, and federated checkpoint 4."""
    shutil.copytree(FIXTURES / "8242f3c", tmp_path, dirs_exist_ok=True)
    return work_in_a_copy("v4", tmp_path, monkeypatch)


@pytest.mark.parametrize("folder", ["waves", "centres"])
def test_v4_text_models(folder, v4):
    assert_gives(folder, v4[folder])


@pytest.mark.parametrize("out", ["trained3", "simulated4"])
def test_v4_checkpoints(out, cli, v4):
    assert "Resuming after" in cli(*v4[out]["command"].split(), "--resume").err
    assert_gives(out, v4[out], ["embeddings"])


@isolated
def test_v4_coordinator_checkpoint(v4, tmp_path):
    assert "Resuming after round 1" in resume_with_sites(v4["rounds3"])
    assert_gives("rounds3", v4["rounds3"])


def assert_predicts(folder, recorded):
    np.testing.assert_allclose(text_results(folder)["probabilities"], recorded, atol=2e-3)


@pytest.mark.parametrize("folder", ["model", "exported"])
def test_v1_text_models(folder, v1):
    assert_predicts(folder, v1["model"])


def test_v1_site_summary_merges_with_a_new_one(cli, v1):
    assert cli("federate", "merge", "site.summary", "--out", "merged").status == 0
    assert_predicts("merged", v1["merged"])
    assert cli("federate", "summarize", "rows.csv", "--model", "model", "--out", "new").status == 0
    assert cli("federate", "merge", "site.summary", "new", "--out", "merged").status == 0


def test_v1_federated_head(v1):
    shutil.copytree("federated-head", "model", dirs_exist_ok=True)
    assert_predicts("model", v1["merged"])


def test_v1_training_checkpoint(cli, v1):
    """It is older than any release's recipe, so its result is the one that 8242f3c gave."""
    flags = ("--model", "model", "--epochs", 6, "--out", "half", "--resume")
    result = cli("train", "rows.csv", *flags)
    assert "Resuming after step 3" in result.err
    assert_gives("half", recorded_by("8242f3c", "v1/half"), ["embeddings"], atol=1e-4)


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


def test_v1_annotation_run(cli, v1, blank_spacy):
    shutil.copytree(blank_spacy, "blank")
    output = finish_annotating(
        cli, "annotate", "corpus.txt", "--model", "blank", "--out", "annotated"
    )
    assert output.read_text() == v1["annotated"]
