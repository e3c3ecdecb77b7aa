"""Two texts in each window, so that an encoder reads either in the light of the other."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import compress

from tokenizers import Tokenizer

from textkiln._support.chunks import chunks
from textkiln.encoders.pairs import find, halves
from textkiln.encoders.reach import START, Reach, spaced_out
from textkiln.encoders.spec import EncoderSpec
from textkiln.encoders.tokens import PER_CALL, Tokens, Window
from textkiln.errors import require

_FEWEST_TOKENS = 4
_CHARACTERS_A_TOKEN = 3  # fewer than most texts have, so that the words around a span fit a window


def tokens_for(
    spec: EncoderSpec,
    tokenizer: Tokenizer,
    max_length: int,
    prompt: str = "",
    lower_case: bool = False,
) -> Tokens:
    if spec.reads_pairs:
        return PairTokens(spec, tokenizer, max_length, prompt, lower_case)
    return Tokens(tokenizer, max_length, prompt, lower_case)


def takes_pairs(tokens: Tokens) -> bool:
    """Whether the tokenizer marks where a second text starts, and a window has room for both."""
    parts = _template(tokens.tokenizer)
    return bool(parts[1]) and tokens.max_length - tokens.opening - 3 >= _FEWEST_TOKENS


class PairTokens(Tokens):
    def __init__(
        self,
        spec: EncoderSpec,
        tokenizer: Tokenizer,
        max_length: int,
        prompt: str,
        lower_case: bool,
    ) -> None:
        super().__init__(tokenizer, max_length, prompt, lower_case)
        require(takes_pairs(self), f"The encoder {spec.source!r} cannot read pairs.")
        self._span, self._turned = spec.reads_span, spec.reading in ("reversed pair", "span first")
        self._hypothesis = spec.hypothesis or "{}"
        start, self._middle, self._end = _template(tokenizer)
        asked = tokenizer.encode(self._cased(prompt).rstrip(), add_special_tokens=False)
        self._start, self.separator = start + asked.ids, self._middle[0]
        self._room = max_length - len(self._start + self._middle + self._end)

    def windows(
        self, texts: Sequence[str], most: int, reach: Reach = START
    ) -> Iterator[list[Window]]:
        """Of a long pair, each has the shorter text's start and a stretch of the longer one."""
        for first, second in self._pairs(texts):
            yield [
                self._start + a + self._middle + b + self._end
                for a, b in self._stretches(first, second, most)
            ]

    def overflowing(self, texts: Iterable[str], most: int, reach: Reach) -> set[str]:
        """Only the words around a span are meant to be read."""
        long = [text for text in texts if not self._span and len(text.encode()) >= self._room]
        return set(compress(long, (self._overflows(*own, most) for own in self._pairs(long))))

    def _overflows(self, first: Window, second: Window, most: int) -> bool:
        short, long = sorted(map(len, (first, second)))
        fits = short <= self._room // 2 and long <= most * (self._room - short)
        return not fits

    def _pairs(self, texts: Iterable[str]) -> Iterator[tuple[Window, Window]]:
        for chunk in chunks(texts, len, *PER_CALL):
            parts = [self._cased(part) for text in chunk for part in self._halves(text)]
            found = self.tokenizer.encode_batch_fast(parts, add_special_tokens=False)
            yield from ((a.ids, b.ids) for a, b in zip(found[::2], found[1::2], strict=True))

    def _halves(self, text: str) -> tuple[str, str]:
        first, second = halves(text)
        first, second = (second, first) if self._turned else (first, second)
        if not self._span:
            return first, second
        # Spelt and spaced alike, a span has the same tokens in both places, by which it is pooled.
        span = find(second, first)
        if len(first) > (near := _CHARACTERS_A_TOKEN * self._room) and span:
            middle = first.find(span) + len(span) // 2
            start = max(min(middle - near // 2, len(first) - near), 0)
            first = first[start : start + near]
        return f" {first}", " " + self._hypothesis.replace("{}", span or second)

    def _stretches(self, first: Window, second: Window, most: int) -> list[tuple[Window, Window]]:
        if len(first) + len(second) <= self._room:
            return [(first, second)]
        if len(first) < len(second) and not self._span:
            return [(a, b) for b, a in self._stretches(second, first, most)]
        second = second[: self._room // 2]
        size = self._room - len(second)
        count = min(-(-len(first) // size), most)
        starts = spaced_out(len(first), size, count) if count > 1 else [0]
        return [(first[start : start + size], second) for start in starts]


def _template(tokenizer: Tokenizer) -> list[Window]:
    """The special tokens before, between and after two texts."""
    sample, parts, seen = tokenizer.encode("a", "a"), [[], [], []], 0  # type: ignore[var-annotated]
    for token, text in zip(sample.ids, sample.sequence_ids, strict=True):
        if text is None:
            parts[seen].append(token)
        else:
            seen = text + 1
    return parts
