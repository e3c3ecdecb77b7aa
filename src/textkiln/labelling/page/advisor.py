"""Does the slow work behind the page, so that no answer waits for it."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from statistics import mean

from textkiln._support.chunks import chunks
from textkiln._support.progress import log
from textkiln.audit.diagnostics import likely_mislabelled
from textkiln.audit.verdicts import Verdict
from textkiln.errors import first_line
from textkiln.heads.terms.base import BLAS
from textkiln.labelling.curve import SAMPLE_TO_ESTIMATE, Curve, learning_curve
from textkiln.labelling.pool import text_id
from textkiln.labelling.project import Project
from textkiln.labelling.quick_model import QuickModel
from textkiln.labelling.vectors import CachedEncoder
from textkiln.themes.finding import FEWEST_TEXTS, Theme, find_themes

# The page opens on this many characters of the pool. The rest is embedded between refits.
_TO_START, _PER_TURN = 100_000, 10_000
_QUEUE = 50
_TEXTS_TO_STORE = 10_000


@dataclass(frozen=True)
class Advice:
    version: int = -1  # of the project, when this was worked out
    model: QuickModel | None = None
    queue: list[str] = field(default_factory=list)
    suspects: dict[str, Verdict] = field(default_factory=dict)  # by id, the worst first
    accuracy: float | None = None  # on the texts that were drawn at random
    curve: Curve | None = None
    problem: str | None = None


class Advisor:
    """`lock` guards the project. Only this thread runs the encoder."""

    def __init__(self, project: Project, model: Sequence[str] | None, device: str) -> None:
        self._project, self._choice = project, (model, device)
        self.lock = threading.Condition()
        self.advice, self.version = Advice(), 0
        self.embedded = 0
        self.failure: Exception | None = None
        self.encoder: CachedEncoder | None = None
        self.themes: list[Theme] = []  # to offer, if the project began with no classes
        self._charted = (-1, 0)  # the version and the labels that the curve is of
        self._curve_wanted = self._stopping = False

    @property
    def ready(self) -> bool:
        return self.advice.version >= 0

    @property
    def curve_is_current(self) -> bool:
        return self._charted[0] == self.version

    def start(self, give_up: Callable[[], None]) -> None:
        """`give_up` is called if it cannot get ready, and `failure` then says why."""
        self._thread = threading.Thread(target=self._run, args=(give_up,), daemon=True)
        self._thread.start()

    def stop(self) -> None:
        with self.lock:
            self._stopping = True
            self.lock.notify()
        # A download can take minutes, and leaves nothing to store.
        self._thread.join(None if self.encoder else 0)

    def note_change(self) -> None:
        self.version += 1
        self.lock.notify()

    def want_curve(self) -> None:
        self._curve_wanted = True
        self.lock.notify()

    def _run(self, give_up: Callable[[], None]) -> None:
        try:
            self.encoder = encoder = CachedEncoder(self._project, *self._choice)
            with self.lock:
                self._project.update(encoders=list(encoder.names))
            turns = list(chunks(encoder.waiting, len, _PER_TURN))[::-1]
            self.embedded = len(encoder.vectors)
            while turns and sum(map(len, encoder.vectors)) < _TO_START and not self._stopping:
                self._embed(encoder, turns)
            if not self._project.sizes and len(texts := list(encoder.vectors)) >= FEWEST_TEXTS:
                self.themes = find_themes(texts, encoder.embed)
            self._refit(encoder)
        except Exception as error:
            self.failure = error
            give_up()
            return
        # One core stays free for the page and the browser.
        if leave_a_core := encoder.share_cores(2):
            leave_a_core()
        with BLAS.limit(limits=1):
            while not self._stopping:
                self._turn(encoder, turns)
        encoder.store()

    def _turn(self, encoder: CachedEncoder, turns: list[list[str]]) -> None:
        with self.lock:
            self.lock.wait_for(lambda: self._stopping or turns or self._stale or self._curve_due)
        try:
            if self._stale and not self._stopping:
                self._refit(encoder)
            if self._curve_due and not self._stopping:
                self._chart(encoder)
            if turns:
                self._embed(encoder, turns)
        except Exception as error:  # Labelling goes on without advice, and the page says so.
            log.warning("Refitting failed: %s", first_line(error))
            self.advice = replace(self.advice, version=self.version, problem=first_line(error))
            self._charted = (self.version, 0)

    @property
    def _stale(self) -> bool:
        return self.advice.version != self.version

    @property
    def _curve_due(self) -> bool:
        labels = len(self._project.labels)
        grown = abs(labels - self._charted[1]) > labels / 20
        return not self.curve_is_current and (grown or self._curve_wanted)

    def _embed(self, encoder: CachedEncoder, turns: list[list[str]]) -> None:
        encoder.remember(texts := turns.pop())
        self.embedded += len(texts)
        if not turns or self.embedded % _TEXTS_TO_STORE < len(texts):
            encoder.store()

    def _refit(self, encoder: CachedEncoder) -> None:
        project = self._project
        with self.lock:
            version, taught, sample = self.version, project.taught(), project.sample()
            choose = project.chooser(project.answered)
            pending = list(map(project.text, project.pending))
        encoder.remember(pending)
        model = QuickModel.fit(encoder, taught)
        queue = choose(encoder, _QUEUE)
        verdicts = model.verdicts(model.taught.labels) if model else []
        suspects = {text_id(verdicts[r].text): verdicts[r] for r in likely_mislabelled(verdicts)}
        scored = model.verdicts(sample) if model and len(sample) >= SAMPLE_TO_ESTIMATE else []
        accuracy = mean(own.right for own in scored) if scored else None
        self.advice = Advice(version, model, queue, suspects, accuracy, self.advice.curve)

    def _chart(self, encoder: CachedEncoder) -> None:
        with self.lock:
            sample, others = self._project.sample(), self._project.unlabelled(encoder.vectors)
            self._curve_wanted, labels = False, len(self._project.labels)
        advice = self.advice
        curve = learning_curve(advice.model, sample, others)
        self.advice, self._charted = replace(advice, curve=curve), (advice.version, labels)
