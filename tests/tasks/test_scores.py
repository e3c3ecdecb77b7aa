import numpy as np
import pytest

from textkiln.tasks.kinds import task_for
from textkiln.tasks.scores import score_answers


def test_calibration_error_and_abstention():
    scores = score_answers(
        task_for(False), list("aaaa"), list("abaa"), np.array([0.95, 0.95, 0.6, 0.6])
    )
    assert scores["calibration_error"] == pytest.approx((0.45 + 0.4) / 2)
    assert scores["abstention"][-1] == {"threshold": 0.9, "answered": 0.5, "accuracy": 0.5}
