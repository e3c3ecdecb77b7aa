"""What each of textkiln's main settings gains and costs, with one seed."""

from harness import chosen, main, percent, remembered
from models import load, trained, with_typos
from sets import SHORT, TITLES, columns, split

SMALL_TALK = (
    "Good morning, and I hope this finds you well. I have been meaning to write for some days, but "
    "the builders have been in and the whole house is upside down. My brother is staying with us "
    "until his flat is ready, and he has brought both of his cats. We went to the market on Sunday "
    "and it rained the entire time. ",
    "I did ring on Tuesday, though I gave up after a while because the baby woke. A friend at my "
    "choir told me that you are very good at answering letters, so here I am. Please forgive any "
    "mistakes, as I am typing this on the bus with cold fingers. Thank you for your patience with "
    "such a long note, and best wishes to everyone in the office.",
)
PLACES = {
    "Alone": "{0}",
    "Before small talk": "{0} {1}{2}",
    "Amid it": "{1}{0} {2}",
    "After it": "{1}{2} {0}",
}


def ablations():
    yield "Data", "Default", "Without FGM", "Without P×K batches"
    for name in chosen([*SHORT, "longtail"]):
        scores = (trained(name, variant, 0)["score"] for variant in ("default", "no-fgm", "no-pk"))
        yield TITLES[name], *map(percent, scores)


def banking():
    yield "Banking77", "Accuracy", "With typos", "Calibration error", "CPU seconds"
    for title, name, variant in (
        ("770 rows, `--preset fast`", "banking", "fast"),
        ("770 rows", "banking", "default"),
        ("770 rows, and the rest as `--unlabelled`", "banking", "unlabelled"),
        ("All 10,003 rows", "banking-all", "default"),
    ):
        run = trained(name, variant, 0)
        scores = (run["accuracy"], with_typos(name, variant), run["calibration_error"])
        yield title, *map(percent, scores), f"{run['seconds']:.0f}"


def precision():
    yield "Banking77, 770 rows", "Rows answered", "Right among those"
    run = trained("banking", "precision", 0)
    shares = (run["answered"] / run["asked"], run["right"] / max(1, run["answered"]))
    yield "`--precision 0.95`", *map(percent, shares)


@remembered
def among_small_talk(form):
    texts, labels = columns(split("banking")[1][::5])
    return load("banking", "fast").score([form.format(t, *SMALL_TALK) for t in texts], labels)


def small_talk():
    yield "The query stands", *PLACES
    yield "Accuracy", *(percent(among_small_talk(form)) for form in PLACES.values())


if __name__ == "__main__":
    main(banking, precision, small_talk, ablations, one_core=True)
