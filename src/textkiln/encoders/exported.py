"""An exported encoder, which runs on onnxruntime and tokenizers alone."""

import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from joblib import cpu_count
from tokenizers import Tokenizer

from textkiln.encoders.base import Batch, Encoder
from textkiln.encoders.tokens import Tokens, pad
from textkiln.errors import InputError, first_line, import_extra, require

ONNX_FILE = "model.onnx"
TOKENIZER_FILE = "tokenizer.json"


class OnnxEncoder(Encoder):
    def __init__(self, folder: Path, max_length: int, device: str = "auto") -> None:
        require(device in ("auto", "cpu"), "An exported model runs on the CPU. Leave out --device.")
        import_extra("onnxruntime", "onnx").disable_telemetry_events()
        self._folder = folder
        try:
            self._session = self._open(threads=0)
            tokenizer = Tokenizer.from_file(str(folder / TOKENIZER_FILE))
        except Exception as error:  # Neither library raises anything narrower.
            raise InputError(f"The model in {folder} is damaged ({first_line(error)}).") from error
        # The tokenizer was saved with the length that the encoder can take, which may be less.
        self.tokens = Tokens(tokenizer, (tokenizer.truncation or {}).get("max_length", max_length))
        self.width = self._session.get_outputs()[0].shape[1]

    def run(self, batches: list[Batch]) -> Iterable[np.ndarray]:
        return map(self._run, batches)

    def share_cores(self, lanes: int) -> None:
        # Each caller works too, beside the session's own threads, which are one fewer than this.
        self._session = self._open(threads=max(1, cpu_count() - lanes + 1))

    def save(self, folder: Path) -> None:
        for name in (ONNX_FILE, TOKENIZER_FILE):
            shutil.copyfile(self._folder / name, folder / name)

    def _open(self, threads: int) -> Any:
        runtime = import_extra("onnxruntime", "onnx")
        options = runtime.SessionOptions()
        options.intra_op_num_threads = threads
        options.add_session_config_entry("session.force_spinning_stop", "1")
        return runtime.InferenceSession(self._folder / ONNX_FILE, options, ["CPUExecutionProvider"])

    def _run(self, sequences: Batch) -> np.ndarray:
        ids = pad(sequences, -1)
        inputs = {"input_ids": ids.clip(min=0), "attention_mask": (ids >= 0).astype(np.int64)}
        return self._session.run(None, inputs)[0]
