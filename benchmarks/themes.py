"""Finding the classes: `themes` beside BERTopic, on a large pool, and within `monitor`."""

import json
import random
import time
from collections import Counter

import numpy as np
from harness import ENGLISH, OPTIONS, chosen, main, percent, remembered, size
from internals import embedding_once, minilm_vectors
from processes import in_own_process, result_of, run_command
from sets import TITLES, columns, read, spliced, split, write_pairs, write_table
from sklearn.metrics import adjusted_rand_score, normalized_mutual_info_score


def by_bertopic(texts, vectors):
    """For each smallest size of a topic. The first run has compiled its code, and is not kept."""
    from bertopic import BERTopic
    from umap import UMAP

    runs = []
    for smallest in (10, 5, 10, 15):
        started = time.process_time()
        reducer = UMAP(n_components=5, min_dist=0, metric="cosine", random_state=0)
        model = BERTopic(umap_model=reducer, min_topic_size=smallest)
        groups = model.fit_transform(texts, vectors)[0]
        if -1 in groups and max(groups) >= 0:
            groups = model.reduce_outliers(texts, groups, strategy="embeddings", embeddings=vectors)
        runs.append((list(map(int, groups)), time.process_time() - started))
    return runs[1:]


def judged(labels, groups, seconds):
    scores = (own(labels, groups) for own in (normalized_mutual_info_score, adjusted_rand_score))
    return [*scores, len(set(groups)), seconds]


@remembered
@embedding_once()
def grouped(name):
    texts, labels = columns(test := split(name)[1])
    vectors, groups, table = (
        minilm_vectors(texts),
        np.full(len(texts), -1),
        write_pairs("t.csv", test),
    )
    started = time.process_time()
    for number, theme in enumerate(result_of("themes", table)["themes"]):
        groups[theme["rows"]] = number
    assert groups.min() == 0
    found = {"textkiln": judged(labels, groups.tolist(), time.process_time() - started)}
    if not OPTIONS.ours:
        runs = in_own_process(by_bertopic, texts, vectors, peer="bertopic")
        found["BERTopic"] = max(judged(labels, *run) for run in runs)
    return len(set(labels)), found


def beside_bertopic():
    yield "Data", "Classes", "Method", "NMI", "Adjusted Rand index", "Groups", "CPU seconds"
    for name in chosen(("banking", "hwu64")):
        classes, found = grouped(name)
        for method, (*scores, groups, seconds) in found.items():
            yield TITLES[name], classes, method, *map(percent, scores), groups, f"{seconds:.0f}"


@remembered
def on_a_pool(count):
    pool = write_table("pool.csv", spliced(read("banking", "pool"), count))
    output, seconds, megabytes = run_command("themes", pool, "--json")
    return len(json.loads(output)["themes"]), seconds, megabytes


def growth():
    yield "Texts", "Themes", "Seconds", "Peak MB"
    for count in size((10_000, 100_000), [50]):
        yield f"{count:,}", *(f"{value:,.0f}" for value in on_a_pool(count))


@remembered
def found_by_monitor(draw, preset):
    train, test = split("banking")
    new = random.Random(draw).sample(sorted(set(columns(train)[1])), size(5, 1))
    known = write_pairs("known.csv", [row for row in train if row[1] not in new])
    result_of("train", known, "--preset", preset, "--model", ENGLISH, "--out", "known")
    themes = result_of("monitor", "known", write_pairs("traffic.csv", test))["themes"]
    commonest = [Counter(test[row][1] for row in t["rows"]).most_common(1)[0][0] for t in themes]
    return sorted(commonest.index(own) + 1 for own in new if own in commonest)


def new_classes():
    yield "Draw", "Preset", "Among the first ten themes", "Their places"
    for draw, preset in size(((0, "standard"), (1, "fast"), (2, "fast")), [(0, "fast")]):
        places = found_by_monitor(draw, preset)
        yield draw + 1, preset, sum(place <= 10 for place in places), ", ".join(map(str, places))


if __name__ == "__main__":
    main(beside_bertopic, growth, new_classes, needs=["bertopic"], one_core=True)
