import csv
import os
import re
import shutil
import subprocess
from html import unescape

import pytest

ATTACK = "<script>alert(1)</script>"
BREAKOUT = '"><img src=x onerror=alert(2)>'


def rendered(page, profile):
    """The document as Chromium has parsed it and run it."""
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium")
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    flags += " --disable-component-update --disable-sync --dump-dom"
    flags += " --no-sandbox" * (os.geteuid() == 0)
    offline = "--host-resolver-rules=MAP * ~NOTFOUND"
    command = [chromium, *flags.split(), offline, f"--user-data-dir={profile}", page.as_uri()]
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
