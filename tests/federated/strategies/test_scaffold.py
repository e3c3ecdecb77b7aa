import numpy as np
from support.federation import run_engine


def test_a_round_without_a_quorum_leaves_the_controls_as_they_were(tmp_path):
    corrections = []

    def reply(order):
        corrections.append(order.correction["w"].item())
        in_round_two = len(corrections) == 4
        return {"w": order.weights["w"] + (np.nan if in_round_two else len(corrections) ** 2)}

    settings = {"strategy": "scaffold", "rounds": 3, "quorum": 2}
    state = run_engine(tmp_path, {"w": np.zeros(1)}, reply, (1, 1), **settings)
    assert [record["skipped"] for record in state.history] == [False, True, False]
    assert corrections[2:4] == corrections[4:] != corrections[:2]
    assert len(list((tmp_path / "controls").iterdir())) == 2
