from dataclasses import asdict
from pathlib import Path

import pytest
from support.labelling import in_table, labels

from textkiln.data.tables.options import TableOptions
from textkiln.labelling.opening import open_project
from textkiln.labelling.vectors import CachedEncoder


@pytest.mark.parametrize("table", ["labels.csv", "tagged.csv"])
def test_labelling_state_and_vectors(table, later):
    assert_labelling_goes_on(table, later[table])


def assert_labelling_goes_on(table, recorded):
    before = in_table(Path(table))
    for _ in range(2):  # The first opening migrates it.
        with open_project(Path("a.csv"), Path(table), TableOptions(), {}, False) as project:
            confirmed = [k for k, row in project.answers.rows.items() if row.standing.confirmed]
            found = asdict(project.state) | {"skipped": project.skipped, "confirmed": confirmed}
            assert found.items() >= recorded["state"].items()
            assert project.sizes == recorded["sizes"]
            assert project.text(*project.skipped) == recorded["skipped"]
            assert list(labels(project).items()) == list(before.items())
            assert in_table(Path(table)) == before
            assert CachedEncoder(project, None, "cpu").waiting == []


def test_v3_labelling_state_and_vectors(v3):
    assert_labelling_goes_on("labels.csv", v3)
