"""Progress as it reaches a log, where no bar can be drawn."""

import logging

import pytest

from textkiln._support.progress import _LogLines


@pytest.mark.parametrize(
    ("total", "note", "line"),
    [
        (4, "", "Step: 25%, 0:00:00 left"),
        (None, "loss 2", "Step: loss 2"),
        (None, "", "Step: still running"),
    ],
)
def test_a_line_always_says_something(total, note, line, caplog, monkeypatch):
    monkeypatch.setattr("textkiln._support.progress._SECONDS_BETWEEN_LOG_LINES", 0)
    with caplog.at_level(logging.INFO, "textkiln"):
        _LogLines("Step", total, 0)(1, note)
    assert caplog.messages == [line]
