"""A site's end: Flower's Fleet client. It only connects outward, and never fetches a run's code."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from http import HTTPStatus
from typing import Any

import httpx
from flwr.app import Message
from flwr.app.message import remove_content_from_message
from flwr.common.constant import HEARTBEAT_MIN_INTERVAL
from flwr.common.serde import message_to_proto
from flwr.proto import fleet_pb2 as fleet
from flwr.proto.heartbeat_pb2 import SendNodeHeartbeatRequest
from flwr.proto.node_pb2 import Node
from flwr.supercore.inflatable import inflatable_object as objects
from flwr.supercore.inflatable import inflatable_protobuf_utils as calls
from flwr.supercore.inflatable import inflatable_utils as transfer
from flwr.supercore.task_identity import TaskIdentity
from flwr.supernode.fleet_http_client import FleetHttpClient
from flwr.supernode.node_auth_http_interceptor import NodeAuthHttpInterceptor

from textkiln._support.progress import log
from textkiln.errors import InputError, TrainingError, first_line
from textkiln.federated.backends.network import keys
from textkiln.federated.backends.network.credentials import Invitation

_SECONDS_BETWEEN_HEARTBEATS = 3
# Flower takes two heartbeat intervals to believe that a site's earlier process is gone.
_SECONDS_TO_REPLACE = 3 * HEARTBEAT_MIN_INTERVAL
_BROKEN_EXCHANGE = (httpx.HTTPStatusError, transfer.ObjectPullError, transfer.ObjectPushError)


class Connection:
    def __init__(self, invitation: Invitation, patience: float) -> None:
        key = keys.load_private(invitation.key)
        self._invitation, self._patience, self._key = invitation, patience, keys.public_text(key)
        self._client = FleetHttpClient(
            f"https://{invitation.address}",
            interceptors=[NodeAuthHttpInterceptor(key, key.public_key())],
            verify=keys.trusting(invitation.authority),
        )
        self._client._client.follow_redirects = False
        self._node = Node()

    @contextmanager
    def open(self) -> Iterator[None]:
        stopped = threading.Event()
        with self._client:
            self._activate()
            threading.Thread(target=self._beat, args=(stopped,), daemon=True).start()
            try:
                yield
            finally:
                stopped.set()
                self._deactivate()

    def receive(self) -> Message:
        since = time.monotonic()
        while True:
            with self._recovering():
                request = fleet.PullMessagesRequest(node=self._node)
                response = self._call(self._client.PullMessages, request)
                if response.messages_list:
                    run_id = response.messages_list[0].metadata.run_id
                    return self._download(run_id, response.message_object_trees[0])
            # Quick while a conversation goes on, and gentle once it has paused.
            time.sleep(min(1.0, 0.02 + (time.monotonic() - since) / 10))

    def send(self, reply: Message, patient: bool = True) -> None:
        """A reply that cannot be delivered is dropped; the coordinator asks again or goes on."""
        call = self._call if patient else lambda method, request: method(request)
        guard = self._recovering() if patient else suppress(httpx.HTTPError, *_BROKEN_EXCHANGE)
        with guard, objects.no_object_id_recompute():
            reply.metadata.__dict__["_message_id"] = reply.object_id
            request = fleet.PushMessagesRequest(
                node=self._node,
                messages_list=[message_to_proto(remove_content_from_message(reply))],
                message_object_trees=[objects.get_object_tree(reply)],
            )
            response = call(self._client.PushMessages, request)
            place = (self._node, reply.metadata.run_id, response.session_id)
            transfer.push_objects(
                objects.get_all_nested_objects(reply),
                calls.make_push_object_fn_protobuf(partial(call, self._client.PushObject), *place),
                object_ids_to_push=set(response.objects_to_push),
            )

    def _download(self, run_id: int, tree: Any) -> Message:
        pull = partial(self._call, self._client.PullObject)
        message = transfer.pull_and_inflate_object_from_tree(
            tree,
            calls.make_pull_object_fn_protobuf(pull, self._node, run_id),
            lambda _: None,  # The coordinator clears up after each exchange.
            return_type=Message,
        )
        message.metadata.__dict__["_message_id"] = tree.object_id
        TaskIdentity.node_id, TaskIdentity.run_id = self._node.node_id, run_id
        TaskIdentity.task_id = 1
        return message

    @contextmanager
    def _recovering(self) -> Iterator[None]:
        try:
            yield
        except _BROKEN_EXCHANGE as error:
            if _status(error) == HTTPStatus.FORBIDDEN:
                log.warning("The coordinator had stopped waiting for this site's answer.")
                return
            # A restarted coordinator needs this, and a running one learns not to wait for us.
            self._deactivate()
            self._activate()

    def _activate(self) -> None:
        request = fleet.ActivateNodeRequest(
            public_key=self._key.encode(), heartbeat_interval=HEARTBEAT_MIN_INTERVAL
        )
        site, address = self._invitation.site, self._invitation.address
        for attempt in range(_SECONDS_TO_REPLACE):
            try:
                self._node = Node(node_id=self._call(self._client.ActivateNode, request).node_id)
                log.info("Connected to %s as %s.", address, site)
                return
            except httpx.HTTPStatusError as error:
                if _status(error) == HTTPStatus.UNAUTHORIZED:
                    raise InputError(
                        f"The coordinator at {address} does not know this invitation. If it is "
                        "newer than the run, the coordinator must restart. If it is not, check "
                        "both machines' clocks: this one may be at most 5 s ahead."
                    ) from error
            if not attempt:
                log.info("%s still counts as connected. Waiting for that to lapse.", site)
            time.sleep(1)
        raise InputError(f"Another process is connected as {site}. Each needs its own invitation.")

    def _deactivate(self) -> None:
        with suppress(httpx.HTTPError):
            self._client.DeactivateNode(fleet.DeactivateNodeRequest(node_id=self._node.node_id))

    def _beat(self, stopped: threading.Event) -> None:
        while not stopped.wait(_SECONDS_BETWEEN_HEARTBEATS):
            beat = SendNodeHeartbeatRequest(
                node=self._node, heartbeat_interval=HEARTBEAT_MIN_INTERVAL
            )
            # The main thread meets the same faults, and deals with them.
            with suppress(httpx.HTTPError, RuntimeError):
                self._client.SendNodeHeartbeat(beat)

    def _call(self, method: Callable[[Any], Any], request: Any) -> Any:
        """Keep trying while the coordinator cannot be reached."""
        address, started, told = self._invitation.address, time.monotonic(), False
        while True:
            try:
                return method(request)
            except httpx.HTTPStatusError as error:
                if _status(error) == HTTPStatus.GONE:
                    raise InputError("The coordinator has revoked this invitation.") from error
                raise
            except httpx.TransportError as error:
                cause, waited = first_line(error), time.monotonic() - started
                if "CERTIFICATE_VERIFY_FAILED" in cause:
                    raise InputError(
                        f"The server at {address} is not the coordinator that made this "
                        f"invitation, or its certificate has expired ({cause})."
                    ) from error
                if waited > self._patience:
                    raise TrainingError(
                        f"Could not reach the coordinator at {address} for {waited:.0f} s "
                        f"({cause}). Check that it runs, or raise `wait=`."
                    ) from error
                if waited > 1 and not told:
                    log.info("Waiting for the coordinator at %s (%s).", address, cause)
                    told = True
                time.sleep(min(2.0, 0.1 + waited / 10))


def _status(error: Exception) -> int | None:
    return error.response.status_code if isinstance(error, httpx.HTTPStatusError) else None
