"""What each of textkiln's main settings gains and costs, with one seed."""

from harness import main, percent
from models import trained, with_typos

BANKING = {
    "fast": "770 rows, `--preset fast`",
    "default": "770 rows",
    "unlabelled": "770 rows, and the rest as `--unlabelled`",
}


def banking():
    yield "Banking77", "Accuracy", "With typos", "Calibration error", "CPU seconds"
    for variant, title in BANKING.items():
        run = trained("banking", variant, 0)
        scores = (run["accuracy"], with_typos("banking", variant), run["calibration_error"])
        yield title, *map(percent, scores), f"{run['seconds']:.0f}"


if __name__ == "__main__":
    main(banking, one_core=True)
