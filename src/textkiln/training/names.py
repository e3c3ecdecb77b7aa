"""The names by which settings choose a sampler and an adversary. Needs no torch."""

from typing import Literal

SamplerName = Literal["pk", "random"]
AdversaryName = Literal["fgm", "pgd", "freelb", "awp", "none"]
