import pytest
from support import tiny
from support.processes import ENVIRONMENT, finish, start

# It ends before the library is imported, so that a failure reports nothing to anyone either.
WATCH = """
import os, sys

class Watch:
    def find_spec(self, name, *_):
        if name == sys.argv[1]:
            print(os.environ.get(sys.argv[2]), flush=True)
            os._exit(0)

sys.meta_path.insert(0, Watch())
from textkiln import TextClassifier
TextClassifier.load(sys.argv[3])
__import__(sys.argv[1])
"""


@pytest.mark.parametrize(
    ("library", "switch"),
    [("onnxruntime", "ORT_DISABLE_TELEMETRY"), ("huggingface_hub", "HF_HUB_DISABLE_TELEMETRY")],
)
def test_telemetry_is_off_before_the_import(library, switch):
    unset = {name: value for name, value in ENVIRONMENT.items() if name != switch}
    process = start("-c", WATCH, library, switch, tiny.FIXTURES / "ae5d9c6" / "exported", env=unset)
    assert finish(process) == "1\n"
