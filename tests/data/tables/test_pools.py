from itertools import repeat

import pytest
from support.tiny import TICKETS

from textkiln import ActiveLearner, TextClassifier
from textkiln.errors import InputError


@pytest.mark.parametrize(("limit", "says"), [("ROWS", "50 rows"), ("CHARACTERS", "50 characters")])
def test_commands_stop_reading_at_the_limit(limit, says, cli, model, tmp_path, monkeypatch):
    monkeypatch.setattr(f"textkiln.data.tables.pools.MAX_{limit}", 50)
    # The last row is a bad one, which would be the complaint if it were reached.
    (pool := tmp_path / "pool.csv").write_text("id,text\n" + "1,a text\n" * 3000 + "2,one, more\n")
    for command in (
        ("label", pool, "--next", 1),
        ("train", "--classes", TICKETS / "classes.txt", "--unlabelled", pool),
        ("train", TICKETS / "train.csv", "--unlabelled", pool),
        ("distill", model, TICKETS / "train.csv", "--unlabelled", pool),
    ):
        result = cli(*command, "--out", tmp_path / "out")
        assert (result.status, f"over the limit of {says}" in result.err) == (2, True)
    assert list(tmp_path.iterdir()) == [pool]


def test_python_refuses_a_larger_pool_too(encoder):
    with pytest.raises(InputError, match="1,000,000 rows"):
        ActiveLearner(repeat("a text", 1_000_001), model=encoder)
    with pytest.raises(InputError, match="1,000,000 rows"):
        TextClassifier(model=encoder).fit(classes=["a", "b"], unlabelled=repeat("a", 1_000_001))
