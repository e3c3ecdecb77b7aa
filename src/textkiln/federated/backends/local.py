"""Every site played on this machine, or its training on a Ray cluster."""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from joblib import cpu_count

from textkiln._support.devices import choose_device, gpu_count, worker_device
from textkiln._support.progress import progress
from textkiln._support.workers.pool import Lost, Pool
from textkiln.errors import require
from textkiln.federated.backend import Backend, Data, Form
from textkiln.federated.backends.liars import Lie, liar_names, reverse, with_liars
from textkiln.federated.messages import Answer, Failure, Message, Order, Record, Reply, Transport
from textkiln.federated.plan import Plan, Setup
from textkiln.federated.rounds.trainer import SiteTask, SiteTrainer
from textkiln.federated.settings import Rounds
from textkiln.federated.site import Site
from textkiln.federated.strategies.base import Strategy, overrides
from textkiln.federated.weights import size_in_bytes, trainable

_SLOW_BYTES = 1_000_000  # Answers of this size take long enough to show progress.

SiteMaker = Callable[[Any], Site]  # from a plan


@dataclass
class Local(Backend):
    """It adds up in the clear, and only shares out the noise as a secure run would."""

    sites: Mapping[str, SiteMaker]
    workers: int | None = None
    ray: str | None = None
    device: str = "auto"
    batched: bool = True
    folder: Path | None = None
    resume: bool = False
    title: str | None = "Rounds"
    liars: int | Iterable[str] = 0
    lie: Lie = reverse
    earlier: Mapping[str, SiteMaker] | None = None  # with the rows that an earlier release left

    def __post_init__(self) -> None:
        require(self.folder or not self.resume, "`resume=True` needs a `checkpoint=` folder.")
        require(
            self.workers is None or self.workers > 0, "The number of workers must be 1 or more."
        )
        self.names = list(self.sites)
        self._liars = liar_names(self.liars, self.names)
        self._made: dict[str, Site] = {}
        self._sent: Counter[str] = Counter()

    def meet(self, draft: Plan) -> dict[str, Record]:
        sites = {name: self._site(name, draft) for name in self.names}
        for name, site in sites.items():
            require(site.rows, f"Site {name} has no rows to train on.")
        return {name: site.introduce() | {"rows": site.rows} for name, site in sites.items()}

    def ask(self, plan: Plan, requests: Mapping[str, Message], form: Form) -> Iterator[Answer]:
        title = self.title and "Summarising" if size_in_bytes(form.like) > _SLOW_BYTES else None
        with progress(title, len(requests)) as advance:
            for name, request in requests.items():
                arrays = self._site(name, plan).answer(request)
                self._sent["bytes_up"] += size_in_bytes(arrays)
                self._sent["bytes_down"] += sum(map(size_in_bytes, request.parts.values()))
                yield Answer([name], arrays)
                advance()

    def traffic(self) -> Record:
        return {name: self._sent.pop(name, 0) for name in ("bytes_up", "bytes_down")}

    def data(self, setup: Setup, of_sites: Callable[[list[Any]], str]) -> list[Data]:
        if not self.folder:
            return super().data(setup, of_sites)
        liars = json.dumps(self._liars) if self._liars else ""
        deals = [[self._site(name, setup.plan) for name in self.names]]
        if self.earlier:
            deals.append([self.earlier[name](setup.plan) for name in self.names])
        return [
            (dict(zip(self.names, (site.rows for site in own), strict=True)), of_sites(own) + liars)
            for own in deals
        ]

    @contextmanager
    def play(
        self, plan: Plan, task: SiteTask, strategy: Strategy, local: bool
    ) -> Iterator[Transport]:
        assert plan.rounds
        examples = {name: self._site(name, plan).examples for name in self.names}
        settings, device = plan.rounds, choose_device(self.device)
        workers = self.workers if self.ray else self._workers(settings, strategy)
        with ExitStack() as stack:
            batches = self.batched and not (self.ray or local)
            transport = task.together(examples, settings, strategy, device) if batches else None
            if not transport and workers == 1 and not self.ray:
                transport = partial(map, SiteTrainer(task, examples, settings, device))
            elif not transport:
                setup = partial(_site_trainer, task, examples, settings, self.device)
                pool = stack.enter_context(Pool(setup, workers, self.ray, device=self.device))
                transport = partial(_through, pool)
            if self._liars:
                transport = with_liars(
                    transport, self._liars, self.lie, [*trainable(task.template)]
                )
            yield transport

    def _site(self, name: str, plan: Plan) -> Site:
        if name not in self._made or self._made[name].plan != plan:
            self._made[name] = self.sites[name](plan)
        return self._made[name]

    def _workers(self, settings: Rounds, strategy: Strategy) -> int:
        on_cpu, sites = choose_device(self.device).type == "cpu", len(self.names)
        places = cpu_count() if on_cpu else gpu_count(self.device) or 1
        asked = sites if overrides(strategy, "choose_sites") else settings.sites_per_round(sites)
        return min(self.workers or places, asked)


def _through(pool: Pool, orders: Iterable[Order]) -> Iterator[Reply]:
    asked: list[str] = []

    def noted(order: Order) -> Order:
        asked.append(order.site)
        return order

    for index, reply in enumerate(pool.map(map(noted, orders))):
        lost = isinstance(reply, Lost)
        yield Failure(asked[index], f"its worker died: {reply.cause}") if lost else reply


def _site_trainer(
    task: SiteTask, examples: Mapping[str, Any], settings: Rounds, device: str, worker: int
) -> SiteTrainer:
    return SiteTrainer(task, examples, settings, worker_device(device, worker))
