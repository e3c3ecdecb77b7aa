"""How common each word of a language is, from the lists in the wordfreq package.

They are read here, in their documented format, since importing it takes longer than a short job.
"""

import gzip
import re
from functools import cache
from importlib.util import find_spec
from itertools import chain, filterfalse, islice, repeat
from pathlib import Path

import msgpack

_NUMBER = re.compile(r"\d[\d.,]")


@cache
def frequencies(language: str, small: bool = False) -> dict[str, float]:
    """Shares of all running words, the commonest first. Empty if the language has no list."""
    sizes = ("small",) if small else ("large", "small")
    if not (found := [own for size in sizes if (own := _files().get(f"{size}_{language}"))]):
        return {}
    _, *bands = msgpack.unpackb(gzip.decompress(found[0].read_bytes()))
    pairs = (zip(words, repeat(10 ** (-band / 100))) for band, words in enumerate(bands))
    return dict(chain.from_iterable(pairs))


def lists_for(*languages: str, small: bool = False) -> list[dict[str, float]]:
    """With English, whose words turn up in every language."""
    return [found for own in {"en", *languages} if (found := frequencies(own, small))]


def commonest(language: str, count: int) -> list[str]:
    return list(islice(filterfalse(_NUMBER.match, frequencies(language)), count))


@cache
def _files() -> dict[str, Path]:
    spec = find_spec("wordfreq")
    assert spec, "wordfreq is not installed"
    files = Path(str(spec.origin)).with_name("data").glob("*.msgpack.gz")
    return {file.name.partition(".")[0]: file for file in files}
