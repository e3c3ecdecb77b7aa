"""The frozen encoder, loaded once for all who work in one process."""

from collections.abc import Sequence
from functools import cached_property

from textkiln.encoders.loading import load_encoder, report_fit
from textkiln.encoders.remembering import Remembering
from textkiln.encoders.spec import EncoderSpec
from textkiln.encoders.transformer import TransformerEncoder


class Frozen(Remembering):
    """A comparison, and each round's scores, embed the same texts again."""

    inner: TransformerEncoder

    @cached_property
    def digest(self) -> str:
        return self.inner.digest()


class Encoders(dict[EncoderSpec, Frozen]):
    def __init__(self, device: str, texts: Sequence[str] = (), quiet: bool = False) -> None:
        """It reports how well an encoder fits the `texts`. If `quiet`, sites show no progress."""
        self._device, self._texts, self.quiet = device, texts, quiet

    def __missing__(self, spec: EncoderSpec) -> Frozen:
        encoder = load_encoder(spec, self._device)
        if self._texts:
            report_fit(encoder, self._texts)
        return self.setdefault(spec, Frozen(encoder))
