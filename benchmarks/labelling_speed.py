"""How long the labelling page takes to show the next text, in Chromium, and the server's memory."""

import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import chdir
from itertools import cycle, islice
from pathlib import Path

import numpy as np
from harness import main, remembered, size
from playwright.sync_api import sync_playwright
from processes import peak_megabytes, run_command
from sets import read, write_table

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
    """Seconds until the first text, percentiles of the waits, and the peak megabytes."""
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
            waits = np.percentile(page.evaluate("waits"), [50, 95, 100]).tolist()
            return opening, waits, peak_megabytes(server.pid)
        finally:
            server.send_signal(signal.SIGINT)
            server.communicate()


@remembered
def three_runs(count):
    """The page while it embeds the pool, `--next`, which finishes that, and the page again."""
    rows, answers = read("banking-all", "train"), size(150, 5)
    numbered = enumerate(islice(cycle(rows), count))
    pool = [(f"{text.strip()} (ticket {n})", label) for n, (text, label) in numbered]
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        write_table("pool.csv", [("text", "truth"), *pool])
        Path("classes.txt").write_text("\n".join(sorted({label for _, label in rows})))
        command = ["label", "pool.csv", "--out", "labels.csv", "--classes", "classes.txt"]
        first = answer(command, dict(pool), answers)
        _, seconds, megabytes = run_command(*command, "--next", 1)
        return first, (seconds, None, megabytes), answer(command, dict(pool), answers)


def page():
    yield "Pool", "Run", "Seconds to start", "Median ms", "95th percentile", "Longest", "Peak MB"
    titles = ("The page, still embedding", "`--next 1`, to its end", "The page, all embedded")
    for count in size((10_000, 100_000), (200,)):
        for title, (seconds, waits, megabytes) in zip(titles, three_runs(count), strict=True):
            cells = [f"{wait:.0f}" for wait in waits] if waits else [""] * 3
            yield f"{count:,}", title, f"{seconds:.0f}", *cells, f"{megabytes:,.0f}"


if __name__ == "__main__":
    main(page)
