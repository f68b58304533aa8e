"""The four scripts in the installed package, which keeps them in `rover/scripts/`.

`agent` and `rms` mean ours to our modules, and to no one else. Putting their folder on `sys.path`
would hide a program's own agent.py, and the `evaluate` package, once it had imported rover.
"""

import builtins
import importlib
import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any

import rover


def train() -> None:
    _become("train.py")


def evaluate() -> None:
    _become("evaluate.py")


def _become(script: str) -> None:
    os.execv(sys.executable, [sys.executable, str(rover.SCRIPTS / script), *sys.argv[1:]])


def _import(name: str, *arguments: Any, **options: Any) -> ModuleType:
    if name in ("agent", "rms"):
        return importlib.import_module(f"rover.scripts.{name}")
    return builtins.__import__(name, *arguments, **options)


class _Loader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__builtins__"] = vars(builtins) | {"__import__": _import}
        super().exec_module(module)


class _Finder:
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name.startswith("rover.") else None
        if spec and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _Loader(name, spec.loader.path)
        return spec


def keep_scripts_private() -> None:
    sys.meta_path.insert(0, _Finder())
