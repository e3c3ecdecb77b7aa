"""What a release stored must open in every later one. Add fixtures; never regenerate them.

write_fixtures.py makes a release's folder. `v1` is older than the first, `v2` and `v3` are from
between the first two, and `v4` from after the second, as are those named for one format.
The keys guard nothing.
"""

import shutil

import pytest
from support.stored import RELEASES, work_in_a_copy
from support.tiny import FIXTURES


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


@pytest.fixture
def v1(tmp_path, monkeypatch):
    return work_in_a_copy("v1", tmp_path, monkeypatch)


@pytest.fixture
def v2(tmp_path, monkeypatch):
    """Version 2 of the formats. These use that release's encoder, rows and keys."""
    shutil.copytree(FIXTURES / "ae5d9c6", tmp_path, dirs_exist_ok=True)
    return work_in_a_copy("v2", tmp_path, monkeypatch)


@pytest.fixture
def v3(tmp_path, monkeypatch):
    """Federated checkpoint 3, annotation run 2, and the first of labelling and a task's model."""
    shutil.copytree(FIXTURES / "ae5d9c6", tmp_path, dirs_exist_ok=True)
    return work_in_a_copy("v3", tmp_path, monkeypatch)


@pytest.fixture
def v4(tmp_path, monkeypatch):
    """Text model 3, training and coordinator checkpoints 3, and federated checkpoint 4."""
    shutil.copytree(FIXTURES / "8242f3c", tmp_path, dirs_exist_ok=True)
    return work_in_a_copy("v4", tmp_path, monkeypatch)
