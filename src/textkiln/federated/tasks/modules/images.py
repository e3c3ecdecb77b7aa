"""IDX image folders, and the two MNIST models of McMahan et al. 2017."""

import gzip
import math
import re
import zlib
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from textkiln.errors import InputError, first_line, require
from textkiln.federated.settings import IMAGE_MODELS

_UNSIGNED_BYTES = b"\0\0\x08"


def read_idx(folder: str | Path, part: str = "train") -> tuple[Tensor, Tensor]:
    """Read images as (rows, 1, height, width) in [0, 1], and their class numbers.

    Args:
        folder: Holds IDX files as MNIST names them, gzipped or not.
        part: "train" or "test".

    Examples:
        >>> images, classes = read_idx("mnist", "test")  # doctest: +SKIP
    """
    paths = idx_files(Path(folder), part)
    require(
        None not in paths,
        f"{folder} does not hold one IDX file each of {part} images and labels, "
        "such as train-images-idx3-ubyte.gz and train-labels-idx1-ubyte.gz.",
    )
    images, labels = (_array(p, rank) for p, rank in zip(paths, (3, 1), strict=True) if p)
    require(
        len(images) == len(labels) > 0,
        f"{folder} has {len(images):,} {part} images but {len(labels):,} labels.",
    )
    return torch.from_numpy(images[:, None] / np.float32(255)), torch.tensor(labels).long()


def idx_files(folder: Path, part: str) -> list[Path | None]:
    """The part's images and labels, taking a plain file over its gzipped twin."""
    prefix = "(t10k|test)" if part == "test" else re.escape(part)
    found = []
    for kind in ("images", "labels"):
        pattern = re.compile(rf"{prefix}-{kind}[-.]idx\d-ubyte(\.gz)?$")
        paths = sorted(p for p in folder.iterdir() if p.is_file() and pattern.search(p.name))
        found.append(paths[0] if len({p.name.removesuffix(".gz") for p in paths}) == 1 else None)
    return found


def _array(path: Path, rank: int) -> np.ndarray:
    try:
        with (gzip.open if path.suffix == ".gz" else open)(path, "rb") as file:
            content = file.read()
        require(content[:4] == _UNSIGNED_BYTES + bytes([rank]), "its header is wrong")
        shape = np.frombuffer(content, ">u4", rank, offset=4).tolist()
        return np.frombuffer(content, np.uint8, offset=4 + 4 * rank).reshape(shape)
    except (OSError, EOFError, ValueError, zlib.error) as error:
        raise InputError(f"{path} is damaged or not IDX ({first_line(error)}).") from error


def image_model(
    name: str, shape: tuple[int, ...] = (1, 28, 28), classes: int = 10, seed: int = 0
) -> nn.Module:
    """Build one of the two image models of McMahan et al. 2017.

    Args:
        name: "2nn" or "cnn".
        shape: An image's channels, height and width.
        classes: How many outputs.
        seed: Of the starting weights. The global random state is left alone.

    Examples:
        >>> sum(p.numel() for p in image_model("2nn").parameters())
        199210
    """
    require(name in IMAGE_MODELS, f"For images the model is 2nn or cnn, not {name!r}.")
    channels, height, width = shape
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(seed)
        if name == "2nn":
            return nn.Sequential(
                *(nn.Flatten(), nn.Linear(math.prod(shape), 200), nn.ReLU()),
                *(nn.Linear(200, 200), nn.ReLU(), nn.Linear(200, classes)),
            )
        require(min(height, width) >= 4, "The cnn needs images of at least 4 by 4 pixels.")
        return nn.Sequential(
            *(nn.Conv2d(channels, 32, 5, padding=2), nn.ReLU(), nn.MaxPool2d(2)),
            *(nn.Conv2d(32, 64, 5, padding=2), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten()),
            *(nn.Linear(64 * (height // 4) * (width // 4), 512), nn.ReLU()),
            nn.Linear(512, classes),
        )
