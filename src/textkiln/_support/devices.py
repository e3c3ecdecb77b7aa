"""Choose and use a device, and find this process's place among `torchrun`'s."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import torch
import torch.distributed as dist

from textkiln.errors import InputError, first_line


def choose_device(name: str = "auto") -> torch.device:
    """Under `torchrun` each rank gets a GPU of its own, unless one was named by number."""
    if name in ("auto", "cuda") and torch.cuda.is_available():
        return torch.device(
            "cuda", int(os.environ.get("LOCAL_RANK", 0)) % torch.cuda.device_count()
        )
    if name == "auto":
        # MPS has none of the operations that ranks exchange gradients with.
        alone = int(os.environ.get("WORLD_SIZE", 1)) == 1
        return torch.device("mps" if alone and torch.backends.mps.is_available() else "cpu")
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError) as error:
        raise InputError(
            f"Cannot use device {name!r} ({first_line(error)[:80]}). Try 'auto' or 'cpu'."
        ) from error


def mixed_precision(device: torch.device, on_cpu: bool = False) -> torch.autocast:
    """bf16 on CUDA devices that have it, and with `on_cpu` on processors that have it too."""
    native = has_bf16(device) and (on_cpu or device.type != "cpu")
    return torch.autocast(device.type if native else "cpu", torch.bfloat16, enabled=native)


def has_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def side_by_side(function: Callable[[Any], Any], items: Sequence[Any]) -> Iterator[Any]:
    """Map over torch's CPU threads: an item to each beats sharing out every small operation."""
    threads = torch.get_num_threads()
    lanes = min(threads, len(items) // 3)  # With fewer items each, lanes end up idle.
    if lanes < 2:
        yield from map(function, items)
        return
    pool = ThreadPoolExecutor(
        lanes, initializer=torch.set_num_threads, initargs=(threads // lanes,)
    )
    try:
        yield from pool.map(function, items)
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(threads)


def rank_and_world_size() -> tuple[int, int]:
    if dist.is_available() and dist.is_initialized():
        return dist.get_rank(), dist.get_world_size()
    return 0, 1


@contextmanager
def torchrun_group(device_name: str) -> Iterator[int]:
    """Join `torchrun`'s process group, if there is one, and yield this process's rank."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield 0
        return
    device = choose_device(device_name)
    if device.type == "cuda":
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield dist.get_rank()
    finally:
        dist.destroy_process_group()


def worker_device(name: str, worker: int) -> torch.device:
    """Spread workers over the GPUs, unless one device was named."""
    gpus = gpu_count(name)
    return torch.device("cuda", worker % gpus) if gpus > 1 else choose_device(name)


def gpu_count(name: str) -> int:
    """How many CUDA devices the name stands for."""
    if choose_device(name).type != "cuda":
        return 0
    return torch.cuda.device_count() if name in ("auto", "cuda") else 1
