"""Start several ranks. As a program, this runs every training loop in one set of processes."""

import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest.mock import patch

from support.processes import ENVIRONMENT, finish, start


def on_ranks(count, module, *arguments):
    """With the variables that torchrun sets, but without the seconds that it takes to start.

    Returns what each rank printed.
    """
    with socket.create_server(("127.0.0.1", 0)) as probe:
        shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": probe.getsockname()[1]}
    shared |= {"WORLD_SIZE": count, "LOCAL_WORLD_SIZE": count}
    shared |= {"GROUP_RANK": 0, "TORCHELASTIC_RUN_ID": "test"}
    ranks = []
    for rank in range(count):
        own = shared | {"RANK": rank, "LOCAL_RANK": rank}
        with patch.dict(ENVIRONMENT, {name: str(value) for name, value in own.items()}):
            ranks.append(start("-m", module, *arguments))
    try:
        with ThreadPoolExecutor(count) as threads:
            return list(threads.map(finish, ranks))
    finally:
        for process in ranks:
            process.kill()


if __name__ == "__main__":
    from support import launchers, loops

    launchers.main(Path(sys.argv[1]))  # It starts the process group.
    loops.main(Path(sys.argv[1]))
