"""Move weights along their gradients, and put them back bit for bit."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from textkiln._support.phrases import some
from textkiln.errors import InputError, require
from textkiln.training.perturbation import default_radii, unit_rows


class WeightShift:
    def __init__(self) -> None:
        self.saved: list[tuple[Tensor, Tensor]] = []

    @torch.no_grad()
    def apply(self, weights: Iterable[Tensor], radius: float | None, share: bool = False) -> None:
        """Each weight that has a gradient moves by `radius`, or by that `share` of its own norm.

        With no `radius`, it has the default one for an example that is made of its rows.
        """
        for weight in weights:
            if weight.grad is not None:
                wide = torch.promote_types(weight.dtype, torch.float32)
                gradient = weight.grad.to_dense().to(wide)
                self.saved.append((weight, weight.clone()))
                if radius is None:
                    [length] = default_radii(weight[None], gradient[None])
                else:
                    length = radius * weight.norm(dtype=wide) if share else radius
                # The usual case, with fewer passes over what may be the whole model.
                if 1e-15 < (norm := float(gradient.norm())) < 1e15:
                    weight.add_(gradient, alpha=float(length) / norm)
                else:
                    weight.add_(unit_rows(gradient[None])[0], alpha=float(length))
        torch.clear_autocast_cache()  # It would go on using casts of the old values.

    @torch.no_grad()
    def restore(self) -> None:
        """In place, which keeps tied weights tied."""
        while self.saved:
            weight, value = self.saved.pop()
            weight.copy_(value)
        torch.clear_autocast_cache()


def matching_parameters(model: nn.Module, part: str) -> dict[str, Tensor]:
    """The trained parameters with `part` in their name; a tied one comes once."""
    require(isinstance(part, str), f"emb_name is {part!r}. Give a part of a parameter's name.")
    named = dict(model.named_parameters(remove_duplicate=False))
    matched = {name: parameter for name, parameter in named.items() if part in name}
    if not matched:
        tables = (nn.Embedding, nn.EmbeddingBag)
        likely = [f"{n}.weight" for n, layer in model.named_modules() if isinstance(layer, tables)]
        raise InputError(
            f"emb_name={part!r} matches no parameter. Use a part of one of these names: "
            f"{some(likely or list(named))}."
        )
    first = {p: name for name, p in reversed(matched.items()) if p.requires_grad}
    require(
        first,
        f"emb_name={part!r} matches only frozen parameters. Use backward(compute_loss), which "
        "also attacks frozen embeddings.",
    )
    return {name: p for name, p in matched.items() if first.get(p) == name}
