"""Read a list or an object back from the way in which some program has printed it."""

import ast
import json
import re
from contextlib import suppress
from typing import Any

from textkiln.errors import InputError

_QUOTED = r"""(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")"""
_ITEM = re.compile(rf"(?:np\.str_\(|u)?({_QUOTED})\)?", re.DOTALL)
_CALL = re.compile(
    r"(?:(?:np\.)?array|tensor|list|frozenset|Wrapped(?:Array))\((.*?)(?:,\s*dtype=[^()]*)?\)",
    re.DOTALL,
)
_NOTHING = ("()", "set()", "c()", "character(0)")
_NUMBERS = re.compile(r"(?:[-+]?\d[\d.e+-]*|True|False)(?:\s+(?:[-+]?\d[\d.e+-]*|True|False))*")
_STARTS_AS_ONE = re.compile(r"""[\[{]\s*['"\[{]|c?\(\s*['"]""")
_CLOSING = {"(": ")", "[": "]", "{": "}", "（": "）"}
_QUOTES = {'"': '"', "'": "'", "“": "”"}


def unprinted(cell: str) -> list[Any] | dict[Any, Any] | None:
    """None for a plain name. Numbers in a list stay as they are typed."""
    text = cell.strip()
    if text in _NOTHING:
        return []
    if call := _CALL.fullmatch(text):
        text = call[1] if call[1][:1] in ("[", "{") else f"[{call[1]}]"
    text = f"[{text[2:-1]}]" if text.startswith("c(") and text.endswith(")") else text
    if text[:1] + text[-1:] in ("[]", "{}", "()"):
        with suppress(ValueError, RecursionError):
            return json.loads(text, parse_int=str, parse_float=str)
        inside = text[1:-1].strip()
        # Before Python's own parser, which would run numpy's strings together.
        if not _ITEM.sub("", inside).replace(",", "").strip():
            with suppress(ValueError, SyntaxError):
                return [ast.literal_eval(own) for own in _ITEM.findall(inside)]
        elif text[0] != "(" and (bare := _bare(inside)) is not None:
            return bare
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            found = ast.literal_eval(text)
            if isinstance(found, list | tuple | set | dict) and ... not in found:  # or it was cut
                return found if isinstance(found, dict) else list(found)
    if _STARTS_AS_ONE.match(text) and (text[0] != "(" or text.endswith(")")):
        raise InputError("It begins as a list, but cannot be read as one.")
    return None


def _bare(inside: str) -> list[str] | None:
    """Items that need no quotes, as Java, PostgreSQL and numpy's numbers are printed."""
    if _NUMBERS.fullmatch(inside):
        return inside.split()
    if inside[0] in "'[{" or re.search(r"^[^\[]*\]|^[^{]*\}|\"\s*:|\.\.\.", inside):
        return None
    return split_outside(inside, ",")


def split_outside(text: str, separator: str) -> list[str]:
    """Never within brackets, nor within quotes around a whole part, which are taken off."""
    parts, start, at = [], 0, 0
    ends = {mark: text.rfind(mark) for mark in (*_CLOSING.values(), *_QUOTES.values())}
    waiting: list[str] = []
    while at < len(text):
        letter = text[at]
        if waiting and letter == waiting[-1] and (letter in ")]}）" or _ends(text, at, separator)):
            waiting.pop()
        elif waiting and waiting[-1] in _QUOTES.values():
            pass
        elif not waiting and text.startswith(separator, at):
            parts.append(text[start:at])
            start, at = at + len(separator), at + len(separator) - 1
        elif letter in _CLOSING and ends[_CLOSING[letter]] > at:
            waiting.append(_CLOSING[letter])
        elif letter in _QUOTES and ends[_QUOTES[letter]] > at and not text[start:at].strip():
            waiting.append(_QUOTES[letter])
        at += 1
    if waiting:  # It was a lone bracket or an apostrophe after all.
        return [*parts, *text[start:].split(separator)]
    return list(map(_unquoted, [*parts, text[start:]]))


def _ends(text: str, at: int, separator: str) -> bool:
    rest = text[at + 1 : at + 20]
    return not rest.strip() or rest.startswith(separator) or rest.lstrip().startswith(separator)


def _unquoted(part: str) -> str:
    own = part.strip()
    is_quoted = len(own) > 2 and _QUOTES.get(own[0]) == own[-1]
    return own[1:-1].replace('""', '"').replace('\\"', '"') if is_quoted else own
