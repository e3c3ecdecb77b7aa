"""The public data sets, read without textkiln so that every contestant gets the same rows."""

import csv
import os
import random
from collections import defaultdict
from operator import itemgetter
from pathlib import Path

from harness import OPTIONS, size

TITLES = {
    "trec": "Question types (TREC)",
    "nlupp": "Several labels a row (NLU++), micro-F1",
    "sst2": "Sentiment (SST-2)",
    "emotion": "Emotions in tweets",
    "hwu64": "Assistant intents (HWU64)",
    "banking": "Banking intents (Banking77)",
    "medical": "Medical abstracts",
    "issues": "Issue reports, macro-F1",
    "news-de": "German news",
    "csl": "Chinese titles (CSL)",
    "longtail": "Banking77 with a long tail, macro-F1",
    "banking-all": "All of Banking77",
    "genres": "Web genres (EWT dev)",
    "mattress": "A mattress shop's chatbot",
    "fantasy": "A fantasy sports chatbot",
    "banking-oos": "Banking intents, some unknown",
    "sick": "Entailment (SICK)",
    "aspects": "Aspects of restaurant reviews, macro-F1",
    "claims": "Health claims and evidence",
    "irony": "Irony in tweets, macro-F1",
    "stance": "Stance in tweets, macro-F1",
    "counterfactual": "Counterfactual reviews, macro-F1",
}
SHORT = ("trec", "nlupp", "sst2", "emotion", "hwu64", "banking")
SUITE = (*SHORT, "medical", "issues", "news-de", "csl")
FOREIGN = ("news-de", "csl")
_MEASURES = {"issues": "macro_f1", "nlupp": "micro_f1", "longtail": "macro_f1"}
_MEASURES |= dict.fromkeys(("aspects", "irony", "stance", "counterfactual"), "macro_f1")
_PAIRS = {"sick": ("first", "second"), "aspects": ("text", "aspect")}
_PAIRS |= {"claims": ("claim", "evidence")}
_BANKING = {"banking": "train_10shot", "longtail": "train_longtail", "banking-all": "train"}


def data(name):
    return Path(os.environ["TEXTKILN_DATA"], name)


def measure(name):
    return _MEASURES.get(name, "accuracy")


def columns(pairs):
    return [text for text, _ in pairs], [label for _, label in pairs]


def shuffled(items):
    return random.Random(0).sample(items, len(items))


def write_table(path, rows):
    with open(path, "w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(rows)
    return path


def write_pairs(path, pairs):
    rows = ((text, label if isinstance(label, str) else ";".join(label)) for text, label in pairs)
    return write_table(path, [("text", "label"), *rows])


def _read_file(name):
    dialect = {"delimiter": "\t", "quoting": csv.QUOTE_NONE} if name.endswith(".tsv") else {}
    with data(name).open(encoding="utf-8", newline="") as file:
        return [("\n".join(cells), label) for *cells, label in csv.reader(file, **dialect)][1:]


def _web_genres(part):
    """The sentences of UD English EWT dev, labelled with their genre. For choosing settings."""
    lines = data("ud-ewt/en_ewt-ud-dev.conllu").read_text("utf-8").split("\n")
    genres = [line.split()[-1].split("-")[0] for line in lines if line.startswith("# sent_id")]
    texts = [line.removeprefix("# text = ") for line in lines if line.startswith("# text =")]
    rows = shuffled(list(zip(texts, genres, strict=True)))
    return rows[:500] if part == "train" else rows[500:]


def _a_few(rows, each):
    """Of the first six labels. Where a row has several, it keeps the commonest four."""
    if isinstance(rows[0][1], list):
        kept = {"transfer_payment_deposit", "card", "account", "request_info"}
        return [(text, sorted(kept & set(labels))) for text, labels in shuffled(rows)[: 6 * each]]
    labels = sorted({label for _, label in rows})[:6]
    return [row for label in labels for row in [r for r in rows if r[1] == label][:each]]


def read(name, part):
    """The (text, label) rows of "train", "test" or "pool", or of Banking77's "test_typos"."""
    if name in _BANKING:
        file = {"train": _BANKING[name], "pool": "train"}.get(part, part)
        rows = _read_file(f"banking77/{file}.csv")
    elif name == "genres":
        rows = _web_genres(part)
    elif name in ("csl", "nlupp") and part == "pool":
        return []
    else:
        rows = _read_file(f"csl/{part}.tsv" if name == "csl" else f"suite/{name}/{part}.csv")
    if name == "nlupp":
        rows = [(text, sorted(filter(None, labels.split(";")))) for text, labels in rows]
    each = 60 if part == "pool" else 12 if (name, part) == ("banking-all", "train") else 6
    return _a_few(rows, each) if OPTIONS.quick else rows


def read_wild(name, part):
    """A text of two columns is a tuple. With --validation, the pool is the test."""
    part = "pool" if OPTIONS.validation and part == "test" else part
    with data(f"wild/{name}/{part}.csv").open(encoding="utf-8", newline="") as file:
        text = itemgetter(*_PAIRS.get(name, ["text"]))
        rows = [(text(row), row["label"]) for row in csv.DictReader(file)]
    few = _a_few(rows, 3) + [row for row in rows if row[1] == "none"][:12]
    return few if OPTIONS.quick else rows


def every_row(name):
    """A set's training rows and its pool."""
    return ([] if name == "banking-all" else read(name, "train")) + read(name, "pool")


def split(name):
    """The rows to train on and to score on. With --validation, none is from a test file."""
    if OPTIONS.validation:
        return validation_split(name)
    return read(name, "train"), read(name, "test")


def validation_split(name):
    train = read(name, "train")
    if name in ("csl", "nlupp", "issues", "banking-all"):  # They have no more rows of their kind.
        rows = shuffled(train)
        return rows[len(rows) // 5 :], rows[: len(rows) // 5]
    used = set(train)
    return train, shuffled([row for row in read(name, "pool") if row not in used])[:2000]


def unlabelled(name):
    """The pool's texts that are neither trained nor scored on."""
    taken = {text for rows in split(name) for text, _ in rows}
    return [text for text, _ in read(name, "pool") if text not in taken][:: size(1, 10)]


def spliced(pairs, count):
    """A table of new texts, each from the halves of two texts with one label."""
    rng, by_label = random.Random(0), defaultdict(list)
    for text, label in pairs:
        by_label[label].append(text.split())
    yield "text", "label"
    for _ in range(count):
        label = rng.choice(pairs)[1]
        one, other = rng.choices(by_label[label], k=2)
        yield " ".join(one[: len(one) // 2] + other[len(other) // 2 :]), label
