"""Choose the head's settings by leave-one-out loss."""

from collections.abc import Callable
from dataclasses import replace

from textkiln.heads.fit import NAME_SHARE, Settings

_CHOICES = {
    "ngram_share": (0.05, 0.8),
    "name_share": (NAME_SHARE,),
    "penalty": (0.5,),
    "sharpness": (1.0, 4.0),
}
# The loss on a few hundred rows is noisy, and it favours a blunt kernel more than accuracy does.
_GAIN_TO_SWITCH = {"sharpness": 0.04}


def tune(loss: Callable[[Settings], float]) -> Settings:
    """One setting at a time, from the defaults."""
    best = Settings()
    lowest = loss(best)
    for name, values in _CHOICES.items():
        for value in values:
            trial = replace(best, **{name: value})
            if (found := loss(trial)) < lowest * (1 - _GAIN_TO_SWITCH.get(name, 0)):
                best, lowest = trial, found
    return best
