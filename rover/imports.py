"""Everything that a script can import, found by reading the code and running none of it."""

import ast
import re
import sys
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from enum import IntEnum

Read = Callable[[str], bytes | None]  # by path from the script's folder
IMAGE_PYTHON = (3, 12)
_CATCHES = re.compile(r"\b(ImportError|ModuleNotFoundError|(Base)?Exception)\b")


class Need(IntEnum):
    OPTIONAL = 0  # the code goes on without it
    POSSIBLE = 1  # in a function or a branch, which may never run
    CERTAIN = 2


@dataclass(frozen=True)
class Import:
    file: str
    line: int
    module: str
    need: Need
    names: tuple[str, ...] = ()  # after `from module import`


@dataclass
class Reach:
    files: dict[str, Need] = field(default_factory=dict)
    outside: list[Import] = field(default_factory=list)  # of modules that are not among the files
    unreadable: dict[str, SyntaxError] = field(default_factory=dict)


def reach(read: Read, script: str = "train.py") -> Reach:
    """Follow the imports from `script`. A module is needed no more than the way to it is."""
    found, waiting = Reach(), [(script, Need.CERTAIN)]
    while waiting:
        waiting.sort(key=lambda item: item[1])  # so that a file is first met at its greatest need
        file, need = waiting.pop()
        if file in found.files:
            continue
        found.files[file] = need
        try:
            wanted = list(_imports(_parse(read(file) or b""), file, need))
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            found.unreadable[file] = error if isinstance(error, SyntaxError) else SyntaxError(error)
            continue
        for one in wanted:
            files, missing = _resolve(one, read)
            waiting += [(name, one.need) for name in files]
            found.outside += [replace(one, module=module) for module in missing]
    return found


def _parse(content: bytes) -> ast.Module:
    with warnings.catch_warnings(action="ignore"):
        return ast.parse(content, feature_version=min(IMAGE_PYTHON, sys.version_info[:2]))


def _imports(node: ast.AST, file: str, need: Need) -> Iterator[Import]:
    guarded: list[ast.stmt] = []
    match node:
        case ast.Import():
            yield from (Import(file, node.lineno, alias.name, need) for alias in node.names)
        case ast.ImportFrom():
            package = file.split("/")[: -node.level] if node.level else []
            module = ".".join(filter(None, (*package, node.module))) or "."
            yield Import(file, node.lineno, module, need, tuple(one.name for one in node.names))
        case ast.Call(args=[ast.Constant(str(module)), *_]) if re.fullmatch(r"\w[\w.]*", module):
            if ast.unparse(node.func).endswith(("import_module", "__import__")):
                yield Import(file, node.lineno, module, need)
        case ast.Try(body=body, handlers=handlers):
            caught = (ast.unparse(one.type) if one.type else "Exception" for one in handlers)
            guarded = body if any(map(_CATCHES.search, caught)) else []
        case ast.With(body=body, items=items):
            managers = (ast.unparse(item) for item in items)
            guarded = body if any("suppress" in m and _CATCHES.search(m) for m in managers) else []
        case ast.If(body=body, test=test):
            never = ("TYPE_CHECKING", *["__name__ == '__main__'"] * (file != "train.py"))
            guarded = body if ast.unparse(test).removeprefix("typing.") in never else []
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.If | ast.ExceptHandler):
        need = min(need, Need.POSSIBLE)
    for child in ast.iter_child_nodes(node):
        yield from _imports(child, file, Need.OPTIONAL if child in guarded else need)


def source_of(module: str, read: Read) -> str | None:
    path = module.replace(".", "/")
    files = (f"{path}/__init__.py", f"{path}.py") if path.strip("/") else ()
    return next((file for file in files if read(file) is not None), None)


def _resolve(wanted: Import, read: Read) -> tuple[list[str], list[str]]:
    """The files that an import runs, and the modules that it asks for and that are not here."""
    parts = wanted.module.split(".")
    path = [source_of(".".join(parts[: count + 1]), read) for count in range(len(parts))]
    below = {name: source_of(f"{wanted.module}.{name}", read) for name in wanted.names}
    files = [file for file in (*path, *below.values()) if file]
    if not path[-1] and not any(below.values()):
        return files, [wanted.module]
    if path[-1] and not path[-1].endswith("/__init__.py"):
        return files, []
    # What is taken from a package is one of its modules, or something that its __init__.py names.
    source = read(path[-1]) if path[-1] else None
    words = {b"*", *re.findall(rb"import \*|\w+", source or b"")}
    if words & {b"__getattr__", b"import *"}:
        return files, []
    absent = [name for name, file in below.items() if not file and name.encode() not in words]
    return files, [f"{wanted.module}.{name}" for name in absent]
