"""A Hugging Face model as a function from texts to unit vectors."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from itertools import chain
from pathlib import Path
from typing import Any, Self, cast

import numpy as np
import torch
from safetensors import SafetensorError
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from textkiln._support.chunks import chunks
from textkiln._support.devices import has_bf16, mixed_precision, side_by_side
from textkiln._support.progress import log
from textkiln.encoders import packing
from textkiln.encoders.base import Batch
from textkiln.encoders.frozen_layers import KEPT_BYTES, SPLITTABLE, FrozenLayers
from textkiln.encoders.hub import locate
from textkiln.encoders.inference import Network
from textkiln.encoders.linear import use_onednn
from textkiln.encoders.pair_tokens import tokens_for
from textkiln.encoders.pooled import PooledEncoder
from textkiln.encoders.pooling import in_second_text
from textkiln.encoders.relative_positions import run_like_bert, settings_of
from textkiln.encoders.sentence_transformers import Usage, read_usage, write_usage
from textkiln.encoders.spec import EncoderSpec, Reading
from textkiln.encoders.tokens import pad
from textkiln.errors import InputError, first_line, require

# Architectures tested to take a block mask and position numbers. All others get padded batches.
_PACKING = {"albert", "bert", "camembert", "distilbert", "electra", "roberta", "xlm-roberta"}


@dataclass(frozen=True)
class TokenBatch:
    ids: Tensor  # (texts, longest), padded
    text: Tensor  # (rows, width), as in packing.Layout
    position: Tensor
    place: Tensor  # like ids: where each token is in the flattened rows, or -1
    states: Tensor | None = None  # like ids: what the frozen layers make of each token


class TransformerEncoder(nn.Module, PooledEncoder):
    frozen: FrozenLayers | None = None

    def __init__(self, model: Any, tokenizer: Any, spec: EncoderSpec, usage: Usage) -> None:
        super().__init__()
        config, max_length = model.config, spec.max_length
        self.model, self.spec = model.eval(), spec
        use_onednn(model)
        self.tokenizer, self.usage, self.pooling = tokenizer, usage, usage.pooling
        self.handover = nn.Identity()  # from the frozen layers, for an adversary to hook
        self.width = self.pooling.width(config.hidden_size)
        self.packs = config.model_type in _PACKING and not getattr(config, "is_decoder", False)
        self.packs |= run_like_bert(model)
        self.padding = getattr(config, "pad_token_id", None) or 0
        # RoBERTa and its kin count positions from after the padding token's number.
        self._first_position = getattr(getattr(model, "embeddings", None), "padding_idx", -1) + 1
        if (positions := getattr(config, "max_position_embeddings", 0)) > 0:
            max_length = min(max_length, positions - self._first_position)
        self.tokens = tokens_for(
            spec, tokenizer.backend_tokenizer, max_length, usage.prompt, usage.lower_case
        )

    @classmethod
    def load(cls, spec: EncoderSpec, device: torch.device) -> Self:
        """A model's own code is never run."""
        from transformers import AutoConfig, AutoModel, AutoModelForTextEncoding, AutoTokenizer

        source = spec.source
        try:
            with _quiet_transformers():
                folder, find, revision = locate(source, spec.revision)
                usage = read_usage(find, spec.prompt)
                config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
                has_decoder = config.is_encoder_decoder or config.model_type in ("t5", "mt5")
                loader: Any = AutoModelForTextEncoding if has_decoder else AutoModel
                model, report = loader.from_pretrained(
                    folder, dtype=torch.float32, trust_remote_code=False, output_loading_info=True
                )
                tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
        except (OSError, ValueError, KeyError, TypeError, RuntimeError, SafetensorError) as error:
            raise InputError(
                f"Cannot load the encoder {source!r}: {first_line(error)} "
                "Give a Hugging Face model's name or folder; a name needs the network once."
            ) from error
        missing = [name for name in report["missing_keys"] if "pooler" not in name]
        require(not missing, f"The encoder {source!r} lacks weights, such as {missing[:1]}.")
        require(
            hasattr(tokenizer, "backend_tokenizer")
            and len(tokenizer) > len(tokenizer.all_special_ids),
            f"The encoder {source!r} has no usable tokenizer. Add its tokenizer.json.",
        )
        if hasattr(model, "pooler_activation"):
            model.pooler_activation = None
        if getattr(model, "pooler", None) is not None:
            model.pooler = None  # Unused, and drawn at random when the checkpoint has none.
        if spec.plain and not usage.is_plain:
            _warn_of_plain_use(source)
        for tensor in chain(model.parameters(), model.buffers()):
            tensor.data = tensor.data.clone()  # or it stays mapped to a file that may be replaced
        whole = replace(spec, revision=revision, dropped_layers=0)
        encoder = cls(model, tokenizer, whole, Usage() if spec.plain else usage).to(device)
        encoder.drop_layers(spec.dropped_layers)
        return encoder

    def reading(self, reading: Reading, hypothesis: str = "") -> Self:
        return self.with_spec(reading=reading, hypothesis=hypothesis)

    def with_spec(self, **changes: Any) -> Self:
        """Another way to read texts, with the very same weights."""
        return type(self)(self.model, self.tokenizer, replace(self.spec, **changes), self.usage)

    def save(self, folder: Path) -> None:
        with _quiet_transformers():
            self.model.save_pretrained(folder)
            self.tokenizer.save_pretrained(folder)
        write_usage(folder, self.usage, self.model.config.hidden_size, self.tokens.max_length)

    def digest(self) -> str:
        """Of the weights and vocabulary, but not their names or order, which libraries change."""
        arrays = (p.detach().cpu().contiguous().numpy().data for p in self.parameters())
        vocabulary = ascii(sorted(self.tokenizer.get_vocab().items())).encode()
        parts = sorted(
            hashlib.sha256(part).digest() for part in chain(arrays, [memoryview(vocabulary)])
        )
        return hashlib.sha256(b"".join(parts)).hexdigest()[:16]

    @property
    def device(self) -> torch.device:
        return self.model.device

    @property
    def weights(self) -> int:
        """Those that each token passes through."""
        return self.model.num_parameters(exclude_embeddings=True)

    @property
    def tokens_per_batch(self) -> int:
        return super().tokens_per_batch if self.device.type == "cpu" else 16384

    def train(self, mode: bool = True) -> Self:
        """Dropout stays off: short fine-tuning is faster without it, and needs no random state."""
        super().train(mode)
        self.model.eval()
        return self

    @contextmanager
    def unfused_attention(self) -> Iterator[None]:
        """For training on a CPU, where the fused kernel's backward pass is the slower."""
        before, wanted = (
            self.model.config._attn_implementation,
            self.packs and self.device.type == "cpu",
        )
        self.model.set_attn_implementation("eager" if wanted else before)
        try:
            yield
        finally:
            self.model.set_attn_implementation(before)

    def get_input_embeddings(self) -> nn.Module:
        return self.model.get_input_embeddings()

    def batch(self, sequences: Batch) -> TokenBatch:
        batch = self._laid_out(sequences)
        if not self.frozen:
            return batch
        states = list(map(self.frozen.kept, sequences))
        if new := [window for window, own in zip(sequences, states, strict=True) if own is None]:
            fresh = iter(self._lower_states(new))
            states = [next(fresh) if own is None else own for own in states]
        return replace(batch, states=pad_sequence(cast(list[Tensor], states), batch_first=True))

    def freeze_lower_layers(self, share: float, texts: Sequence[str]) -> None:
        """If the architecture allows it. States are kept for as many first windows as fit.

        Nothing is added later: a state's last digits depend on its batch, and a resumed run must
        have the same ones.
        """
        depth = int(share * self.model.config.num_hidden_layers)
        if not (self.packs and self.model.config.model_type in SPLITTABLE and depth):
            return
        self.frozen = FrozenLayers(self.model, depth, self._network())
        room = KEPT_BYTES // (4 * self.model.config.hidden_size)
        windows = sorted(next(chunks(self.tokens(texts), len, room)), key=len)
        batches = list(chunks(windows, len, self.tokens_per_batch))
        for batch, states in zip(batches, self._map(self._lower_states, batches), strict=True):
            self.frozen.keep(batch, states)

    @torch.no_grad()
    def _lower_states(self, sequences: Batch) -> Sequence[Tensor]:
        assert self.frozen
        if network := self.frozen.network:
            found = network(sequences, self.tokens.separator, 1)
            return [own for _, [states] in found for own in states]
        batch = self._laid_out(sequences)
        with mixed_precision(self.device, self.approximate):
            states = self.frozen.lower(self._packed_inputs(batch)).float().flatten(0, 1)
        return states[batch.place[batch.place >= 0]].split(list(map(len, sequences)))

    def _laid_out(self, sequences: Batch) -> TokenBatch:
        lengths = [len(sequence) for sequence in sequences]
        layout = (packing.packed if self.packs else packing.padded)(lengths)
        arrays = (pad(sequences, self.padding), layout.text, layout.position, layout.places())
        return TokenBatch(*(torch.from_numpy(array).to(self.device) for array in arrays))

    def forward(self, batch: TokenBatch) -> Tensor:
        return self._pool_batch(self._run_model(batch)[0], batch)

    def segments(self, ids: Tensor) -> dict[str, Tensor]:
        """Which text each token is of, for a model that is told so."""
        if self.tokens.separator is None or getattr(self.model.config, "type_vocab_size", 0) < 2:
            return {}
        return {"token_type_ids": in_second_text(ids, self.tokens.separator).long()}

    def _pool_batch(self, states: Tensor, batch: TokenBatch) -> Tensor:
        padded = functional.embedding(batch.place.clamp(min=0), states.flatten(0, 1))
        return self.pool(padded, batch.ids, (batch.place >= 0).float())

    def _run_model(self, batch: TokenBatch, **options: bool) -> Any:
        # In bf16 a vector would change visibly with the batch that it is in.
        exact = torch.is_inference_mode_enabled() and not self.approximate
        with nullcontext() if exact else mixed_precision(self.device, self.approximate):
            if self.frozen and batch.states is not None:
                return [self.frozen.upper(*_packed(self.handover(batch.states), batch))]
            if self.packs:
                return self.model(**self._packed_inputs(batch), **options)
            mask = (batch.text >= 0).long()
            return self.model(
                input_ids=batch.ids, attention_mask=mask, **self.segments(batch.ids), **options
            )

    def _packed_inputs(self, batch: TokenBatch) -> dict[str, Tensor]:
        # Words are looked up one text a row, and packed afterwards: an adversary that hooks the
        # lookup then sees examples, not rows.
        words, mask = _packed(self.get_input_embeddings()(batch.ids), batch)
        segments = self.segments(batch.ids)
        return {
            **{name: own.flatten()[_places(batch)] for name, own in segments.items()},
            "inputs_embeds": words,
            "attention_mask": mask,
            "position_ids": batch.position + self._first_position,
        }

    def run(self, batches: list[Batch], layers: int = 0) -> Iterable[np.ndarray]:
        if network := self._network():
            return self.run_on(network, batches, layers)
        return self._map(partial(self._infer, layers=layers), batches)

    @cached_property
    def pads(self) -> bool:
        """In bf16 the rounding would pass for an effect of padding."""
        return self.with_spec().pads if self.approximate else super().pads

    def _network(self) -> Network | None:
        parts = settings_of(self.model), self.model.state_dict(), self.tokens.max_length
        return Network.of(*parts, half=self.rounds) if self.device.type == "cpu" else None

    @property
    def rounds(self) -> bool:
        """Whether its vectors are worked out in bf16 at present."""
        return self.approximate and has_bf16(self.device)

    def _map(self, function: Callable[[Batch], Any], batches: list[Batch]) -> Iterable[Any]:
        return (side_by_side if self.device.type == "cpu" else map)(function, batches)

    def embed_layers(self, texts: Sequence[str], count: int, title: str | None) -> np.ndarray:
        """(texts, count, width): the vectors with no layer dropped, with one, and so on."""
        return self.embed_with(partial(self.run, layers=count), (count, self.width), texts, title)

    def drop_layers(self, count: int) -> None:
        """For BERT and its kin, whose last layer's output is not processed further."""
        if count:
            self.spec = replace(self.spec, dropped_layers=self.spec.dropped_layers + count)
            self.model.config.num_hidden_layers -= count
            self.model.encoder.layer = self.model.encoder.layer[:-count]

    @torch.inference_mode()
    def _infer(self, sequences: Batch, layers: int) -> np.ndarray:
        batch = self.batch(sequences)
        if not layers:
            return self(batch).cpu().numpy()
        states = self._run_model(batch, output_hidden_states=True).hidden_states[::-1][:layers]
        return torch.stack([self._pool_batch(s, batch) for s in states], dim=1).cpu().numpy()


def _packed(vectors: Tensor, batch: TokenBatch) -> tuple[Tensor, Tensor]:
    """Vectors with a text a row, laid out as the batch's rows; and the mask that parts texts."""
    apart = batch.text[:, None, :, None] != batch.text[:, None, None, :]
    mask = vectors.new_zeros(apart.shape).masked_fill_(apart, -1e30)
    return functional.embedding(_places(batch), vectors.flatten(0, 1)), mask


def _places(batch: TokenBatch) -> Tensor:
    return batch.text.clamp(min=0) * batch.ids.shape[1] + batch.position


@cache
def _warn_of_plain_use(source: str) -> None:
    log.warning("This run mean-pools %s, without its own pooling, dense layers or prompt.", source)


@contextmanager
def _quiet_transformers() -> Iterator[None]:
    """Hide its report on task heads that we do not load, and its bars for local files."""
    from transformers.utils import logging

    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()
