"""A project's encoder, with the pool's vectors kept on disk from one run to the next."""

from collections.abc import Sequence
from hashlib import blake2b

import numpy as np

from textkiln._support.progress import log
from textkiln._support.storage import Format
from textkiln.encoders.base import Encoder
from textkiln.encoders.loading import load_frozen
from textkiln.encoders.remembering import Remembering
from textkiln.encoders.sample_texts import SAMPLE_TEXTS
from textkiln.errors import InputError
from textkiln.labelling.project import Project
from textkiln.model.recipe import Recipe

FORMAT = Format("textkiln vector cache", 1)


class CachedEncoder(Remembering):
    def __init__(self, project: Project, model: Sequence[str] | None, device: str) -> None:
        pool, self._path = project.pool, project.folder / "vectors.safetensors"
        recipe = Recipe(model=tuple(model or project.state.encoders))
        specs = pool.encoders(recipe, len(project.sizes))
        super().__init__(frozen := load_frozen(specs, device).inner)
        self._texts, self._probe = list(pool.texts.values()), _probe(frozen)
        self._load()
        self._stored = len(self.vectors)

    @property
    def waiting(self) -> list[str]:
        return [text for text in self._texts if text not in self.vectors]

    def store(self) -> None:
        texts = [text for text in self._texts if text in self.vectors]
        if len(texts) == self._stored:
            return
        vectors = np.array([self.vectors[text] for text in texts], np.float16)
        arrays = {"probe": self._probe, "digests": _digests(texts), "vectors": vectors}
        try:
            FORMAT.save_arrays(self._path, arrays, {})
        except OSError as error:
            log.warning("The texts will be embedded again next time. %s", error)
        self._stored = len(texts)

    def _load(self) -> None:
        """Whatever is missing, damaged or from another encoder is worked out afresh."""
        try:
            arrays, _ = FORMAT.load_arrays(self._path)
        except InputError:
            return
        probe = arrays["probe"]
        if probe.shape == self._probe.shape and np.allclose(probe, self._probe, atol=1e-3):
            stored = dict(zip(arrays["digests"].tolist(), arrays["vectors"], strict=True))
            found = zip(self._texts, _digests(self._texts).tolist(), strict=True)
            self.vectors.update(
                (text, stored[digest]) for text, digest in found if digest in stored
            )


def _probe(encoder: Encoder) -> np.ndarray:
    """Tells encoders apart better than a name, behind which the weights may change."""
    return encoder.embed(SAMPLE_TEXTS[:2])


def _digests(texts: Sequence[str]) -> np.ndarray:
    return np.frombuffer(
        b"".join(blake2b(t.encode(), digest_size=8).digest() for t in texts), "<i8"
    )
