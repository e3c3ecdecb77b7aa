import gc
import os
from collections import namedtuple
from pathlib import Path
from uuid import uuid4

import numpy as np
import pytest
import torch
from hypothesis import HealthCheck, settings
from support import processes, tiny

from textkiln.cli.app import run

settings.register_profile(
    "quick",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=60,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("quick")
# Tiny models gain nothing from threads, and results then match the child processes' bit for bit.
torch.set_num_threads(1)

Result = namedtuple("Result", "status out err")


def pytest_sessionstart():
    gc.set_threshold(20_000)


def pytest_collection_finish():
    # Or each full collection, also in a forked process, walks millions of the libraries' objects.
    gc.freeze()


def pytest_sessionfinish():
    gc.freeze()


def pytest_collection_modifyitems(items):
    # Ray takes minutes, so it should start while the other process still has tests to run.
    items.sort(key=lambda item: "ray_nodes" not in item.name)


@pytest.fixture(scope="session")
def encoder(tmp_path_factory):
    return str(tiny.save_encoder(tmp_path_factory.mktemp("encoder")))


@pytest.fixture(scope="session")
def model(encoder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained") / "model"
    data = str(tiny.TICKETS / "train.csv")
    assert run(["train", data, "--out", str(folder), "--model", encoder, "--epochs", "1"]) == 0
    return folder


@pytest.fixture(autouse=True)
def user_folder(tmp_path_factory, monkeypatch):
    """Each test is another user, with an empty privacy ledger that is not the real one."""
    folder = tmp_path_factory.getbasetemp() / "users" / uuid4().hex
    monkeypatch.setenv("XDG_DATA_HOME", str(folder))
    monkeypatch.setitem(processes.ENVIRONMENT, "XDG_DATA_HOME", str(folder))
    return folder


@pytest.fixture
def seeded_noise(monkeypatch):
    """Privacy noise has no seed, which would make a test of its effects fail now and then."""
    draw = np.random.default_rng(0).random
    # The engine imports this by name, so it goes first, or it could keep the seeded one for good.
    for module in ("rounds.engine", "privacy.noise"):
        monkeypatch.setattr(f"textkiln.federated.{module}.secret_uniform", draw)


@pytest.fixture
def cli(capsys):
    def invoke(*arguments):
        capsys.readouterr()
        status = run([str(argument) for argument in arguments])
        return Result(status, *capsys.readouterr())

    return invoke


@pytest.fixture(scope="session")
def public_data():
    if "TEXTKILN_DATA" not in os.environ:
        pytest.skip("TEXTKILN_DATA does not name the folder of public data sets")
    return Path(os.environ["TEXTKILN_DATA"])


def _model_folder(variable):
    if variable not in os.environ:
        pytest.skip(f"{variable} does not name a folder of models")
    return os.environ[variable]


@pytest.fixture(scope="session")
def stanza_model():
    return _model_folder("TEXTKILN_STANZA_MODEL")


@pytest.fixture(scope="session")
def spacy_model():
    return _model_folder("TEXTKILN_SPACY_MODEL")


@pytest.fixture(scope="session")
def blank_spacy(tmp_path_factory):
    """A real pipeline that needs no download: spaCy's tokenizer and sentence rules."""
    import spacy

    folder = tmp_path_factory.mktemp("spacy")
    spacy.blank("en").to_disk(folder)
    return folder
