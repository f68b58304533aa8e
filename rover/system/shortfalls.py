"""What a run had to do without, noted by any of its processes, for its last line."""

import ctypes
import json
from contextlib import suppress

from rover.system.processes import Shared

LONGEST_CAUSE, ROOM = 300, 2**15


class Shortfalls(Shared):
    _fields_ = (("_lines", ctypes.c_char * ROOM),)
    _lines: bytes

    def note(self, part: str, cause: object = "", fault: bool = True) -> None:
        """A part's first cause is kept. Only a `fault` fails a rehearsal."""
        entry = (part, " ".join(str(cause).split())[:LONGEST_CAUSE], fault)
        lines = self._lines + json.dumps(entry).encode() + b"\n"
        if part not in self._entries() and len(lines) < ROOM:
            self._lines = lines

    @property
    def has_fault(self) -> bool:
        return any(fault for _, fault in self._entries().values())

    def clear(self) -> None:
        self._lines = b""

    def __str__(self) -> str:
        parts = [part + f" ({why})" * bool(why) for part, (why, _) in self._entries().items()]
        return "; ".join(parts) or "nothing"

    def _entries(self) -> dict[str, tuple[str, bool]]:
        entries = {}
        for line in self._lines.splitlines():
            with suppress(ValueError):  # two processes wrote at once
                part, cause, fault = json.loads(line)
                entries[part] = (cause, fault)
        return entries


shortfalls = Shortfalls.new()
