"""Default settings on many kinds of text, beside TF-IDF + SVM and each frozen encoder.

With --validation the scores are from rows in no test file. Settings are chosen on those alone.
"""

import argparse
import csv
import json
import time
from statistics import mean

import numpy as np
from common import (
    ENGLISH,
    MULTILINGUAL,
    WORK,
    columns,
    data,
    percent,
    print_header,
    print_row,
    read_pairs,
    shuffled,
)
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier
from sklearn.preprocessing import MultiLabelBinarizer
from systems import HEAD, EncoderAndHead, TfidfSvm

from textkiln import TextClassifier
from textkiln.scores import score_label_sets, score_predictions

E5 = "intfloat/e5-small-v2"
SHORT = ("sst2", "emotion", "trec", "hwu64", "nlupp", "banking")
LONG = ("medical", "issues", "news-de", "csl")
MEASURES = {"issues": "macro_f1", "nlupp": "micro_f1", "longtail": "macro_f1"}
FOREIGN = ("news-de", "csl")
OURS = {
    "textkiln": {},
    "no-fgm": {"adversary": "none"},
    "no-pk": {"sampler": "random"},
    "fast": {"preset": "fast"},
    "thorough": {"preset": "thorough"},
    "precision": {"precision": 0.95},
}
FROZEN = {"minilm": ENGLISH, "e5": E5, "multilingual": MULTILINGUAL}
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


def read(name, part):
    if name in ("banking", "longtail"):
        files = {
            "train": "train_10shot" if name == "banking" else "train_longtail",
            "pool": "train",
        }
        return read_pairs(f"banking77/{files.get(part, part)}.csv")
    if name == "csl":
        return read_pairs(f"csl/{part}.tsv")
    with data(f"suite/{name}/{part}.csv").open(encoding="utf-8", newline="") as file:
        rows = [("\n".join(cells), label) for *cells, label in list(csv.reader(file))[1:]]
    several = name == "nlupp"
    return [(t, sorted(filter(None, y.split(";"))) if several else y) for t, y in rows]


