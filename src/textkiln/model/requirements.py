"""The few libraries that a student or an export needs, for `predict`, `evaluate` and `serve`."""

import re
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, requires

from textkiln.encoders.base import Encoder
from textkiln.encoders.exported import OnnxEncoder
from textkiln.encoders.static import StaticEncoder

REQUIREMENTS_FILE = "requirements.txt"
_ALWAYS = (
    "chardet cyclopts fastapi filelock icu4py msgpack numpy prometheus-client python-calamine "
    "rapidfuzz regex rich safetensors threadpoolctl tokenizers uvicorn wordfreq xlsxwriter"
)
_FOR: dict[type, str] = {StaticEncoder: "", OnnxEncoder: "joblib onnxruntime py3langid scipy"}
_FOR_TRANSFORMERS = "py3langid scipy torch transformers"


def requirements(encoders: list[Encoder]) -> str | None:
    """At the versions that textkiln itself asks for. None if the first needs a whole install."""
    kinds = [type(encoder.members[0]) for encoder in encoders]
    if kinds[0] not in _FOR:
        return None
    names = {*_ALWAYS.split(), *(x for k in kinds for x in _FOR.get(k, _FOR_TRANSFORMERS).split())}
    versions = {}
    with suppress(PackageNotFoundError):  # when run from a source folder
        declared = (line.partition(";")[0].strip() for line in requires("textkiln") or ())
        versions = {re.split(r"[^\w-]", line)[0]: line for line in declared}
    lines = [versions.get(name, name) for name in sorted(names)]
    return "# Install textkiln itself with pip's --no-deps.\n" + "".join(f"{x}\n" for x in lines)
