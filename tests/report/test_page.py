import csv
import os
import re
import shutil
import subprocess
from html import unescape

import pytest
from support.browser import chromium
from support.tiny import TICKETS

from textkiln.audit import audit
from textkiln.report import write_report

ATTACK = "<script>alert(1)</script>"
BREAKOUT = '"><img src=x onerror=alert(2)>'


def rendered(page, profile):
    """The document as Chromium has parsed it and run it."""
    if not (program := shutil.which("chromium")):
        pytest.skip("needs chromium")
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    flags += " --disable-component-update --disable-sync --dump-dom"
    flags += " --no-sandbox" * (os.geteuid() == 0)
    offline = "--host-resolver-rules=MAP * ~NOTFOUND"
    command = [program, *flags.split(), offline, f"--user-data-dir={profile}", page.as_uri()]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout


def test_150_classes_chinese_and_markup_in_a_federated_report(cli, encoder, model, tmp_path):
    labels = [ATTACK, BREAKOUT, *(f"类别{number}" for number in range(148))]
    rows = [
        (f"{ATTACK} 我的包裹，ticket {n % 7} please", labels[n % 150], labels[n % 3])
        for n in range(450)
    ]
    with (tmp_path / "data.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([("text", "label", "site"), *rows])
    data, folder, page = tmp_path / "data.csv", tmp_path / "<b>model", tmp_path / "report.html"
    options = ("--model", encoder, "--site-column", "site", "--compare")
    assert cli("federate", "simulate", data, "--out", folder, *options).status == 0
    shutil.copytree(folder, tmp_path / "twin")
    assert cli("audit", folder, data, "--out", page, "--against", tmp_path / "twin").status == 0

    document = rendered(page, tmp_path / "profile")
    tags = set(re.findall(r"<([a-z]+)", re.sub(r'title="[^"]*"', "", document)))
    assert not tags & {"script", "img", "link", "iframe"}
    assert "<b>model" not in document
    shown = unescape(re.sub(r"<[^>]*>", "", document))
    assert all(label in shown for label in labels)
    for part in (f"{ATTACK} 我的包裹", "twin", "Pooled", "Label mix", "Calibration", "did not run"):
        assert part in shown
    assert document.count("<svg") == 3


def test_the_page_of_an_audit_on_the_training_table_fits_a_phone(cli, model, tmp_path):
    page, flags = tmp_path / "report.html", ("--perturbations", "typos", "--budget", 0)
    assert "trained on these" not in cli("audit", model, TICKETS / "test.csv", *flags).err
    assert (
        "trained on these" in cli("audit", model, TICKETS / "train.csv", *flags, "--out", page).err
    )
    with chromium() as browser:
        (tab := browser.new_page(viewport={"width": 340, "height": 640})).goto(page.as_uri())
        assert tab.evaluate("document.documentElement.scrollWidth") <= 340
        for part in ("may be far too high", "Precision is", "Macro-F1 is", "one slip"):
            assert part in tab.inner_text("body")


def test_a_class_with_no_rows_is_not_the_weakest_and_a_late_change_shows(tmp_path):
    long = "a b " * 200 + "refund " * 9

    def model(texts):
        return [[0, 1] if text == long else [1, 0] for text in texts]

    found = audit(model, [long, "x"], ["refund"] * 2, classes=["absent", "refund"], budget=0)
    write_report(page := tmp_path / "report.html", {"model": found})
    with chromium() as browser:
        (tab := browser.new_page()).goto(page.as_uri())
        assert tab.locator(".scroll td:first-child").all_text_contents() == ["refund"]
        assert tab.locator("details", has_text=re.compile(r"^typos")).locator("mark").count()
