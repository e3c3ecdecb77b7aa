"""Tell a cell whose letters a spreadsheet has spoilt from one that someone has edited."""

import re

_MISTAKEN_FOR_UTF8 = ("cp1252", "cp1251", "cp1250", "mac_roman")


def is_garbled(original: str, found: str, recoded: bool = False) -> bool:
    """`recoded` says that the file is in a code page, where any other letter may have changed."""
    if found == original or original.isascii():
        return False
    if recoded:
        rest = iter(found)
        return all(letter in rest for letter in skeleton(original))
    if _marks(found) > _marks(original):
        return skeleton(found) == skeleton(original)
    return any(found == original.encode().decode(page, "replace") for page in _MISTAKEN_FOR_UTF8)


def skeleton(text: str) -> str:
    """What every encoding keeps of it."""
    return re.sub(r"[^!->@-~]", "", text)


def _marks(text: str) -> int:
    return text.count("?") + text.count("\ufffd")
