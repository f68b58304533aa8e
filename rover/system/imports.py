"""The project's files that a script can import, found by reading the code and running none of it.

The standard library's `modulefinder` fails on a folder that has no __init__.py.
"""

import ast
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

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
            with warnings.catch_warnings(action="ignore"):
                tree = ast.parse(read(file) or b"")
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            found.unreadable[file] = error if isinstance(error, SyntaxError) else SyntaxError(error)
            continue
        for parts in _modules(tree, file):
            for path in ("/".join(parts[: count + 1]) for count in range(len(parts))):
                names = {f"{path}/__init__.py", f"{path}.py"} - found.files
                waiting |= {name for name in names if read(name) is not None}
    return found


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
