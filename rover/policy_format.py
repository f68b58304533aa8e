"""A weights file's bytes, checked against the rules' table and not agent.py. It loads no torch."""

from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy
from numpy.typing import NDArray

from rover import rules
from rover.system.errors import RoverError
from rover.system.files import policy_file

Arrays = dict[str, NDArray[Any]]


def read(path: Path, obs_dim: int, action_dim: int) -> Arrays:
    """The arrays of a weights file or a run's, or a `RoverError` that names the rule it breaks."""
    path = policy_file(path)
    try:
        if (size := path.stat().st_size) > rules.MAX_POLICY_BYTES:
            raise ValueError(f"it must be at most 4 MiB, but has {size:,} bytes")
        return _parse(path.read_bytes(), rules.tensor_shapes(obs_dim, action_dim))
    except ValueError as broken:
        raise RoverError(f"{path} is not a valid {rules.FORMAT} file: {broken}") from broken


def _parse(content: bytes, shapes: dict[str, tuple[int, ...]]) -> Arrays:
    try:
        found = dict(safetensors.deserialize(content))
    except safetensors.SafetensorError as error:
        raise ValueError(f"it must be safetensors, not .pt, ONNX or code ({error})") from error
    if found.keys() != shapes.keys():
        missing, extra = sorted(shapes.keys() - found), sorted(found.keys() - shapes)
        raise ValueError(f"it must hold the network's names: missing {missing}, unexpected {extra}")
    arrays = {}
    for name, wanted in shapes.items():
        dtype, shape = found[name]["dtype"], list(found[name]["shape"])
        if dtype != "F32":
            raise ValueError(f"every array must be float32, but {name} is {dtype}")
        if shape != list(wanted):
            raise ValueError(f"{name} must have the shape {list(wanted)}, but has {shape}")
        array = arrays[name] = np.frombuffer(found[name]["data"], np.float32).reshape(shape)
        if not np.isfinite(array).all():
            raise ValueError(f"every value must be finite, but {name} holds NaN or infinity")
        if (largest := np.abs(array).max()) > rules.MAX_MAGNITUDE:
            raise ValueError(f"no magnitude may exceed 1,000,000, but {name} holds {largest:g}")
    if (least := float(arrays["rms.var"].min())) < rules.MIN_VARIANCE:
        raise ValueError(f"every rms.var must be at least 1e-8, but one is {least!r}")
    return arrays


def serialised(state: Arrays) -> bytes:
    """The weights file of the network in `state`, checked against the rules."""
    shapes = rules.tensor_shapes(len(state["rms.mean"]), len(state["actor.bias"]))
    arrays = {name: np.array(state[name], np.float32, order="C") for name in shapes}
    content = safetensors.numpy.save(arrays, {"format": rules.FORMAT})
    try:
        _parse(content, shapes)
    except ValueError as broken:
        raise RoverError(f"the policy breaks the rules, and is not exported: {broken}") from broken
    return content
