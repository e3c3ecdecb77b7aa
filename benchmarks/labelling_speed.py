"""How long the labelling page takes to show the next text, in Chromium, and the server's memory."""

import argparse
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from itertools import cycle, islice
from pathlib import Path

import common
import numpy as np
from common import print_header, print_row, read_pairs
from playwright.sync_api import sync_playwright

SECONDS_AN_ANSWER = 0.25  # far faster than anyone reads, so that refitting never rests
# From the key to the first frame with the next text in it.
STOPWATCH = """() => {
  let pressed;
  window.waits = [];
  addEventListener("keydown", (event) => { pressed = event.timeStamp; }, true);
  new MutationObserver(() => requestAnimationFrame(() => {
    if (pressed) waits.push(performance.now() - pressed);
    pressed = null;
  })).observe(document.getElementById("text"), { childList: true });
}"""


def answer(command, truth, answers):
    """Seconds until the first text, each answer's wait, and the server's peak megabytes."""
    started, program = time.perf_counter(), [sys.executable, "-m", "textkiln"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True}
    with (
        subprocess.Popen([*program, *map(str, command), "--port", "0"], **pipes) as server,
        sync_playwright() as playwright,
    ):
        try:
            offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
            browser = playwright.chromium.launch(
                executable_path=shutil.which("chromium"), args=[offline]
            )
            page = browser.new_page()
            page.goto(server.stdout.readline().split()[2])
            page.wait_for_selector("#text:visible", timeout=600_000)
            opening = time.perf_counter() - started
            page.evaluate(STOPWATCH)
            for done in range(1, answers + 1):
                page.fill("#find", truth[page.text_content("#text")])
                page.keyboard.press("Enter")
                time.sleep(SECONDS_AN_ANSWER)
                while page.evaluate("waits.length") < done:
                    time.sleep(0.05)
            return opening, page.evaluate("waits"), common.peak_megabytes(server.pid)
        finally:
            server.send_signal(signal.SIGINT)
            server.communicate()


def main(sizes, answers):
    rows = read_pairs("banking77/train.csv")
    print_header(
        "Pool", "Run", "Seconds to start", "Median ms", "95th percentile", "Longest", "Peak MB"
    )
    for size in sizes:
        pool = [
            (f"{text.strip()} (ticket {n})", label)
            for n, (text, label) in enumerate(islice(cycle(rows), size))
        ]
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            common.write_table(folder / "pool.csv", [("text", "truth"), *pool])
            (folder / "classes.txt").write_text("\n".join({label for _, label in rows}))
            command = [
                "label",
                folder / "pool.csv",
                "--out",
                folder / "labels.csv",
                "--classes",
                folder / "classes.txt",
            ]
            for run in ("First, still embedding", "`--next 1`", "All embedded"):
                if "next" in run:
                    _, seconds, megabytes = common.run_command(*command, "--next", 1)
                    waits = [""] * 3
                else:
                    seconds, waits, megabytes = answer(command, dict(pool), answers)
                    waits = [f"{wait:.0f}" for wait in np.percentile(waits, [50, 95, 100])]
                print_row(f"{size:,}", run, f"{seconds:.0f}", *waits, f"{megabytes:,.0f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    parser.add_argument("--sizes", type=int, nargs="+", default=[10_000, 100_000])
    options = parser.parse_args()
    main(*(([1000], 10) if options.quick else (options.sizes, 150)))
