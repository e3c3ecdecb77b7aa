"""What the server has done, for Prometheus."""

from collections import Counter as Tally
from collections import deque
from collections.abc import Iterator, Sequence
from statistics import mean
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import GaugeMetricFamily

from textkiln.serving.deployment import Deployment
from textkiln.serving.service import Service

_RECENT_TEXTS = 1000
_SECONDS = (0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120)


class Metrics:
    def __init__(self, deployment: Deployment) -> None:
        self._deployment, self._recent = deployment, deque[float](maxlen=_RECENT_TEXTS)
        self.registry = CollectorRegistry()
        own: dict[str, Any] = {"namespace": "textkiln", "registry": self.registry}
        self._requests = Counter("requests", "Requests.", ["route", "status"], **own)
        self._seconds = Histogram("request_seconds", "Latency.", ["route"], buckets=_SECONDS, **own)
        self._texts = Counter("texts", "Texts that were classified.", ["model"], **own)
        self._strange = Counter("unfamiliar_texts", "Those unlike any learnt.", ["model"], **own)
        self._answers = Counter("answers", "Labels that were given.", ["model", "label"], **own)
        self._unanswered = Counter("abstentions", "Texts that got no label.", ["model"], **own)
        ProcessCollector(registry=self.registry)
        self.registry.register(self)

    def count_request(self, route: str, status: int, seconds: float) -> None:
        self._requests.labels(route, status).inc()
        self._seconds.labels(route).observe(seconds)

    def count_answers(
        self, service: Service, answers: Sequence[Any], unfamiliar: Sequence[float]
    ) -> None:
        name, given = service.name, list(map(service.model.task.listed, answers))
        self._texts.labels(name).inc(len(answers))
        self._unanswered.labels(name).inc(sum(not own for own in given))
        for label, times in Tally(label for own in given for label in own).items():
            self._answers.labels(name, label).inc(times)
        if service.tells_unfamiliar:
            self._strange.labels(name).inc(sum(unfamiliar))
            self._recent.extend(unfamiliar)

    def collect(self) -> Iterator[GaugeMetricFamily]:
        """The figures that are read as they are now."""
        own = self._deployment
        info = GaugeMetricFamily("textkiln_model_info", "The model in use.", labels=["model"])
        info.add_metric([own.service.name], 1)
        yield info
        yield GaugeMetricFamily(
            "textkiln_model_stale", "1 if its replacement is damaged.", own.stale
        )
        yield GaugeMetricFamily("textkiln_texts_waiting", "The queue.", own.texts_waiting)
        if self._recent and own.service.tells_unfamiliar:
            meaning = f"Of the last {_RECENT_TEXTS} texts."
            yield GaugeMetricFamily("textkiln_unfamiliar_share", meaning, mean(self._recent))
