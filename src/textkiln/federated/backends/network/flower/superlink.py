"""The coordinator's end: Flower's SuperLink in this process, and one exchange with the sites."""

import secrets
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from flwr.app import Message, RecordDict
from flwr.app.message import remove_content_from_message
from flwr.common.constant import NOOP_ACCOUNT_NAME, NOOP_FLWR_AID, SUPERLINK_NODE_ID, SubStatus
from flwr.server.superlink.linkstate import LinkStateFactory
from flwr.supercore.constant import FLWR_IN_MEMORY_DB_NAME, NOOP_FEDERATION_ID, TaskType
from flwr.supercore.inflatable import inflatable_object as objects
from flwr.supercore.inflatable.inflatable_utils import inflate_object_from_contents
from flwr.supercore.object_store import ObjectStoreFactory
from flwr.supercore.task_identity import TaskIdentity
from flwr.superlink.federation import NoOpFederationManager

from textkiln.errors import TrainingError
from textkiln.federated.backends.network.credentials import Federation
from textkiln.federated.backends.network.flower.gate import Gate
from textkiln.federated.backends.network.flower.listener import fleet_api, listening

_POLL_SECONDS = 0.02
_SECONDS_BUSY, _SECONDS_TO_HEAR_AGAIN = 3, 10
_OVERHEAD_BYTES = 2_000_000  # for label names, tensor names and key shares
_CLOCK_SLACK_SECONDS = 86_400
ABSENT, LOST, SAYS = "it is not connected", "it lost its connection", "it says: "


class SuperLink:
    def __init__(self, federation: Federation) -> None:
        keys, _ = federation.members()
        stores = ObjectStoreFactory(FLWR_IN_MEMORY_DB_NAME)
        states = LinkStateFactory(FLWR_IN_MEMORY_DB_NAME, NoOpFederationManager(), stores)
        self._federation, self._state = federation, states.state()
        self._gate = Gate(fleet_api(states), federation, keys)
        self._serves: Callable[[], bool] = lambda: False
        self.nodes = {
            site: self._state.create_node(NOOP_FLWR_AID, NOOP_ACCOUNT_NAME, key.encode(), 0)
            for site, key in keys.items()
        }
        self.bytes_up = self.bytes_down = 0
        self._seen: dict[str, str] = {}
        self._seen_at = time.monotonic()
        TaskIdentity.node_id, TaskIdentity.run_id, TaskIdentity.task_id = SUPERLINK_NODE_ID, 1, 1

    @contextmanager
    def open(self, listen: str | None) -> Iterator[None]:
        with listening(self._gate, self._federation, listen) as self._serves:
            yield

    def invited(self) -> list[str]:
        return [site for site in self.nodes if not self._gate.is_revoked(site)]

    def online(self) -> dict[str, str]:
        """The connected sites, and since when."""
        now, found = time.monotonic(), self._heard_from()
        # A long call into LAPACK stops the server's thread too, so heartbeats may go unheard.
        if now - self._seen_at > _SECONDS_BUSY:
            while self._seen.keys() - found and time.monotonic() < now + _SECONDS_TO_HEAR_AGAIN:
                time.sleep(_POLL_SECONDS)
                found = self._heard_from()
        self._seen, self._seen_at = found, time.monotonic()
        return found

    def _heard_from(self) -> dict[str, str]:
        if not self._serves():
            raise TrainingError(
                "The SuperLink has stopped. Run this command again with `resume=True`."
            )
        nodes = self._state.get_node_info(statuses=["online"])
        since = {node.node_id: node.last_activated_at for node in nodes}
        return {s: since[self.nodes[s]] for s in self.invited() if self.nodes[s] in since}

    def exchange(
        self, contents: Mapping[str, RecordDict], timeout: float, size: int
    ) -> dict[str, Message | str]:
        """Each site's reply of about `size` bytes, or why there is none."""
        deadline, before = time.monotonic() + timeout, self.online()
        results: dict[str, Message | str] = dict.fromkeys(contents, ABSENT)
        self._gate.expect(size + size // 100 + _OVERHEAD_BYTES)
        with self._run() as run:
            waiting = {s: self._post(s, c, timeout) for s, c in contents.items() if s in before}
            # Flower's own lookup hides the reply of a site that has since left.
            replies = self._state.message_ins_id_to_message_res_id  # type: ignore[attr-defined]
            while waiting:
                # Looked at first: a site that replies and leaves has still replied.
                now, late = self.online(), time.monotonic() > deadline
                self._state.acknowledge_task_heartbeat(run.primary_task_id)
                for site in list(waiting):
                    result = self._arrived(site, replies.get(waiting[site]))
                    result = result or self._trouble(site, now.get(site) == before[site], late)
                    if result:
                        results[site] = result
                        del waiting[site]
                time.sleep(_POLL_SECONDS if waiting else 0)
        return results

    @contextmanager
    def _run(self) -> Iterator[Any]:
        """A Flower run, with no code, for each exchange: ending it drops what was left behind."""
        state, owner = self._state, (NOOP_FEDERATION_ID, None, NOOP_FLWR_AID)
        run_id = state.create_run(None, None, None, {}, *owner, TaskType.SERVER_APP)
        [run] = state.get_run_info(run_ids=[run_id])
        task_id = run.primary_task_id or 0
        state.claim_task(task_id)
        state.activate_task(task_id)
        TaskIdentity.run_id, TaskIdentity.task_id = run_id, task_id
        try:
            yield run
        finally:
            [run] = state.get_run_info(run_ids=[run_id])
            self.bytes_up += run.bytes_recv
            self.bytes_down += run.bytes_sent
            state.finish_task(task_id, SubStatus.COMPLETED, "")
            state.cleanup_run(run_id)

    def _post(self, site: str, content: RecordDict, timeout: float) -> str:
        # Flower takes a reply from any site that knows the message's hash, so make that a secret.
        secret, life = secrets.token_hex(16), timeout + _CLOCK_SLACK_SECONDS
        message = Message(content, self.nodes[site], "train", ttl=life, group_id=secret)
        store = self._state.object_store
        with objects.no_object_id_recompute():
            message.metadata.__dict__["_message_id"] = message.object_id
            pieces = objects.get_all_nested_objects(message)
            for name in store.preregister(TaskIdentity.run_id, objects.get_object_tree(message)):
                store.put(name, pieces[name].deflate())
        self._state.store_message_ins(remove_content_from_message(message))
        self._state.acknowledge_task_heartbeat(TaskIdentity.task_id)
        return message.metadata.message_id

    def _arrived(self, site: str, name: str | None) -> Message | str | None:
        if name is None:
            return None
        store = self._state.object_store
        try:
            tree = objects.iterate_object_tree(store.get_object_tree(name))
            pieces = {piece.object_id: store.get(piece.object_id) or b"" for piece in tree}
            if not all(pieces.values()):
                return None
            reply = inflate_object_from_contents(name, pieces)
            store.delete(name)
        except Exception:
            return "its message could not be read"
        if not isinstance(reply, Message) or reply.metadata.src_node_id != self.nodes[site]:
            return "its message could not be read"
        return f"{SAYS}{(reply.error.reason or '')[:300]}" if reply.has_error() else reply

    def _trouble(self, site: str, connected: bool, late: bool) -> str | None:
        if self._gate.is_revoked(site):
            return "it was revoked"
        if self._gate.sent_too_much(site):
            return "its reply is too large"
        if not connected:
            return LOST
        return "it did not answer within `timeout=`" if late else None
