import pytest
import wordfreq

from textkiln.data.word_lists import commonest, frequencies


@pytest.mark.parametrize(("language", "size"), [("en", "best"), ("de", "small"), ("tr", "best")])
def test_a_list_is_read_as_its_package_reads_it(language, size):
    assert frequencies(language, size == "small") == wordfreq.get_frequency_dict(language, size)
    assert commonest(language, 20_000) == wordfreq.top_n_list(language, 20_000)


def test_a_language_without_a_list_has_no_words():
    assert (frequencies("xx"), commonest("../en", 5)) == ({}, [])
