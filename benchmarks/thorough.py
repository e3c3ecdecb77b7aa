"""What `--preset thorough` gains over the default, and what it costs."""

from statistics import mean

from baselines import short_name
from harness import chosen, main, percent
from models import trained
from sets import SHORT, TITLES

PRESETS = ("default", "thorough")


def gains():
    yield "Data", "Default", "`thorough`", "It chose", "CPU minutes, default", "`thorough`"
    for name in (names := chosen((*SHORT, "medical"))):
        runs = [trained(name, preset, 0) for preset in PRESETS]
        yield (
            TITLES[name],
            *(percent(run["score"]) for run in runs),
            short_name(runs[1]["encoder"]) + " frozen" * (not runs[1]["fine_tuned"]),
            *(f"{run['seconds'] / 60:.1f}" for run in runs),
        )
    if short := [name for name in names if name in SHORT]:
        means = (mean(trained(name, preset, 0)["score"] for name in short) for preset in PRESETS)
        yield "Mean of the short texts", *map(percent, means), "", "", ""


if __name__ == "__main__":
    main(gains, one_core=True)
