"""What data-parallel workers exchange. One worker alone exchanges nothing and needs no network."""

import os
import socket
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.distributed.rendezvous import rendezvous

from rover.system.machine import keep_to_own_core, stop_preempting
from rover.system.processes import heartbeat

PATIENCE = timedelta(days=1)  # a pause is no failure, and hangs are the supervisor's to find
TORCHRUN_PATIENCE = timedelta(minutes=10)


def join_on_this_machine(rank: int, size: int, store_path: str) -> None:
    """Meet through a file, and talk over loopback alone."""
    if size > 1:
        os.environ["GLOO_SOCKET_IFNAME"] = socket.if_indextoname(1)
        keep_to_own_core(rank, size)
        store = dist.FileStore(store_path, size)  # type: ignore[attr-defined]
        dist.init_process_group("gloo", timeout=PATIENCE, world_size=size, rank=rank, store=store)


def join_under_torchrun() -> None:
    stop_preempting()
    store, rank, size = next(rendezvous("env://", timeout=TORCHRUN_PATIENCE))
    # The store outlives a restart, and still holds the addresses of the workers that died.
    fresh = dist.PrefixStore(f"start {restarts_by_torchrun()}", store)  # type: ignore[attr-defined]
    dist.init_process_group("gloo", None, TORCHRUN_PATIENCE, size, rank, fresh)


def restarts_by_torchrun() -> int:
    return int(os.environ.get("TORCHELASTIC_RESTART_COUNT", 0))


def leave() -> None:
    if dist.is_initialized():
        dist.destroy_process_group()


def rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def world_size() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


def average(tensor: Tensor) -> None:
    """In place. Every worker ends with the same bits."""
    heartbeat.beat()
    if world_size() > 1:
        dist.all_reduce(tensor)
        tensor /= world_size()


def gather(*tensors: Tensor) -> list[Tensor]:
    """Each of `tensors` from every worker, [world size, ...], on the CPU and in one exchange."""
    everyone = mine = torch.cat([tensor.cpu().flatten() for tensor in tensors])[None]
    if world_size() > 1:
        everyone = mine.new_empty(world_size(), mine.numel())
        dist.all_gather(list(everyone), mine[0])
    parts = everyone.split([tensor.numel() for tensor in tensors], dim=1)
    return [part.reshape(-1, *own.shape) for part, own in zip(parts, tensors, strict=True)]


def pool(samples: Sequence[Tensor], rows: Tensor) -> tuple[list[float], list[float], Tensor]:
    """Over all workers: the mean and standard deviation of each of `samples`, and all `rows`."""
    moments = torch.var_mean(torch.stack(list(samples)).flatten(1), dim=1, correction=0)
    variances, means, rows = gather(*moments, rows)
    std = (variances.mean(0) + means.var(0, correction=0)).sqrt().clamp(min=1e-6)
    return means.mean(0).tolist(), std.tolist(), rows.flatten(0, 1)


def from_leader[Value](find: Callable[[], Value]) -> Value:
    """What `find` gives on rank 0, which alone calls it."""
    box: list[Any] = [find() if rank() == 0 else None]
    if world_size() > 1:
        dist.broadcast_object_list(box)
    return box[0]
