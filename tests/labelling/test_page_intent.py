"""The page does what the person meant, and no spreadsheet undoes it. All in a real browser."""

import pytest
from playwright.sync_api import expect
from support.browser import Labelling, label, press, rename, shown
from support.labelling import save, sheet
from support.network import write_table
from support.tiny import TICKETS, tickets

TRUTH = dict(zip(*tickets(), strict=True))
pytestmark = pytest.mark.slow


@pytest.fixture
def project(encoder, tmp_path):
    def start(classes, *flags, texts=TRUTH, done=(), out="labels.csv"):
        write_table(pool := tmp_path / "pool.csv", [("text",), *zip(texts)])
        (tmp_path / "classes.txt").write_text("\n".join(classes))
        if done:
            write_table(tmp_path / out, [("text", "label"), *done])
        listed = ("--classes", tmp_path / "classes.txt") if classes else ()
        return Labelling(pool, tmp_path / out, *listed, "--model", encoder, *flags)

    return start


def slow_double_click(page, target):
    """As a person's, whose second click comes after the page has changed."""
    box = target.bounding_box()
    page.mouse.move(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
    for count in (1, 2):
        page.mouse.down(click_count=count)
        page.mouse.up(click_count=count)
        page.wait_for_timeout(400)


def test_a_stale_sheet_in_a_code_page_is_merged_and_its_conflict_shown(project, open_tab):
    texts = [f"{number} déjà réglé 我的{last}" for number in range(5) for last in "好坏"]
    with project("abc", texts=texts) as server:
        page = open_tab(server)
        given = {label(page, "a"): "a" for _ in range(3)}
        old, (first, second, _) = sheet(server.out), given
        given |= {label(page, "b"): "b" for _ in range(4)}
        page.keyboard.press("Alt+r")
        page.locator("#rows button", has_text=first).click()
        expect(page.locator("#correcting")).to_be_visible()
        rename(page, "b")
        expect(page.locator("#review")).to_be_visible()
        old[0]["label"] = old[1]["label"] = "c"
        save(server.out, old[::-1], "cp1252", delimiter=";")
        page.keyboard.press("Alt+r")
        expect(page.locator("#tally")).to_contain_text("7 of 10 labelled · 1 dispute")
        rows = sheet(server.out, delimiter=";")
        assert {row["text"]: row["label"] for row in rows} == given | {first: "b", second: "c"}
        assert server.out.read_bytes().startswith("\ufefftext;".encode())
        expect(top := page.locator("#rows button").first).to_contain_text("table says c")
        top.click()
        expect(page.locator("#correcting")).to_contain_text("table says c")
        rename(page, "c")
        expect(page.locator("#tally")).to_have_text("7 of 10 labelled")
        page.keyboard.press("Escape")
        expect(page.locator("#find")).to_be_focused()
        press(page, "ArrowRight")
    server.out.rename(server.out.with_name("moved.csv"))
    with project([], texts=texts, out="moved.csv") as server:
        expect(open_tab(server).locator("#tally")).to_have_text("7 of 10 labelled · 1 skipped")


def test_a_double_click_counts_once(project, open_tab):
    with project("abcdef") as server:
        page = open_tab(server)
        slow_double_click(page, page.locator("#choices li").first)
        slow_double_click(page, page.locator("#skip"))
        expect(page.locator("#tally")).to_have_text("1 of 216 labelled · 1 skipped")
        label(page, "a")
        before = server.labels()
        page.keyboard.press("Alt+r")
        expect(page.locator("#rows button")).to_have_count(2)
        slow_double_click(page, page.locator("#rows button").nth(1))
        assert server.labels() == before
        expect(page.locator("#correcting")).to_be_visible()
        slow_double_click(page, page.locator("#choices li").last)
        expect(page.locator("#review")).to_be_visible()
        assert len(server.labels().items() - before.items()) == 1
        page.keyboard.press("Alt+p")
        expect(page.locator("#classes tr")).to_have_count(6)
        slow_double_click(page, page.get_by_role("button", name="Remove").first)
        expect(page.locator("#classes tr")).to_have_count(5)


def test_tabs_keep_out_of_each_others_way(project, open_tab):
    with project(["old", "other"]) as server:
        page = open_tab(server)
        with page.expect_popup() as opened:  # It gets a copy of the tab's storage, as a twin does.
            page.evaluate("open(location.href)")
        expect((twin := opened.value).locator("#find")).to_be_focused()
        assert shown(twin) != shown(page)
        page.reload()
        expect(page.locator("#find")).to_be_focused()
        assert shown(page) != shown(twin)
        page.keyboard.type("old")
        page.keyboard.press("F2")
        rename(page, "new")
        expect(page.locator("#choices")).to_contain_text("new")
        expect(page.locator("#find")).to_be_focused()
        text = label(twin, "old")
        assert server.labels() == {text: "new"}
        expect(twin.locator("#choices li")).to_have_count(2)
    other = project(["old"], out="other.csv")
    other.port = server.port
    with other:
        rename(page, "new")
        expect(page.locator("#error")).to_contain_text("token is missing or out of date")
        assert other.labels() == {}


def test_a_typed_name_or_digit_gives_the_class_that_was_meant(project, open_tab):
    classes = ["irrelevant", "not urgent", "billing", "tier 1", "2fa", "30 days", "3d"]
    with project(classes) as server:
        page = open_tab(server)
        meant = {"biling": "billing", "irrelevent": "irrelevant", "bil": "billing"}
        for typed in ("relevant", "relevant", "urgent", "tier 2", "3d", *meant):
            text = label(page, typed)
            assert server.labels()[text] == meant.get(typed, typed)
        for digit in "214":
            row = page.locator("#choices li", has=page.locator(f"kbd:text-is('{digit}')"))
            name = "2fa" if digit == "2" else row.locator("bdi").text_content()
            text = press(page, digit)
            assert server.labels()[text] == name


def test_ticks_and_renames_with_several_labels(project, open_tab):
    with project(["resume", "1", "other"], "--multi-label") as server:
        page = open_tab(server)
        expect(page.locator("#save")).to_contain_text("Save with no label")
        for typed in ("fresh", "other", "other"):
            rename(page, typed)
        for view in "rl":
            page.keyboard.press(f"Alt+{view}")
        expect(page.locator("#find")).to_be_focused()
        text = press(page, "Enter")
        assert server.labels() == {text: "fresh;other"}

        page.keyboard.press("Alt+p")
        page.locator("#classes button[value=fresh]").click()
        rename(page, "résumé")
        expect(page.locator("#classes button[value=résumé]")).to_be_focused()
        page.keyboard.press("Enter")
        page.keyboard.type("1.0")
        expect(page.locator("#name-action")).to_have_text("Merge")
        page.keyboard.press("Enter")
        expect(page.locator("#classes button[value='1']")).to_be_focused()
        assert server.labels() == {text: "1;other"}


@pytest.mark.parametrize("size", [(1280, 600), (740, 340), (360, 640)])
def test_the_text_and_the_buttons_stay_on_the_screen(size, project, open_tab):
    with project([f"class {n}: Its description" for n in range(20)]) as server:
        page = open_tab(server)
        page.set_viewport_size({"width": size[0], "height": size[1]})
        for _ in range(12):
            page.keyboard.press("ArrowDown")
        press(page, "Enter")
        for part in ("#text", "#skip", "#choice-0"):
            expect(page.locator(part)).to_be_in_viewport(ratio=0.99)


def test_review_keeps_its_place_and_progress_comes_to_an_end(project, open_tab):
    with project([], done=list(TRUTH.items())) as server:
        page = open_tab(server)
        page.keyboard.press("Alt+p")
        expect(page.locator("#summary")).to_contain_text("Every text has had an answer")
        curve = page.locator("#chart").get_attribute("src")
        save(server.out, sorted(sheet(server.out), key=lambda row: row["label"]))
        page.close()  # A new tab has no earlier chart to show while it waits.
        page = open_tab(server)
        page.keyboard.press("Alt+p")
        expect(page.locator("#summary")).to_contain_text("Every text has had an answer")
        assert page.locator("#chart").get_attribute("src") == curve
        tally = page.locator("#tally")
        page.keyboard.press("Alt+r")
        page.locator("#further").click()
        expect(rows := page.locator("#rows button")).to_have_count(200)
        order = rows.locator(".text").all_text_contents()
        rows.nth(150).click()
        expect(page.locator("#correcting")).to_be_visible()
        rename(page, "odd one")
        expect(rows.nth(151)).to_be_focused()
        expect(rows.nth(150)).to_contain_text("odd one")
        assert rows.locator(".text").all_text_contents() == order
        page.keyboard.press("ArrowLeft")
        expect(rows.nth(150)).to_be_focused()
        assert server.labels() == TRUTH
        page.keyboard.press("Alt+p")

        before, edited = tally.text_content(), sheet(server.out)
        for number, row in enumerate(edited):
            row["label"] = "ab"[number % 2] if number else "odd one"
        save(server.out, edited)
        page.keyboard.press("Alt+r")
        expect(tally).not_to_have_text(before)
        page.locator("#search").fill("odd one")
        expect(rows).to_have_count(1)
        expect(rows).to_contain_text("Perhaps")
        rows.click()
        expect(page.locator("#correcting")).to_be_visible()  # The earlier choices linger, hidden.
        expect(page.locator("#choice-0")).to_contain_text("odd one")
        assert int(page.locator("#choice-0 .number").text_content()[:-1]) < 20


def test_two_labellers_disagree_and_review_settles_it(project, open_tab):
    with project("ab", "--overlap", 1) as server:
        kim, ola = open_tab(server), open_tab(server, "&labeller=Ola")
        expect(kim.locator("#labeller")).to_be_focused()
        rename(kim, "Kim")
        expect(kim.locator("#find")).to_be_focused()
        one, other = label(kim, "a"), label(ola, "b")
        assert (shown(ola), ola.locator("#correcting").is_hidden()) == (one, True)
        label(ola, "b")
        label(kim, "a")
        assert label(kim, "b") == other
        kim.reload()
        expect(kim.locator("#me")).to_have_text("Kim")
        kim.keyboard.press("Alt+p")
        expect(kim.locator("#agreement")).to_contain_text("agree on 1 of the 2 texts")
        expect(kim.locator("#confusions")).to_have_text("b and a1")
        kim.keyboard.press("Alt+r")
        expect(top := kim.locator("#rows button").first).to_contain_text("Kim says aOla says b")
        top.click()
        expect(kim.locator("#correcting")).to_be_visible()
        rename(kim, "b")
        expect(kim.locator("#tally")).to_have_text("3 of 216 labelled")
        by = {row["text"]: (row["label"], row["textkiln_labeller"]) for row in server.rows()}
        assert (by[one], by[other]) == (("b", "Kim"), ("b", "Ola, Kim"))


def test_with_no_classes_the_themes_are_offered(open_tab, encoder, tmp_path):
    with Labelling(TICKETS / "pool.txt", tmp_path / "labels.csv", "--model", encoder) as server:
        page = open_tab(server)
        name = page.locator("#choices .tag").first.text_content()
        text = press(page, "1")
        assert server.labels() == {text: name}
        press(page, "ArrowLeft")
        page.locator("#take-themes").click()
        expect(page.locator("#choices .tag")).to_have_count(0)
        assert page.locator("#choices li").count() > 1
