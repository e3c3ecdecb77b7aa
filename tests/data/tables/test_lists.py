import pytest

from textkiln.data.tables.classes import read_label_names
from textkiln.data.tables.pools import read_further_pool
from textkiln.errors import InputError


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("labels.txt", "lost, stolen\nbilling\n"),
        ("labels.txt", "\ufeffLabel\r\nbilling\r\n\r\nlost, stolen\r\nbilling"),
        ("labels.csv", 'category\nbilling\n"lost, stolen"\n'),
        ("labels.csv", "id;label\n1;billing\n2;lost, stolen\n"),
    ],
)
def test_lists_of_labels(tmp_path, name, content):
    (tmp_path / name).write_bytes(content.encode())
    assert read_label_names(tmp_path / name, None) == ["billing", "lost, stolen"]


def test_a_first_label_is_not_taken_for_a_header(tmp_path):
    (tmp_path / "labels.csv").write_text("billing\nlogin\nbug\n")
    with pytest.raises(InputError, match="'billing'"):
        read_label_names(tmp_path / "labels.csv", None)


@pytest.mark.parametrize("content", ["Hi, there\nBye\n", 'id,Note\n1,"Hi, there"\n2,Bye\n'])
def test_unlabelled_texts(tmp_path, content):
    (tmp_path / "more.txt").write_text(content)
    assert read_further_pool(tmp_path / "more.txt", None, "note").texts == ["Hi, there", "Bye"]
