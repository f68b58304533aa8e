"""Forked processes that never outlive their parent, and memory shared with them.

Threads would be simpler, but the many short NumPy calls between ticks make them queue for the GIL.
"""

import atexit
import mmap
import multiprocessing
import operator
import os
import pickle
import signal
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import DTypeLike, NDArray

from rover.machine import stop_preempting

Held = TypeVar("Held")
Item = TypeVar("Item")
Result = TypeVar("Result")


def fork(work: Callable[[], object], name: str) -> BaseProcess:
    """Run `work` in a child, which starts at once and shares torch's pages.

    Call it before CUDA starts. The child ignores SIGINT and SIGTERM: stopping is up to its parent.
    """

    def run() -> None:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        threading.Thread(target=_die_with_parent, daemon=True).start()
        try:
            work()
        finally:  # or exiting would wait for them
            for child in multiprocessing.active_children():
                child.kill()

    process = multiprocessing.get_context("fork").Process(target=run, name=name)
    process.start()
    atexit.register(process.kill)  # the same, for a parent that is no fork
    return process


def _die_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def shared_zeros(shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    """An array that later forks share. It is anonymous memory, so it takes none of /dev/shm."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    return np.frombuffer(mmap.mmap(-1, size), dtype).reshape(shape)


class Helper(Generic[Held]):
    """Calls functions on an object that lives in a forked process or, if not `forked`, here.

    Answers come in the order of the questions.
    """

    def __init__(self, make: Callable[[], Held], forked: bool) -> None:
        self._process: BaseProcess | None = None
        self._answers: deque[Any] = deque()
        if forked:
            self._pipe, far_end = multiprocessing.Pipe()
            self._process = fork(lambda: _serve(make(), far_end), "helper")
            far_end.close()
        else:
            self._held = make()

    def ask(self, function: Callable[..., object], *arguments: object) -> None:
        """Start `function(held, *arguments)`."""
        if self._process:
            # multiprocessing's own pickler would move tensors into /dev/shm.
            self._pipe.send_bytes(pickle.dumps((function, arguments)))
        else:
            self._answers.append(function(self._held, *arguments))

    def has_answer(self, wait_seconds: float) -> bool:
        return self._pipe.poll(wait_seconds) if self._process else bool(self._answers)

    def answer(self) -> Any:
        return self._pipe.recv() if self._process else self._answers.popleft()

    def close(self) -> None:
        if self._process:
            self._process.kill()
            self._process.join()
            self._pipe.close()


def _serve(held: object, pipe: Connection) -> None:
    stop_preempting()
    while True:
        function, arguments = pipe.recv()
        pipe.send(function(held, *arguments))


def spread(
    function: Callable[[Item], Result], items: Sequence[Item], cores: int
) -> Iterator[Result]:
    """`map`, over several cores. Unlike a pool's, `function` may be a closure."""
    with ExitStack() as exits:
        helpers = [
            exits.enter_context(closing(Helper(lambda: function, cores > 1))) for _ in items[:cores]
        ]
        for helper, item in zip(helpers, items, strict=False):
            helper.ask(operator.call, item)
        for index in range(len(items)):
            helper = helpers[index % cores]
            result = helper.answer()
            if index + cores < len(items):
                helper.ask(operator.call, items[index + cores])
            yield result
