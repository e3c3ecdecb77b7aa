"""`Backend`: how a stage's requests reach the sites, and where a run is stored."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from textkiln.errors import TrainingError
from textkiln.federated.messages import Answer, Causes, Failure, Message, Record, Transport
from textkiln.federated.plan import Plan, Setup
from textkiln.federated.weights import Weights

WHOLE_NUMBERS = 2.0**29  # the bound at which a secure sum's step is 1, so that counts are exact
SMALL_ARRAY = 10_000  # the most values of an array that can travel wide
MAX_ROWS = 10**9  # that a site may claim

Data = tuple[dict[str, int], str]  # how many rows each site has, and a text that stands for them


@dataclass(frozen=True)
class Form:
    """What a site's answer must be like, which a secure sum has to know beforehand."""

    like: Weights  # in names, shapes and types
    bound: float  # on each value
    wide: bool = False  # whether small arrays may pass the bound, at three times their size


class Backend(ABC):
    """It knows no stage. Only `meet` and `ask` have to be written; `backends.files` is short."""

    names: list[str]  # the sites, in the order of their numbers
    folder: Path | None = None  # for the checkpoints of rounds that train weights
    resume = False  # whether to go on from those
    title: str | None = "Rounds"  # of the progress display

    @abstractmethod
    def meet(self, draft: Plan) -> dict[str, Record]:
        """What the sites that have come say of themselves, as in `Site.introduce`."""

    @abstractmethod
    def ask(
        self, plan: Plan, requests: Mapping[str, Message], form: Form
    ) -> Iterator[Answer | Failure]:
        """Have each site answer its request, as in `Site.answer`."""

    def enough(self, plan: Plan, asked: list[str], causes: Causes, did: str) -> list[str]:
        """The sites that answered, if the run can go on with those. By default it needs all."""
        for site, cause in causes.items():
            raise TrainingError(f"Site {site} failed ({cause}), so no model was made.")
        return asked

    def wait(self, plan: Plan, asked: list[str], causes: Causes) -> bool:
        """Whether asking again is both needed and worth it, after waiting for lost sites."""
        return False

    def traffic(self) -> Record:
        """The bytes, and perhaps the time, since this was last asked."""
        return {}

    def open(self, plan: Plan) -> AbstractContextManager[None]:
        """The whole run goes on inside this."""
        return nullcontext()

    def stored(self, draft: Plan) -> Setup | None:
        """What `keep` last stored, if the run is to go on from it."""
        return None

    def keep(self, setup: Setup) -> None:
        """Store the run, so that nothing is asked of the sites again."""
        return

    def hand_out(self, setup: Setup) -> None:
        """Send the sites the finished model."""
        return

    # Shortcuts, for a back end that has the sites' rows in its own memory.

    def play(
        self, plan: Plan, task: Any, strategy: Any, local: bool
    ) -> AbstractContextManager[Transport | None]:
        """Run a `SiteTask`'s trainer directly. `local` is whether tensors stay at the sites."""
        return nullcontext()

    def data(self, setup: Setup, of_sites: Callable[[list[Any]], str]) -> list[Data]:
        """What a checkpoint of weights belongs to; then any that an earlier release's may have."""
        return [(setup.site_rows, setup.plan.digest)]
