"""LoRA (Hu et al. 2022) through peft: small adapters are trained and sent, not the weights."""

from collections.abc import Collection
from typing import Any

import torch
from torch import nn

from textkiln.errors import import_extra, require
from textkiln.federated.rounds.copying import Module, copied
from textkiln.federated.rounds.seeding import seeded


def add_adapters(model: nn.Module, rank: int, seed: int, whole: Collection[nn.Module] = ()) -> None:
    """In place. The modules in `whole` are trained as they are, and all else is frozen."""
    require(
        type(rank) is int and rank > 0, f"lora is {rank!r}. Give the adapters' rank, such as 8."
    )
    peft = import_extra("peft", "lora")
    require(not hasattr(model, "peft_config"), "The model has adapters already. Leave out `lora=`.")
    kept = [p for part in whole for p in part.parameters() if p.requires_grad]
    spared = {id(module) for part in whole for module in part.modules()}
    # An attention module reads its output layer's weight without calling it.
    spared |= {id(m.out_proj) for m in model.modules() if isinstance(m, nn.MultiheadAttention)}
    targets = {
        n: m for n, m in model.named_modules() if n and _adaptable(m) and id(m) not in spared
    }
    require(targets, "The model has no linear or convolutional layer to adapt. Leave out `lora=`.")
    config = peft.LoraConfig(
        r=rank,
        lora_alpha=2 * rank,
        target_modules="|".join(name.replace(".", r"\.") for name in targets),
        fan_in_fan_out=any(type(m).__name__ == "Conv1D" for m in targets.values()),
    )
    with seeded(seed, torch.device("cpu")):
        peft.inject_adapter_in_model(config, model)
    for parameter in kept:
        parameter.requires_grad_(True)


def head_of(model: Any) -> list[nn.Module]:
    """The layers that give the classes. They start at random, which no adapter could mend."""
    if (base := getattr(model, "base_model", model)) is not model:
        return [] if model.can_generate() else [m for m in model.children() if m is not base]
    linear: list[nn.Module] = [part for part in model.modules() if isinstance(part, nn.Linear)]
    return linear[-1:]


def merged(model: Module, shared: Collection[Any] = ()) -> Module:
    """A copy in the model's first form, with the adapters added into its weights."""
    layer = import_extra("peft.tuners.lora", "lora").LoraLayer
    plain = copied(model, shared)
    for name, module in list(plain.named_modules()):
        if isinstance(module, layer):
            module.merge()
            plain.set_submodule(name, module.get_base_layer())
        vars(module).pop("peft_config", None)
    return plain


def _adaptable(module: nn.Module) -> bool:
    convolves = isinstance(module, nn.Conv1d | nn.Conv2d) and module.groups == 1
    # GPT-2's linear layers are transformers' Conv1D.
    return convolves or isinstance(module, nn.Linear) or type(module).__name__ == "Conv1D"
