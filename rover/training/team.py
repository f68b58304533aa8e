"""What data-parallel workers share. A team of one shares nothing and needs no network."""

import os
import socket
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
import torch.distributed as dist
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from rover.machine import keep_to_own_core, stop_preempting

Value = TypeVar("Value")
PATIENCE = timedelta(seconds=180)  # covers a peer's first compilation on a slow machine


class Team:
    def __init__(self, rank: int = 0, size: int = 1) -> None:
        self.rank, self.size, self.leads = rank, size, rank == 0

    @classmethod
    def on_this_machine(cls, rank: int, size: int, meeting_place: Path) -> "Team":
        """Meet through a file, and talk over loopback alone."""
        if size > 1:
            os.environ["GLOO_SOCKET_IFNAME"] = socket.if_indextoname(1)
            keep_to_own_core(rank, size)
            stop_preempting()
            dist.init_process_group("gloo", meeting_place.as_uri(), PATIENCE, size, rank)
        return cls(rank, size)

    @classmethod
    def from_torchrun(cls) -> "Team":
        stop_preempting()
        dist.init_process_group("gloo", timeout=PATIENCE)
        return cls(dist.get_rank(), dist.get_world_size())

    def leave(self) -> None:
        if dist.is_initialized():
            dist.destroy_process_group()

    def average(self, tensor: Tensor) -> Tensor:
        """In place. Every worker ends with the same bits."""
        if self.size > 1:
            dist.all_reduce(tensor)
            tensor /= self.size
        return tensor

    def gather(self, values: ArrayLike) -> NDArray[np.float64]:
        """Every worker's `values`, which must have one shape, stacked in order of rank."""
        mine = np.asarray(values, np.float64)
        everyone = np.zeros((self.size, *mine.shape))
        everyone[self.rank] = mine
        if self.size > 1:
            dist.all_reduce(torch.from_numpy(everyone))
        return everyone

    def from_leader(self, find: Callable[[], Value]) -> Value:
        """What `find` gives on rank 0, which alone calls it."""
        box: list[Any] = [find() if self.leads else None]
        if self.size > 1:
            dist.broadcast_object_list(box)
        return box[0]
