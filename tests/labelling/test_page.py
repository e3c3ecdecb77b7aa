"""The labelling page, by keyboard, in a real browser."""

import json
import shutil
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest
from playwright.sync_api import expect
from support.browser import Labelling, label, press, rename, shown
from support.network import write_table
from support.tiny import TICKETS, tickets

from textkiln.labelling.page.server import forwarding_file

ATTACK = '<img src=x onerror="document.title=1">'


@pytest.mark.slow
def test_labelling_survives_a_kill_a_failed_save_and_a_second_tab(open_tab, encoder, tmp_path):
    truth, classes = dict(zip(*tickets(), strict=True)), tmp_path / "classes.txt"
    classes.write_text(
        "\n".join([*sorted(set(truth.values())), *(f"other {n}" for n in range(300))])
    )
    flags = ("--classes", classes, "--model", encoder)
    server, given = Labelling(TICKETS / "train.csv", tmp_path / "labels.csv", *flags), {}
    with server:
        page = open_tab(server)
        for _ in range(12):
            text = label(page, truth[shown(page)][:5].upper())
            given[text] = truth[text]
            assert server.labels() == given
        second_likeliest = page.locator("#choices bdi").nth(1).text_content()
        text = press(page, "2")
        assert server.labels() == given | {text: second_likeliest}
        press(page, "ArrowLeft")
        assert (shown(page), server.labels()) == (text, given)
        skipped = press(page, "ArrowRight")
        given[label(page, "other 217")] = "other 217"

    text = shown(page)
    page.keyboard.type("bug")
    page.keyboard.press("Enter")
    expect(page.locator("#error")).to_contain_text("Not saved. The server does not answer")
    assert (shown(page), server.labels()) == (text, given)

    with server:
        other = open_tab(server)
        expect(other.locator("#tally")).to_contain_text("13 of 216 labelled · 1 skipped")
        page.keyboard.press("Enter")
        expect(page.locator("#error")).to_contain_text("token is missing or out of date")
        page.goto(server.url)
        expect(page.locator("#find")).to_be_focused()
        given[label(page, "bug")] = "bug"
        expect(page.locator("#error")).to_be_hidden()
        other.reload()
        expect(other.locator("#tally")).to_contain_text("14 of")
        for tab in (page, other) * 3:
            assert len({shown(page), shown(other), skipped}) == 3
            given[label(tab, "login")] = "login"
        assert server.labels() == given

        # Both tabs correct one row. The second is told, and its next answer replaces the first's.
        for tab in (page, other):
            tab.keyboard.press("Alt+r")
            expect(tab.locator("#search")).to_be_focused()
            tab.keyboard.type("OTHER 217")
            expect(tab.locator("#rows button")).to_have_count(1)
            tab.keyboard.press("ArrowDown")
            tab.keyboard.press("Enter")
            expect(tab.locator("#correcting")).to_be_visible()
        text = shown(page)
        rename(page, "refund")
        expect(page.locator("#rows button")).to_contain_text("refund")
        rename(other, "billing")
        expect(other.locator("#error")).to_contain_text("is labelled refund")
        assert server.labels()[text] == "refund"
        other.keyboard.press("Enter")
        expect(other.locator("#review")).to_be_visible()
        assert server.labels() == given | {text: "billing"}
        assert list(server.rows()[0]) == ["text", "input_label", "site", "label", "textkiln_id"]

        page.keyboard.press("Escape")
        expect(page.locator("#find")).to_be_focused()
        shutil.move(server.out, tmp_path / "away")
        press(page, "Enter")
        assert len(server.labels()) == 21
        assert "21 labelled texts" in server.interrupt()


def test_a_late_search_result_keeps_the_focus(open_tab, encoder, tmp_path):
    texts = ["red apple", "red brick", "blue sky"]
    write_table(pool := tmp_path / "pool.csv", [("text",), *zip(texts, strict=True)])
    with Labelling(pool, tmp_path / "labels.csv", "--model", encoder) as server:
        page = open_tab(server)
        for _ in texts[1:]:
            label(page, "thing")
        rename(page, "thing")
        expect(page.locator("#tally")).to_contain_text("3 of 3")
        page.keyboard.press("Alt+r")
        rows = page.locator("#rows button")
        expect(rows).to_have_count(3)

        def search_late(words, found):
            # In one script, so that the reply cannot come before the focus has moved.
            script = """(words) => {
                const search = document.getElementById("search");
                search.value = words;
                search.dispatchEvent(new Event("input"));
                const rows = [...document.querySelectorAll("#rows button")];
                rows.find((row) => row.textContent.includes("apple")).focus();
            }"""
            page.evaluate(script, words)
            expect(rows).to_have_count(found)

        search_late("red", 2)
        expect(rows.filter(has_text="apple")).to_be_focused()
        search_late("brick", 1)
        expect(page.locator("#search")).to_be_focused()


