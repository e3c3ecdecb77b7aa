"""Run a script's tables, keep what is measured on the way, and store each table as JSON.

A script is a few generators that each yield a table's header and then its rows. Their costly
steps are `@remembered`, so a run that was stopped goes on where it was.
"""

import argparse
import hashlib
import inspect
import json
import os
import platform
import re
import statistics
import subprocess
import sys
from contextlib import chdir
from datetime import date
from functools import cache, wraps
from importlib import metadata, util
from pathlib import Path

import peers
from filelock import FileLock

HERE = Path(__file__).resolve().parent
PACKAGE = Path(util.find_spec("textkiln").origin).parent
ENGLISH = "sentence-transformers/all-MiniLM-L6-v2"
E5 = "intfloat/e5-small-v2"
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
ONE_CORE = dict.fromkeys(("OMP_NUM_THREADS", "RAYON_NUM_THREADS", "LOKY_MAX_CPU_COUNT"), "1")
OPTIONS = argparse.Namespace(quick=False, validation=False, ours=False, data=None, gpu=False)
_measurements = {}


def size(full, quick):
    return quick if OPTIONS.quick else full


def seeds():
    return range(size(3, 1))


def chosen(sets, quick=1):
    """The data sets that this run is on."""
    return OPTIONS.data or list(sets)[: size(None, quick)]


def percent(*fractions):
    """The mean, and the standard deviation if there are several."""
    values = [100 * fraction for fraction in fractions]
    spread = f" ± {statistics.stdev(values):.1f}" if len(values) > 1 else ""
    return f"{statistics.mean(values):.1f}{spread}"


@cache
def hardware():
    facts = Path("/proc/cpuinfo").read_text()
    name = re.search(r"model name\s*: (.*)", facts)
    features = ("avx2", "avx512f", "avx512_vnni", "avx512_bf16", "amx_bf16")
    machine = {
        "processor": name[1] if name else platform.machine(),
        "features": [feature for feature in features if feature in facts.split()],
        "cores": os.cpu_count(),
        "memory_gb": round(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30),
    }
    if OPTIONS.gpu:
        import torch

        machine["gpu"] = torch.cuda.get_device_name()
    return machine


def device():
    return "cuda" if OPTIONS.gpu else "cpu"


def has_bf16():
    return OPTIONS.gpu or "avx512_bf16" in hardware()["features"]


@cache
def commit():
    def git(*arguments):
        return subprocess.check_output(["git", *arguments], cwd=PACKAGE, text=True).strip()

    return git("rev-parse", "--short", "HEAD") + "-dirty" * bool(git("status", "--short", "."))


@cache
def work():
    """A folder for this code on this machine, so that no stale measurement is taken up."""
    digest = hashlib.sha256(json.dumps(hardware()).encode())
    for path in sorted(PACKAGE.rglob("*.py")):
        digest.update(path.read_bytes())
    kind = size("full", "quick") + "-validation" * OPTIONS.validation
    folder = HERE.parent / "build" / "benchmarks" / f"{kind}-{digest.hexdigest()[:8]}"
    (folder / "measurements").mkdir(parents=True, exist_ok=True)
    return folder


def write_text(path, text):
    draft = path.with_name(f".{path.name}.draft")
    draft.write_text(text, "utf-8")
    draft.replace(path)


def remembered(function):
    """Keep the result, which JSON must be able to hold, under the function's name and arguments."""

    @wraps(function)
    def recall(*arguments):
        script = Path(inspect.getfile(inspect.unwrap(function))).stem
        key = " ".join(map(str, (f"{script}.{function.__name__}", *arguments)))
        path = work() / "measurements" / f"{hashlib.sha256(key.encode()).hexdigest()[:16]}.json"
        with FileLock(path.with_suffix(".lock")):  # Scripts that run side by side share models.
            if not path.exists():
                print(f"Measuring {key}", file=sys.stderr, flush=True)
                write_text(path, json.dumps([key, function(*arguments)], default=float))
        _measurements[key] = json.loads(path.read_text("utf-8"))[1]
        return _measurements[key]

    return recall


