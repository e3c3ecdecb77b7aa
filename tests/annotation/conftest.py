import pytest
from support.annotation import keep_workers_here


@pytest.fixture(autouse=True)
def _workers_here(monkeypatch):
    """Processes are tested in tests/_support/workers and tests/cli/test_annotate.py."""
    keep_workers_here(monkeypatch)