def test_several_labels_from_no_classes_to_the_end_and_all_stays_text(
    open_tab, encoder, cli, tmp_path
):
    texts = [ATTACK, "أين طلبي؟ order 7", "=1+1 我的包裹", "x" * 3000]
    write_table(pool := tmp_path / "pool.csv", [("text", "id"), *zip(texts, "1234", strict=True)])
    with Labelling(pool, tmp_path / "labels.csv", "--multi-label", "--model", encoder) as server:
        page = open_tab(server)
        page.set_viewport_size({"width": 320, "height": 600})
        expect(page.locator("#more")).to_contain_text("no classes yet")
        seen = []
        for names in ([ATTACK, "+urgent"], [], ["+URGENT"], ["שלום"]):
            seen.append(shown(page))
            assert page.evaluate("document.documentElement.scrollWidth") <= 320
            for name in names:
                rename(page, name)
            page.keyboard.press("Enter")
            expect(page.locator("#tally")).to_contain_text(f"{len(seen)} of 4")
        expect(page.locator("#command")).to_contain_text("--multi-label")
        assert sorted(seen) == sorted(texts)
        assert [row["label"] for row in server.rows()] == [
            f"'+urgent;{ATTACK}",
            "[]",
            "'+urgent",
            "שלום",
        ]

        page.keyboard.press("ArrowLeft")
        expect(page.locator("#find")).to_be_focused()
        page.keyboard.type("urg")
        page.keyboard.press("F2")
        rename(page, "hurry")
        expect(page.locator("#choices")).to_contain_text("hurry")
        assert [row["label"] for row in server.rows()] == [f"{ATTACK};hurry", "[]", "hurry"]
        for view, part in (("r", "#rows"), ("p", "#classes")):
            page.keyboard.press(f"Alt+{view}")
            expect(page.locator(part)).to_contain_text(ATTACK)
        assert (page.title(), page.locator("img").count()) == ("textkiln label", 1)

        visitor = page.context.new_page()
        assert visitor.goto(server.root).status == 403
        expect(visitor.locator("h1")).to_have_text("This page needs its token")
        with forwarding_file(server.url, tmp_path) as file:
            assert [path.stat().st_mode & 0o077 for path in tmp_path.glob("open-*")] == [0]
            visitor.goto(file)
            expect(visitor.locator("#tally")).to_contain_text("3 of 4")

        # A page of another site, which here differs by its port.
        with HTTPServer(
            ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)
        ) as site:
            threading.Thread(target=site.serve_forever, daemon=True).start()
            foreign = page.context.new_page()
            foreign.goto(f"http://127.0.0.1:{site.server_port}/")
            body = {"tab": "x", "old": "hurry", "new": "stolen"}
            options = {"method": "POST", "mode": "no-cors", "body": json.dumps(body)}
            send = "([url, options]) => fetch(url, options).catch(() => 0)"
            foreign.evaluate(send, [server.url.replace("?", "api/edit_class?"), options])
            site.shutdown()
        assert "stolen" not in server.out.read_text("utf-8")
    flags = ("--multi-label", "--preset", "fast", "--model", encoder)
    assert (
        "3 rows in 2 classes" in cli("train", server.out, "--out", tmp_path / "model", *flags).out
    )


@pytest.mark.slow
def test_each_column_stands_under_its_name(open_tab, encoder, tmp_path):
    write_table(tmp_path / "pool.csv", [("claim", "evidence"), (ATTACK, "two\nlines")])
    flags = ("--text", "claim", "--text", "evidence", "--model", encoder)
    with Labelling(tmp_path / "pool.csv", tmp_path / "labels.csv", *flags) as server:
        parts = open_tab(server).locator("#text > *").all_text_contents()
    assert parts == ["claim", ATTACK, "evidence", "two\nlines"]
