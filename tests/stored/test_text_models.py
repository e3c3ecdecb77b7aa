import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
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


def distance(folder, recorded):
    """Of the encoders. The head is fitted afterwards, and is no part of a checkpoint."""
    return np.abs(np.subtract(text_results(folder)["embeddings"], recorded["embeddings"])).max()


def test_a_training_checkpoint_goes_on_under_todays_rules(cli, release):
    command = release["trained"]["command"].split()
    result = cli(*command, "--resume")
    assert "Resuming after step 3" in result.err
    assert "goes on under today's rules" in result.err
    resumed = distance("trained", release["trained"])
    assert cli(*command).status == 0
    assert resumed < min(0.006, distance("trained", release["trained"]) / 2)


def test_a_training_checkpoint_resumes_again_after_the_model_could_not_be_saved(cli, release):
    command = (*release["trained"]["command"].split(), "--resume")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("textkiln.fitting.train.save_model", lambda *_: Path("a.csv").mkdir())
        assert cli(*command).status == 2
    assert "Resuming after step" in cli(*command).err
    assert distance("trained", release["trained"]) < 0.006


def test_v2_student(v2):
    assert_gives("student", v2["student"])


@pytest.mark.parametrize("folder", ["waves", "centres"])
def test_v4_text_models(folder, v4):
    assert_gives(folder, v4[folder])


@pytest.mark.parametrize("out", ["trained3", "simulated4"])
def test_v4_checkpoints(out, cli, v4):
    assert "Resuming after" in cli(*v4[out]["command"].split(), "--resume").err
    assert_gives(out, v4[out], ["embeddings"])


@pytest.mark.parametrize("folder", ["terms", "terms-several", "other", "capped"])
def test_text_models_of_version_4(folder, tmp_path, monkeypatch):
    shutil.copy(FIXTURES / "8242f3c" / "long.json", tmp_path)
    assert_gives(folder, work_in_a_copy("text-model-4", tmp_path, monkeypatch)[folder])


@pytest.mark.parametrize("folder", ["span", "traffic"])
def test_text_models_of_version_4_with_two_columns(folder, tmp_path, monkeypatch):
    recorded = work_in_a_copy("text-model-4", tmp_path, monkeypatch)[folder]
    found = TextClassifier.load(folder).predict_proba(recorded["rows"])
    np.testing.assert_allclose(found, recorded["probabilities"], atol=5e-4)


@pytest.mark.parametrize("folder", ["model", "exported"])
def test_v1_text_models(folder, v1):
    assert_predicts(folder, v1["model"])


def test_v1_federated_head(v1):
    shutil.copytree("federated-head", "model", dirs_exist_ok=True)
    assert_predicts("model", v1["merged"])


def test_v1_training_checkpoint(cli, v1):
    """It is older than any release's recipe, so its result is the one that 8242f3c gave."""
    flags = ("--model", "model", "--epochs", 6, "--out", "half", "--resume")
    result = cli("train", "rows.csv", *flags)
    assert "Resuming after step 3" in result.err
    assert distance("half", recorded_by("8242f3c", "v1/half")) < 3e-4
