"""The frozen encoders, loaded once for all who work in one process."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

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
        if self._texts and not self:
            report_fit(encoder, self._texts)
        return self.setdefault(spec, Frozen(encoder))

    def embed(self, spec: EncoderSpec, texts: Sequence[str], all_of: Sequence[EncoderSpec]) -> Any:
        """The same pass serves those of the others that differ only in the layers they drop."""
        whole, title = replace(spec, dropped_layers=0), None if self.quiet else "Embedding"
        kin = [own for own in all_of if replace(own, dropped_layers=0) == whole]
        new = [text for text in dict.fromkeys(texts) if text not in self[spec].vectors]
        if new and kin[1:]:
            depths = 1 + max(own.dropped_layers for own in kin)
            layers = self[whole].inner.embed_layers(new, depths, title)
            for own in kin:
                self[own].vectors.update(
                    zip(new, layers[:, own.dropped_layers].copy(), strict=True)
                )
        return self[spec].embed(texts, title)
