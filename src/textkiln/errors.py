"""The exceptions that textkiln raises on purpose."""

import importlib
from types import ModuleType


class TextkilnError(Exception):
    """A failure whose message names the cause and the fix."""


class InputError(TextkilnError, ValueError):
    """Data, a setting or a stored file cannot be used as given."""


class TrainingError(TextkilnError, RuntimeError):
    """Training cannot go on, and no model was made."""


class OutputError(TextkilnError, OSError):
    """An output could not be written, and what was there before is unchanged."""


class MissingExtraError(TextkilnError, ImportError):
    """A feature needs an optional dependency."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise InputError(message)


def import_extra(module: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f"This needs {module}, which did not import ({error}). "
            f"Install the extra: pip install '.[{extra}]' in textkiln's folder."
        ) from error


def first_line(error: BaseException) -> str:
    """The gist of another library's exception, for quoting in a message of ours."""
    lines = str(error).strip().splitlines()
    return lines[0] if lines else type(error).__name__