def markdown(header, rows):
    lines = [f"| {' | '.join(cells)} |" for cells in (header, *rows)]
    return "\n".join([lines[0], "|" + "---|" * len(header), *lines[1:]])


def run_table(script, table, needs):
    _measurements.clear()
    scratch = work() / script
    scratch.mkdir(exist_ok=True)
    with chdir(scratch):
        header, *rows = ([str(cell) for cell in cells] for cells in table())
    assert rows and {len(cells) for cells in rows} == {len(header)}, (header, rows)  # noqa: PT018
    print(f"\n{script}.{table.__name__}\n\n{markdown(header, rows)}\n", flush=True)
    record = {
        "commit": commit(),
        "date": date.today().isoformat(),
        "hardware": hardware(),
        "versions": {name: metadata.version(name) for name in ("torch", "transformers")},
        "peers": [requirement for name in needs for requirement in peers.REQUIREMENTS[name]],
        "header": header,
        "rows": rows,
        "measurements": _measurements,
    }
    # Only a whole run of the published kind may replace a published result.
    partial = OPTIONS.quick or OPTIONS.validation or OPTIONS.ours or OPTIONS.data
    folder = (work() if partial else HERE) / "results"
    folder.mkdir(exist_ok=True)
    content = json.dumps(record, indent=1, ensure_ascii=False)
    write_text(folder / f"{script}.{table.__name__}.json", content + "\n")


def restart(one_core, offline):
    """Start this script again in its right surroundings: libraries read them when imported."""
    command = [sys.executable, *sys.argv]
    added = {"BENCHMARK_RESTARTED": "1"} | (ONE_CORE if one_core else {})
    if offline:  # Ray and Flower call outside hosts, so they get nothing but loopback.
        command = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "-", *command]
        added |= {"RAY_USAGE_STATS_ENABLED": "0", "HF_HUB_OFFLINE": "1"}
        added |= {"FLWR_TELEMETRY_ENABLED": "0", "FLWR_DISABLE_UPDATE_CHECK": "1"}
    os.execvpe(command[0], command, os.environ | added)


def main(*tables, needs=(), one_core=False, offline=False, before=None, gpu=False):
    """`needs` names the peers with an environment of their own. `before` runs while online."""
    by_name = {table.__name__: table for table in tables}
    parser = argparse.ArgumentParser(description=sys.modules["__main__"].__doc__)
    add = parser.add_argument
    add("--tables", nargs="+", choices=by_name, default=list(by_name))
    add("--quick", action="store_true", help="a few rows, only to show that everything runs")
    add("--ours", action="store_true", help="leave out the peers that must be installed first")
    add("--validation", action="store_true", help="score the suite's sets on rows in no test file")
    add("--data", nargs="+", help="only these sets, in the tables that have several")
    if gpu:  # The other scripts' tables are of the processor, and a GPU must not replace them.
        add("--gpu", action="store_true", help="use the CUDA device, which is otherwise hidden")
    names = vars(parser.parse_args(namespace=OPTIONS)).pop("tables")
    if gpu and not (OPTIONS.gpu or OPTIONS.quick):
        print("These tables are of a GPU, and are left as they are. Give --gpu to measure them.")
        return
    if "TEXTKILN_DATA" not in os.environ:
        sys.exit("Set TEXTKILN_DATA to the data folder that docs/benchmarks/index.md describes.")
    for variable in ("TEXTKILN_DATA", "TEXTKILN_SPACY_MODEL", "TEXTKILN_STANZA_MODEL"):
        if os.path.exists(os.environ.get(variable, "")):
            os.environ[variable] = os.path.abspath(os.environ[variable])
    if not OPTIONS.gpu:
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    needs = () if OPTIONS.ours else needs
    if "BENCHMARK_RESTARTED" not in os.environ:
        for name in needs:
            peers.install(name)
        if before:
            before()
        if offline or (one_core and not ONE_CORE.items() <= os.environ.items()):
            restart(one_core, offline)
    for name in names:
        run_table(Path(sys.argv[0]).stem, by_name[name], needs)
