from textkiln.cli.common import print_table


def test_a_table_shows_users_text_whole_and_as_typed(capsys):
    long = "word " * 100 + "end"
    print_table(("[b]Class", "Rows"), [["[/red] :smile: \x1b[2J", 1200], [long, None]])
    header, first, second = capsys.readouterr().out.splitlines()
    assert header.split() == ["[b]Class", "Rows"]
    assert first.split() == ["[/red]", ":smile:", "\\x1b[2J", "1,200"]
    print_table(("Rows", "Class"), [[1, "a"]])
    assert capsys.readouterr().out == "Rows  Class\n   1  a\n"
    assert second == f"{long}      -"
