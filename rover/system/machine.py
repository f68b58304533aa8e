"""The machine's cores, memory and streams. This is imported before torch, so it must stay light."""

import ctypes
import io
import os
import sys
from contextlib import suppress
from typing import Any


def use_one_thread_per_task() -> None:
    """Keep every library serial, since our own workers and threads already fill the cores.

    OpenMP reads these once, on loading, so call this before importing torch. The limit also holds
    against code that asks for its own thread count, as some editions of the simulator do.
    """
    for name in ("OMP_THREAD_LIMIT", "OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
        os.environ[name] = "1"


def stop_preempting() -> None:
    """When this thread, or one that it starts, wakes up, let it wait for its turn on the core.

    With every core busy, a woken thread otherwise displaces the one that woke it, and that one is
    usually what the others are waiting for.
    """
    with suppress(AttributeError, OSError):  # only Linux offers it
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))


def keep_to_own_core(rank: int, size: int) -> None:
    """Where `size` workers exactly fill the cores, stop them from swapping places and caches."""
    with suppress(AttributeError, OSError):  # only Linux offers it
        cores = sorted(os.sched_getaffinity(0))
        if len(cores) == size:
            os.sched_setaffinity(0, [cores[rank]])


def reuse_freed_memory() -> None:
    """glibc otherwise hands each large tensor back, and the page faults cost 7% of an update."""
    trim_threshold, mmap_threshold = -1, -3
    with suppress(AttributeError):  # only glibc offers it
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(mmap_threshold, 32 * 2**20)
        mallopt(trim_threshold, 256 * 2**20)


def usable_cores() -> int:
    """The container's CPU quota or the affinity mask, whichever is smaller; not the host's size."""
    from joblib import cpu_count

    return int(cpu_count())


class _LossyFile(io.FileIO):
    def write(self, data: Any) -> int:
        with suppress(OSError):
            super().write(data)
        return len(data)


def outlive_the_log_reader() -> None:
    """Drop what cannot be printed, as when a pipe has closed or a log's disk is full."""
    # A stream that was closed from the start must not pass its number on to a file of ours.
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)
    for name, descriptor in (("stdout", 1), ("stderr", 2)):
        old = getattr(sys, name)
        file = _LossyFile(descriptor, "w", closefd=False) if old else _LossyFile(os.devnull, "w")
        stream = io.TextIOWrapper(
            file, old and old.encoding, "backslashreplace", write_through=True
        )
        setattr(sys, name, stream)
