"""A running `textkiln label`, and Debian's Chromium to work it."""

import csv
import re
import shutil
import signal
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

from support.processes import start


class Labelling:
    def __init__(self, pool, out, *flags):
        self._command, self.out, self.port = ("label", pool, "--out", out, *flags), out, 0

    def __enter__(self):
        self.process = start("-m", "textkiln", *self._command, "--port", self.port)
        found = re.search(r"http://127.0.0.1:(\d+)/\?token=\S+", self.process.stdout.readline())
        assert found, self.process.communicate()
        self.url, self.port = found[0], found[1]
        self.root = self.url.partition("?")[0]
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.communicate()

    def interrupt(self):
        self.process.send_signal(signal.SIGINT)
        out, err = self.process.communicate(timeout=60)
        assert self.process.returncode == 0, err
        return out

    def rows(self):
        with self.out.open(encoding="utf-8-sig", newline="") as file:
            return list(csv.DictReader(file))

    def labels(self):
        return {row["text"]: row["label"] for row in self.rows()}


@contextmanager
def chromium():
    if not (path := shutil.which("chromium")):
        pytest.skip("needs chromium")
    offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=[offline, "--disable-quic"])
        yield browser
        browser.close()


def shown(page):
    return page.locator("#text").text_content()


def press(page, key):
    """And wait for the next text."""
    before = shown(page)
    page.keyboard.press(key)
    expect(page.locator("#text")).not_to_have_text(before)
    return before


def label(page, typed):
    page.keyboard.type(typed)
    return press(page, "Enter")


def rename(page, name):
    page.keyboard.type(name)
    page.keyboard.press("Enter")
