from datetime import date, datetime

import numpy as np
import pytest

from textkiln.data.times import read_times
from textkiln.errors import InputError


@pytest.mark.parametrize(
    "earliest_first",
    [
        ["9", "10", "10.5", 11],
        ["2024-02-11", "2024-11-02", "2024-11-02 09:30", "2025-01-01T00:00:00Z"],
        ["2024-03-01T10:00+05:00", "2024-03-01T09:00+01:00"],
        ["13/01/2024", "02/03/2024", "01/04/2024"],
        ["01/13/2024", "02/03/2024", "03/01/2024"],
        ["05.01.2024", "02.03.2024"],
        ["9 Feb 2024", "April 1, 2024 9:00 AM", "April 1, 2024 1:00 PM"],
        [date(2024, 2, 11), datetime(2024, 11, 2, 8), np.datetime64("2024-12-01")],
    ],
)
def test_values_sort_as_people_read_them(earliest_first):
    assert (np.diff(read_times(earliest_first)) > 0).all()


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        (["01/02/2024", "03/01/2024"], "day from the month"),
        (["13/02/2024", "02/13/2024"], "day from the month"),
        (["2024-01-01", "soon"], "'soon' is no date"),
        (["1", "nan"], "'nan' is no date"),
    ],
)
def test_what_has_no_sure_order_is_refused(values, cause):
    with pytest.raises(InputError, match=cause):
        read_times(values)
