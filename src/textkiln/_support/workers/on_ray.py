"""Workers as Ray Core actors."""

import logging
import os
import socket
from typing import Any
from urllib.parse import urlsplit

from textkiln._support.workers.protocol import ONE_THREAD, NoRoomError, Servant, WorkerDiedError
from textkiln.errors import InputError, first_line, import_extra

_SECONDS_TO_FIND_ROOM = 60
_SECONDS_AFTER_A_LOSS = 10


class Cluster:
    """A connection to Ray, with a worker's place on each GPU if they use one, else each core."""

    def __init__(self, address: str, use_gpus: bool) -> None:
        os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
        self.ray = import_extra("ray", "ray")
        self._ours = not self.ray.is_initialized()
        if self._ours:
            try:
                _knock(address)
                self.ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
            except (OSError, ValueError) as error:
                raise InputError(
                    f"Cannot reach Ray at {address!r} ({first_line(error)}). "
                    "Start a cluster with `ray start --head`, and give its address."
                ) from error
        self._gpus = bool(use_gpus and self.ray.cluster_resources().get("GPU"))
        self.places = self.places_now()
        self.actor = self.ray.remote(
            num_cpus=1,
            num_gpus=int(self._gpus),
            scheduling_strategy="SPREAD",
            runtime_env={"env_vars": ONE_THREAD},
        )(Servant)

    def places_now(self) -> int:
        return max(1, int(self.ray.cluster_resources().get("GPU" if self._gpus else "CPU", 1)))

    def close(self) -> None:
        if self._ours:
            self.ray.shutdown()


def _knock(address: str) -> None:
    """Ray retries a wrong address for many minutes."""
    place = urlsplit(address if "//" in address else f"//{address}")
    if place.port:
        socket.create_connection((place.hostname, place.port), timeout=10).close()


class RayWorker:
    def __init__(self, cluster: Cluster) -> None:
        self._ray = cluster.ray
        shrunk = cluster.places_now() < cluster.places
        self._patience = _SECONDS_AFTER_A_LOSS if shrunk else _SECONDS_TO_FIND_ROOM
        self._actor = cluster.actor.remote()
        self._placed = self._actor.__ray_ready__.remote()

    def ask(self, request: Any) -> Any:
        try:
            # An actor that cannot be placed waits for ever, as after the loss of a node.
            self._ray.get(self._placed, timeout=self._patience)
            return self._ray.get(self._actor.reply.remote(request))
        except self._ray.exceptions.GetTimeoutError as error:
            raise NoRoomError from error
        except self._ray.exceptions.RayError as error:
            raise WorkerDiedError(first_line(error)) from error

    def stop(self) -> None:
        self._ray.kill(self._actor)
