import pytest

from textkiln.data.tables.classes import read_classes

DESCRIBED = {"question": "Asks how to do it, or why", "bug": "It broke", "other": ""}
BARE = dict.fromkeys(DESCRIBED, "")


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("c.txt", "question\nbug\n\nother\n", BARE),
        ("c.csv", "question\r\nbug\r\nother\r\n", BARE),
        ("c.csv", "Label\nquestion\nbug\nother\n", BARE),
        ("c.txt", "name\nquestion\nbug\nother\n", BARE),
        ("c.txt", "```\n1. **question**\n2. `bug`\n3. **other:**\n```\n", BARE),
        ("c.csv", "```csv\nname,description\nquestion,\nbug,\nother,\n```\n", BARE),
        ("c.txt", "question, bug, other", BARE),
        ("c.csv", "question,bug,other", BARE),
        ("c.txt", "bug: It broke\n", {"bug": "It broke"}),
        ("c.json", '["question", "bug", "other"]', BARE),
        ("c.csv", "text,label\nWhy?,question\nOuch,bug\nHow?,question\nHi,other", BARE),
        ("c.txt", "question: Asks how to do it, or why\nbug: It broke\nother", DESCRIBED),
        ("c.md", "- question - Asks how to do it, or why\n- bug - It broke\n- other", DESCRIBED),
        ("c.txt", "question\tAsks how to do it, or why\nbug\tIt broke\nother", DESCRIBED),
        ("c.txt", "question,Asks how to do it, or why\nbug,It broke\nother", DESCRIBED),
        ("c.csv", 'question,"Asks how to do it, or why"\nbug,It broke\nother,', DESCRIBED),
        (
            "c.csv",
            "Our classes\n\nDescription;Name\n"
            "Asks how to do it, or why;question\nIt broke;bug\n;other",
            DESCRIBED,
        ),
        (
            "c.json",
            '{"question": "Asks how to do it, or why", "bug": "It broke", "other": null}',
            DESCRIBED,
        ),
        ("c.txt", "name\nCards: lost\nCards: stolen", {"Cards: lost": "", "Cards: stolen": ""}),
        ("c.txt", "topic\nbug\nother", {"bug": "", "other": ""}),
    ],
)
def test_lists_as_people_write_them(tmp_path, name, content, expected):
    (tmp_path / name).write_text(content)
    assert read_classes(tmp_path / name) == expected


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("c.txt", "Cards: lost\nCards: stolen", "two descriptions"),
        ("c.csv", "other\nbug,It broke\nlogin,No way in", "where the classes start"),
        ("c.csv", "1,bug,It broke\n2,login,No way in", "which column"),
        ("c.csv", "name,description\n,It broke", "no name"),
        ("c.csv", "name,description\n", "no classes"),
    ],
)
def test_what_is_ambiguous_is_refused(tmp_path, name, content, cause):
    (tmp_path / name).write_text(content)
    with pytest.raises(ValueError, match=cause):
        read_classes(tmp_path / name)
