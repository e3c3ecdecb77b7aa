import pytest

from textkiln._support.progress import log
from textkiln.cli.flags import respell, respelling_log


@pytest.mark.parametrize(
    ("keyword", "flag"),
    [
        ("`max_length=`", "--max-length"),
        ('`strategy="fedavg"`', "--strategy fedavg"),
        ("`windows=1`", "--windows 1"),
        ("`resume=True`", "--resume"),
        ("`secure_aggregation=False`", "--no-secure-aggregation"),
        ("`repair=False`", "--no-repair"),
        ("`as_json=True`", "--json"),
        ("`label_separator='|'`", "--label-separator '|'"),
    ],
)
def test_a_keyword_is_respelt_as_its_flag(keyword, flag):
    message = "The site's label 'a' needs {0}, as the sites' rows do ({0})."
    assert respell(message.format(keyword)) == message.format(flag)


@pytest.mark.parametrize(
    "text",
    [
        "`colour=` is no keyword of ours, and max_length=3 and `resume` are not in the form.",
        f"Row 3 has the label {'I set `max_length=512`'!r}.",
        "Row 3 has the label {!r}.".format("it's `resume=True` again"),
        "Row 3 has the label {!r}.".format("""it's "`resume=True`" again"""),
    ],
)
def test_other_text_is_left_as_it_is(text):
    assert respell(text) == text


def test_the_log_is_respelt_only_while_a_command_runs(caplog):
    with respelling_log():
        log.warning("Raise %s.", "`max_length=`")
    log.warning("Raise %s.", "`max_length=`")
    assert caplog.messages == ["Raise --max-length.", "Raise `max_length=`."]
