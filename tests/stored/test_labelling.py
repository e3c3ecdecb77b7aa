from dataclasses import asdict
from pathlib import Path

import pytest

from textkiln.data.tables.options import TableOptions
from textkiln.labelling.project import open_project
from textkiln.labelling.vectors import CachedEncoder


@pytest.mark.parametrize("table", ["labels.csv", "tagged.csv"])
def test_labelling_state_and_vectors(table, later):
    assert_labelling_goes_on(table, later[table])


def assert_labelling_goes_on(table, recorded):
    with open_project(Path("a.csv"), Path(table), TableOptions(), {}, False) as project:
        assert asdict(project.state).items() >= recorded["state"].items()
        assert project.sizes == recorded["sizes"]
        assert project.text(*project.state.skipped) == recorded["skipped"]
        assert CachedEncoder(project, None, "cpu").waiting == []


def test_v3_labelling_state_and_vectors(v3):
    assert_labelling_goes_on("labels.csv", v3)
