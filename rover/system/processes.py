"""Forked processes that never outlive their parent.

Whatever may raise, hang or abort runs in a `Child`, where each of the three is a `ChildFailure`.
"""

import ctypes
import gc
import math
import mmap
import multiprocessing
import operator
import os
import pickle
import signal
import sys
import time
import traceback
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from multiprocessing.connection import Connection
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from rover.system.errors import RoverError
from rover.system.machine import stop_preempting

# Waits are counted in polls, not by the clock, so that a pause (Ctrl-Z, a laptop's lid) is no hang.
POLL_SECONDS = 0.05
# Slurm warns of a time limit with these. HAMi, which shares out a GPU, pauses and resumes by them.
USER_SIGNALS = (signal.SIGUSR1, signal.SIGUSR2)
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, *USER_SIGNALS)
PR_SET_PDEATHSIG = 1
_prctl = ctypes.CDLL(None).prctl


class ChildFailure(RoverError):
    """A child raised, hung or died. `trace` is the traceback, if it raised."""

    trace = ""


class Shared(ctypes.Structure):
    """A few numbers that later forks share, without locks or /dev/shm."""

    @classmethod
    def new(cls) -> Self:
        return cls.from_buffer(mmap.mmap(-1, ctypes.sizeof(cls)))


class Heartbeat(Shared):
    """Shows that work is going on. `seconds` is a clock that stands nearly still in a pause."""

    last: float
    seconds: float
    _fields_ = (("last", ctypes.c_double), ("seconds", ctypes.c_double))

    def beat(self) -> float:
        before, self.last = self.last, time.monotonic()
        self.seconds += min(self.last - before, 0.5)
        return self.seconds


heartbeat = Heartbeat.new()


def shared_zeros(shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    """An array that later forks share. It is anonymous memory, so it takes none of /dev/shm."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    return np.frombuffer(mmap.mmap(-1, size), dtype).reshape(shape)


class Child[Held]:
    """Calls functions on `held` in a forked process, which starts at once and shares torch's pages.

    It must not use CUDA if its parent has. It ignores `STOP_SIGNALS`: stopping is up to its parent.
    """

    def __init__(self, held: Held) -> None:
        self._pipe, far_end = multiprocessing.Pipe()
        parent = os.getpid()
        _flush()  # or the child would print it again
        self._pid = os.fork()
        if self._pid == 0:
            try:
                _serve(held, far_end, parent)
            finally:
                os._exit(1)
        far_end.close()
        self._kill = weakref.finalize(self, _kill, self._pid, parent)

    @property
    def is_open(self) -> bool:
        return self._kill.alive

    def close(self) -> None:
        self._kill()

    def pause(self) -> None:
        if self.is_open:
            os.kill(self._pid, signal.SIGSTOP)

    def ask(self, function: Callable[..., object], *arguments: object) -> None:
        """Start `function(held, *arguments)`."""
        with suppress(OSError):  # `answer` reports a dead child
            # multiprocessing's own pickler would move tensors into /dev/shm.
            self._pipe.send_bytes(pickle.dumps((function, arguments)))

    def has_answer(self, wait_seconds: float = 0.0) -> bool:
        """Whether `answer` would return or raise at once."""
        # A later fork may hold the far end too, so a death need not close the pipe.
        return self._pipe.poll(wait_seconds) or self._ending() is not None

    def answer(self, seconds: float = math.inf, cancelled: Callable[[], bool] = bool) -> Any:
        """What the function returned. A `RoverError` of its own is raised as it is."""
        waited = 0.0
        while not self.has_answer(POLL_SECONDS):
            if (waited := waited + POLL_SECONDS) > seconds or cancelled():
                self.close()
                raise ChildFailure(f"it gave no answer in {waited:.1f} s")
            if seconds < math.inf:  # a wait that will end is no hang
                heartbeat.beat()
        with suppress(EOFError, OSError):
            if self._pipe.poll():
                result, error = pickle.loads(self._pipe.recv_bytes())
                if error:
                    raise error
                return result
        cause = self._ending(wait=True)
        self.close()
        raise ChildFailure(f"its process {cause}")

    def _ending(self, wait: bool = False) -> str | None:
        ended = os.waitid(os.P_PID, self._pid, os.WEXITED | os.WNOWAIT | (not wait) * os.WNOHANG)
        if ended and ended.si_code != os.CLD_EXITED:
            return f"ended by a signal ({signal.strsignal(ended.si_status)})"
        return ended and f"ended with status {ended.si_status}"


def die_with_parent() -> None:
    _prctl(PR_SET_PDEATHSIG, signal.SIGKILL)


def handle(signals: Sequence[signal.Signals], handler: Any) -> None:
    """Leaves alone a signal that a preloaded library has taken, and SIGHUP under nohup."""
    for number in signals:
        present = signal.getsignal(number)
        if present is not None and (number, present) != (signal.SIGHUP, signal.SIG_IGN):
            signal.signal(number, handler)


def _serve(held: object, pipe: Connection, parent: int) -> None:
    handle(STOP_SIGNALS, signal.SIG_IGN)
    gc.freeze()  # the parent's garbage may hold what only the parent can free, such as CUDA graphs
    die_with_parent()
    stop_preempting()
    while os.getppid() == parent:
        function, arguments = pickle.loads(pipe.recv_bytes())
        try:
            answer: tuple[object, object] = function(held, *arguments), None
        except RoverError as error:
            answer = None, error
        except BaseException as error:
            failure = ChildFailure(f"it raised {type(error).__name__}: {error}")
            failure.trace = traceback.format_exc()
            answer = None, failure
        _flush()
        pipe.send_bytes(pickle.dumps(answer))


def _flush() -> None:
    for stream in filter(None, (sys.stdout, sys.stderr)):
        stream.flush()


def _kill(pid: int, parent: int) -> None:
    if os.getpid() == parent:  # and not a later fork, dropping its copy of the `Child`
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)


def start(work: Callable[[], object]) -> Child[Any]:
    """A child whose answer will be `work()`."""
    child = Child(work)
    child.ask(operator.call)
    return child


def isolated[Result](
    work: Callable[[], Result], seconds: float, cancelled: Callable[[], bool] = bool
) -> Result:
    """`work()`, in a child that is given at most `seconds`."""
    with closing(start(work)) as child:
        return child.answer(seconds, cancelled)


def parallel_map[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item], cores: int
) -> Iterator[Result]:
    """`map`, over several cores. Unlike a pool's, `function` may be a closure."""
    if cores == 1:
        yield from map(function, items)
        return
    with ExitStack() as exits:
        children = [exits.enter_context(closing(Child(function))) for _ in items[:cores]]
        for child, item in zip(children, items, strict=False):
            child.ask(operator.call, item)
        for index in range(len(items)):
            child = children[index % cores]
            try:
                result = child.answer()
            except ChildFailure as failure:
                raise RoverError(f"a helper failed: {failure}") from failure
            if index + cores < len(items):
                child.ask(operator.call, items[index + cores])
            yield result