def load(name, validation):
    train = read(name, "train")
    if not validation:
        return train, read(name, "test")
    if name in ("csl", "nlupp", "issues"):  # These have no more rows of their own kind.
        rows = shuffled(train)
        return rows[len(rows) // 5 :], rows[: len(rows) // 5]
    used = set(train)
    return train, shuffled([row for row in read(name, "pool") if row not in used])[:2000]


def score(labels, guesses, confidences):
    function = score_label_sets if isinstance(labels[0], list) else score_predictions
    scores = function(labels, list(guesses), confidences)
    return {key: value for key, value in scores.items() if isinstance(value, float)}


def ours(name, system, seed, train, test, validation):
    (texts, labels), started = columns(test), time.process_time()
    classifier = TextClassifier(seed=seed, multi_label=name == "nlupp", **OURS[system])
    model = classifier.fit(*columns(train))._model
    found = {"seconds": time.process_time() - started, "encoder": classifier.encoder_}
    found |= {"estimate": classifier.estimate_, "provenance": model.provenance}
    probabilities = model.probabilities(texts)
    found |= {k: v for k, v in model.score(probabilities, labels).items() if isinstance(v, float)}
    if system == "textkiln" and not seed:
        classifier.save(model_folder(name, validation))
    if system == "precision":
        answers = [a == b for a, b in zip(model.decide(probabilities), labels, strict=True) if a]
        return found | {"precision": mean(answers), "answered": len(answers) / len(labels)}
    if system == "textkiln" and name not in FOREIGN:
        found |= repair_effect(model, probabilities, texts, labels)
    if system == "textkiln" and name == "banking" and not validation:
        found["typos"] = classifier.score(*columns(read(name, "test_typos")))
    if system == "fast" and name == "banking":
        (first, second), (texts, labels) = SMALL_TALK, columns(test[::5])
        places = {
            "alone": "{0}",
            "before": "{0} {1}{2}",
            "amid": "{1}{0} {2}",
            "after": "{1}{2} {0}",
        }
        found["small_talk"] = {
            place: classifier.score([form.format(text, first, second) for text in texts], labels)
            for place, form in places.items()
        }
    return found


def model_folder(name, validation):
    return WORK / "suite" / f"{name}{'-val' * validation}-model"


def student(name, validation):
    """With the set's pool as unlabelled texts, where it has one."""
    teacher, (train, test) = (
        TextClassifier.load(model_folder(name, validation)),
        load(name, validation),
    )
    asked = set(columns(test)[0])
    pool = [] if name in ("csl", "nlupp") else [t for t, _ in read(name, "pool") if t not in asked]
    model, (texts, labels) = teacher.distill(*columns(train), unlabelled=pool)._model, columns(test)
    scores = model.score(model.probabilities(texts), labels)
    found = {"score": scores[MEASURES.get(name, "accuracy")], "error": scores["calibration_error"]}
    return model.provenance["distillation"] | found


def report_students(found, validation):
    header = ("Texts", "Teacher", "Student", "Loss", "Calibration error", "Agreement", "Warned")
    print_header("Data", *header)
    for name, run in found.items():
        own, before = student(name, validation), run[MEASURES.get(name, "accuracy")]
        shares = (before, own["score"], before - own["score"], own["error"], own["agreement"])
        warned = "yes" if own["large_loss"] else "no"
        print_row(name, f"{own['texts']:,}", *(percent([share]) for share in shares), warned)


def report_means(found):
    def over_sets(measure):
        return mean(mean(measure(name, run) for run in runs) for name, runs in found.items())

    score = over_sets(lambda name, run: run[MEASURES.get(name, "accuracy")])
    miss = over_sets(lambda _, run: abs(run["estimate"]["accuracy"] - run["accuracy"]))
    error = over_sets(lambda _, run: run["calibration_error"])
    seconds = over_sets(lambda _, run: run["seconds"])
    cells = (percent([score]), percent([miss]), "", percent([error]), "", f"{seconds:.0f}", "")
    print_row("mean", "textkiln", "", *cells)


def repair_effect(model, probabilities, texts, labels):
    repaired = model.repaired(texts)
    rows = [row for row, text in enumerate(texts) if repaired[row] != text]
    words = sum(len(set(texts[row].split()) - set(repaired[row].split())) for row in rows)
    plain = probabilities.copy()
    plain[rows] = model.probabilities([texts[row] for row in rows], repair=False)
    share = words / sum(len(text.split()) for text in texts)
    return {"words_repaired": share, "unrepaired": model.score(plain, labels)["accuracy"]}


def peer(name, system, train, test):
    (texts, labels), (asked, right) = columns(train), columns(test)
    binarizer = MultiLabelBinarizer().fit(labels) if name == "nlupp" else None
    if system == "tfidf-svm":
        pipeline = TfidfSvm(one_against_rest=bool(binarizer)).pipeline
    else:
        encoder = EncoderAndHead(FROZEN[system], None)
        prompt = "query: " * (system == "e5")
        texts, asked = (encoder.embed([prompt + text for text in part]) for part in (texts, asked))
        # e5's vectors lie close together, so one penalty suits all only at a common spread.
        centre, spread = texts.mean(axis=0), np.sqrt(texts.var(axis=0).sum())
        texts, asked = ((part - centre) / spread for part in (texts, asked))
        pipeline = LogisticRegression(**HEAD)
        pipeline = OneVsRestClassifier(pipeline) if binarizer else pipeline
    guesses = pipeline.fit(texts, binarizer.transform(labels) if binarizer else labels).predict(
        asked
    )
    guesses = list(map(list, binarizer.inverse_transform(guesses))) if binarizer else guesses
    return score(right, guesses, np.ones(len(right)))


def results(name, system, options):
    seeds = options.seeds or (3 if name in SHORT and system == "textkiln" else 1)
    found = []
    for seed in range(seeds if system in OURS else 1):
        path = WORK / "suite" / f"{name}{'-val' * options.validation}-{system}-{seed}.json"
        if not (options.reuse and path.exists()):
            rows = load(name, options.validation)
            run = (
                ours(name, system, seed, *rows, options.validation)
                if system in OURS
                else peer(name, system, *rows)
            )
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(json.dumps(run))
        found.append(json.loads(path.read_text()))
    return found


def notes(runs):
    def of(key):
        return percent([run[key] for run in runs])

    first, found = runs[0], []
    if "typos" in first:
        found.append(f"with typos {of('typos')}")
    if "unrepaired" in first:
        cost = mean(run["unrepaired"] - run["accuracy"] for run in runs)
        found.append(
            f"repair changes {first['words_repaired']:.2%} of words, costs {100 * cost:.2f}"
        )
    if "precision" in first:
        found.append(f"precision {of('precision')} on {of('answered')} answered")
    found += [f"{place} {value:.1%}" for place, value in first.get("small_talk", {}).items()]
    return "; ".join(found)


def report(name, system, runs):
    cells = [name, system, len(runs), percent([r[MEASURES.get(name, "accuracy")] for r in runs])]
    if system not in OURS:
        return print_row(*cells, *[""] * 6)
    estimates = [run["estimate"] for run in runs]
    pairs = list(zip(estimates, runs, strict=True))
    held = sum(e["interval"][0] <= run["accuracy"] <= e["interval"][1] for e, run in pairs)
    encoders = sorted(
        {
            run["encoder"].split("/")[-1] + " frozen" * (not run["provenance"]["epochs"])
            for run in runs
        }
    )
    return print_row(
        *cells,
        percent([abs(e["accuracy"] - run["accuracy"]) for e, run in pairs]),
        f"{held} of {len(runs)}",
        percent([run["calibration_error"] for run in runs]),
        ", ".join(encoders),
        f"{mean(run['seconds'] for run in runs):.0f}",
        notes(runs),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--data", nargs="+", choices=[*SHORT, *LONG, "longtail"], default=SHORT + LONG
    )
    parser.add_argument("--systems", nargs="+", choices=[*OURS, "tfidf-svm", *FROZEN])
    parser.add_argument("--seeds", type=int, help="by default 3 on the short sets, else 1")
    parser.add_argument("--validation", action="store_true")
    parser.add_argument("--students", action="store_true", help="also distil each first seed")
    parser.add_argument("--reuse", action="store_true", help="take results from an earlier run")
    parser.add_argument("--quick", action="store_true", help="one small set, no fine-tuning")
    options = parser.parse_args()
    if options.quick:
        options.data, options.systems = ["trec"], ["fast", "tfidf-svm"]
    header = ("Data", "System", "Seeds", "Score", "Estimate's error", "In its interval")
    print_header(*header, "Calibration error", "Encoder", "CPU seconds", "Notes")
    default = {}
    for name in options.data:
        frozen = ["multilingual"] if name in FOREIGN else ["minilm", "e5"]
        for system in options.systems or ["textkiln", "tfidf-svm", *frozen]:
            if system not in FROZEN or system in frozen:
                report(name, system, runs := results(name, system, options))
                default |= {name: runs} if system == "textkiln" else {}
    if default:
        report_means(default)
    if default and options.students:
        report_students({name: runs[0] for name, runs in default.items()}, options.validation)


if __name__ == "__main__":
    main()
