"""The project's files that a script can import, found by reading the code and running none of it.

The standard library's `modulefinder` fails on a folder that has no __init__.py.
"""

import ast
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache
from itertools import accumulate

Read = Callable[[str], bytes | None]  # by path from the script's folder


@dataclass
class Reach:
    files: set[str] = field(default_factory=set)
    unreadable: dict[str, SyntaxError] = field(default_factory=dict)


def reach(read: Read, script: str = "train.py") -> Reach:
    found, waiting = Reach(), {script}
    while waiting:
        found.files.add(file := waiting.pop())
        try:
            paths = _imported(read(file) or b"", file)
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            found.unreadable[file] = error if isinstance(error, SyntaxError) else SyntaxError(error)
            continue
        waiting |= {name for name in paths - found.files if read(name) is not None}
    return found


@cache
def _imported(source: bytes, file: str) -> frozenset[str]:
    """The paths that its imports may mean, whether or not they exist."""
    with warnings.catch_warnings(action="ignore"):
        modules = _modules(ast.parse(source), file)
    paths = {path for parts in modules for path in accumulate(parts, "{}/{}".format)}
    return frozenset(path + end for path in paths for end in ("/__init__.py", ".py"))


def _modules(tree: ast.AST, file: str) -> Iterator[list[str]]:
    """The parts of each dotted name that may be a module's."""
    for node in ast.walk(tree):
        match node:
            case ast.Import(names=names):
                yield from (alias.name.split(".") for alias in names)
            case ast.ImportFrom(module=module, names=names, level=level):
                package = file.split("/")[:-level] + (module.split(".") if module else [])
                yield from ([*package, alias.name] for alias in names)
            case ast.Call(func=function, args=[ast.Constant(str(name)), *_]):
                if ast.unparse(function).endswith(("import_module", "__import__")):
                    yield list(filter(None, name.split(".")))
