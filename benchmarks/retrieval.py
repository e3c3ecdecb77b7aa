"""P x K batches against random ones in image retrieval, as examples/image_retrieval.py trains."""

import runpy
from pathlib import Path

import torch
from harness import HERE, main, percent, remembered, seeds, size

from textkiln import retrieval_scores

FASHION = Path("/usr/share/datasets/fashion-mnist")
EXAMPLE = runpy.run_path(HERE.parent / "examples" / "image_retrieval.py")


@remembered
def searched(balanced, seed):
    rows = EXAMPLE["long_tail"](*EXAMPLE["read"](FASHION, "train"), seed)
    model = EXAMPLE["train"](rows, balanced, size(5, 1), seed)
    images, labels = (part[: size(5000, 500)] for part in EXAMPLE["read"](FASHION, "t10k"))
    with torch.no_grad():
        return retrieval_scores(model(images), labels, ks=[1])


def batches():
    yield "Batches", *searched(True, 0)
    for title, balanced in (("P×K", True), ("Random", False)):
        runs = [searched(balanced, seed) for seed in seeds()]
        yield title, *(percent(*(run[score] for run in runs)) for score in runs[0])


if __name__ == "__main__":
    main(batches, one_core=True)
