"""Which text each row of a saved table stands for, and which classes its label cell names."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from functools import cache

from textkiln._support.phrases import count, some
from textkiln._support.progress import log
from textkiln.data.tables.spellings import as_seen
from textkiln.labelling.answers import Answers
from textkiln.labelling.garbling import is_garbled, skeleton
from textkiln.labelling.label_file import Entry
from textkiln.labelling.pool import text_id
from textkiln.labelling.store import Labels


def row_keys(entries: Sequence[Entry], texts: Mapping[str, str], recoded: bool) -> list[str | None]:
    """By the text, since a sort can part it from its id; by the id, where the text has changed."""

    @cache
    def by_skeleton() -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for key, text in texts.items():
            if not text.isascii():
                found.setdefault(skeleton(text), []).append(key)
        return found

    def candidates(entry: Entry) -> list[str]:
        own = text_id(entry.text)
        is_exact = texts.get(own) == entry.text
        if entry.key and is_garbled(texts.get(entry.key, ""), entry.text, recoded and not is_exact):
            return [entry.key]
        if is_exact:
            return [own]
        alike = by_skeleton().get(skeleton(entry.text), ())
        spoilt = [key for key in alike if is_garbled(texts[key], entry.text)]
        return spoilt or [own] * (own in texts)

    found = [candidates(entry) if entry.text.strip() else None for entry in entries]
    taken, keys = {own[0] for own in found if own and not own[1:]}, list[str | None]()
    for entry, own in zip(entries, found, strict=True):
        if own == []:  # An edited text, or one that someone has added.
            former = entry.key or ""
            own = [former if former in texts and former not in taken else text_id(entry.text)]
            taken.update(own)
        keys.append(own[0] if own and not own[1:] else None)
    if unclear := sum(len(own or ()) > 1 for own in found):
        rows = count(unclear, "row")
        log.warning("Passing over %s whose letters were lost in saving. Save as UTF-8.", rows)
    return keys


class Spelling:
    """Reads a typed name as its class is spelt now, or else as it is most often typed."""

    def __init__(
        self, entries: Sequence[Entry], classes: Collection[str], answers: Answers
    ) -> None:
        self._classes, self._renamed = classes, answers.renamed
        typed = Counter(name for entry in entries for name in entry.labels or ())
        names = [*classes, *answers.renamed, *dict(typed.most_common())]
        self._usual = {as_seen(name): name for name in reversed(names)}
        self._read: dict[str, str] = {}

    def __call__(self, labels: Labels, base: Labels | None, recoded: bool) -> Labels | None:
        """`base` is what the row had when it was written. None if a name cannot be made out."""
        found = []
        for name in labels:
            known = (*(base or ()), *self._classes)
            if name not in known and self._usual[as_seen(name)] not in known:
                meant = [own for own in base or () if is_garbled(own, name, recoded)]
                meant = meant or [own for own in self._classes if is_garbled(own, name)]
                if meant[1:] and not set(meant) <= set(base or ()):
                    log.warning("Passing over the label %r, whose letters were lost.", name)
                    return None
                found += meant or [self._spelt(name)]
            else:
                found.append(name if name in known else self._spelt(name))
        return tuple(sorted(set(found)))

    def present(self, labels: Labels | None) -> Labels | None:
        """With the names of the classes that have been renamed since."""
        now = (n if n in self._classes else self._renamed.get(n, n) for n in labels or ())
        return labels and tuple(sorted(set(now)))

    def report(self) -> None:
        if changed := [f"{name!r} as {own!r}" for name, own in self._read.items() if name != own]:
            log.warning("Reading the label %s.", some(changed))
        new = {own for own in self._read.values() if own not in (*self._classes, *self._renamed)}
        if new and self._classes:
            log.info(
                "Labels that are not among the classes so far: %s.", some(sorted(map(repr, new)))
            )

    def _spelt(self, name: str) -> str:
        return self._read.setdefault(name, self._usual[as_seen(name)])
