"""Sums through Flower's SecAgg+: the coordinator's side, and a site's.

Flower clips each value to a range and rounds it to a grid. Here the caller states a bound, a site
that exceeds it refuses rather than being clipped, and the grid has the 2**30 steps that Flower's
integers allow. Sites weight their own values, since Flower would send a weight in the clear.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Context, Message, RecordDict
from flwr.client.mod import secaggplus_mod
from flwr.common import (
    Code,
    FitIns,
    FitRes,
    Status,
    bytes_to_ndarray,
    ndarrays_to_parameters,
    parameters_to_ndarrays,
)
from flwr.common.secure_aggregation.secaggplus_constants import (
    RECORD_KEY_CONFIGS,
    RECORD_KEY_STATE,
    Key,
    Stage,
)
from flwr.compat.common.recorddict_compat import fitres_to_recorddict
from flwr.server import LegacyContext
from flwr.server.workflow import SecAggPlusWorkflow, constant

from textkiln.errors import require
from textkiln.federated.backends.network.flower import masks
from textkiln.federated.backends.network.flower.superlink import ABSENT, SuperLink

masks.replace_flowers()

_STEPS = 2**30
_MODULUS = 2**40  # room for the sum of 1,000 sites


@dataclass
class SecureSum:
    """One sum. To Flower's workflow this is both the grid and the strategy."""

    link: SuperLink
    requests: Mapping[str, RecordDict]
    length: int
    bound: float
    threshold: int
    timeout: float
    missing: dict[str, str] = field(default_factory=dict)
    _total: np.ndarray | None = None

    def run(self) -> np.ndarray | None:
        """The sum over the sites that are not in `missing` afterwards, if there is one."""
        absent = self.requests.keys() - self.link.online().keys()
        self.missing |= dict.fromkeys(sorted(absent), ABSENT)
        while len(sites := self._present()) >= self.threshold:
            workflow = SecAggPlusWorkflow(
                1.0,
                self.threshold / len(sites),
                max_weight=1.0,
                clipping_range=float(self.bound),
                quantization_range=_STEPS,
                modulus_range=_MODULUS,
            )
            state = RecordDict()
            state[constant.MAIN_CONFIGS_RECORD] = ConfigRecord({constant.Key.CURRENT_ROUND: 1})
            state[constant.MAIN_PARAMS_RECORD] = ArrayRecord()
            both: Any = self
            try:
                workflow(both, LegacyContext(Context(1, 1, {}, state, {}), strategy=both))
            except _LeftEarly:
                continue
            except (KeyError, IndexError, TypeError, ValueError):
                pass  # A site sent false keys or shares, and nothing says which.
            break
        if self._total is None:
            cause = f"secure aggregation needs {self.threshold} sites to the end"
            self.missing |= dict.fromkeys(self._present(), cause)
        return self._total

    def configure_fit(self, *_: Any) -> list[tuple[Any, FitIns]]:
        nothing = FitIns(ndarrays_to_parameters([]), {})
        return [(SimpleNamespace(node_id=self.link.nodes[s]), nothing) for s in self._present()]

    def aggregate_fit(self, _: int, results: list[Any], __: Any) -> tuple[None, dict[str, Any]]:
        self._total = parameters_to_ndarrays(results[0][1].parameters)[0] * len(results)
        return None, {}

    def send_and_receive(self, messages: Iterable[Message], timeout: None) -> list[Message]:
        sites = {node: site for site, node in self.link.nodes.items()}
        contents = {sites[m.metadata.dst_node_id]: m.content for m in messages}
        stage = _settings(next(iter(contents.values())))[Key.STAGE]
        masked = stage == Stage.COLLECT_MASKED_VECTORS
        if masked:
            contents = {s: RecordDict({**c, **self.requests[s]}) for s, c in contents.items()}
        replies = []
        for site, reply in self.link.exchange(contents, self.timeout, 8 * self.length).items():
            if isinstance(reply, Message) and (not masked or self._fits(reply)):
                replies.append(reply)
            elif stage != Stage.UNMASK:  # By then its values are in the sum.
                self.missing[site] = reply if isinstance(reply, str) else "its reply is misshapen"
        if len(replies) < len(contents) and stage in (Stage.SETUP, Stage.SHARE_KEYS):
            # Flower cannot unmask a sum without a site that never shared its keys.
            raise _LeftEarly
        return replies

    def _present(self) -> list[str]:
        return [site for site in self.requests if site not in self.missing]

    def _fits(self, reply: Message) -> bool:
        try:
            arrays = map(bytes_to_ndarray, _settings(reply.content)[Key.MASKED_PARAMETERS])
            forms = [(array.shape, array.dtype) for array in arrays]
        except (KeyError, TypeError, ValueError, EOFError, MemoryError):
            return False
        return forms == [((1,), np.int64), ((self.length,), np.int64)]


class _LeftEarly(Exception):
    pass


class OutOfBounds(Exception):
    """The site sits this sum out."""


class Masker:
    """A site's keys and shares during a sum."""

    def __init__(self) -> None:
        self._context = Context(1, 1, {}, RecordDict(), {})

    @staticmethod
    def stage(message: Message) -> str | None:
        secure = RECORD_KEY_CONFIGS in message.content
        return str(_settings(message.content)[Key.STAGE]) if secure else None

    def answer(self, message: Message, values: Callable[[int, float], np.ndarray]) -> Message:
        """`values` is told the fewest sites whose sum can be opened, and the bound."""
        settings = _settings(message.content)
        present, absent = (
            set(settings.get(key, ())) for key in (Key.ACTIVE_NODE_ID_LIST, Key.DEAD_NODE_ID_LIST)
        )
        # Flower does not check this, and both kinds of share together would unmask one site.
        require(not present & absent, "The coordinator asked for shares that would unmask a site.")

        def contribute(request: Message, context: Context) -> Message:
            agreed: Any = context.state.config_records[RECORD_KEY_STATE]
            bound = agreed["clipping_range"]
            vector = values(agreed["threshold"], bound)
            if not np.abs(vector).max() <= bound:
                raise OutOfBounds(
                    "The values to add up are too large or not finite. Lower the learning rate, "
                    "or run with `secure_aggregation=False`."
                )
            result = FitRes(Status(Code.OK, ""), ndarrays_to_parameters([vector]), 1, {})
            return Message(fitres_to_recorddict(result, keep_input=False), reply_to=request)

        return secaggplus_mod(message, self._context, contribute)


def _settings(content: RecordDict) -> Any:
    return content.config_records[RECORD_KEY_CONFIGS]
