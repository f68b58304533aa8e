"""Export, load and validate a weights file."""

import copy
import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy
import torch
from numpy.typing import NDArray

from agent import Agent
from rms import RunningMeanStd
from rover import contest, rules
from rover.errors import RoverError
from rover.files import staged
from rover.simulator import Simulator

log = logging.getLogger(__name__)
Arrays = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class Policy:
    """Everything that a weights file holds."""

    agent: Agent
    normaliser: RunningMeanStd

    @classmethod
    def blank(cls, obs_dim: int, action_dim: int) -> "Policy":
        return cls(Agent(obs_dim, action_dim), RunningMeanStd(obs_dim))

    def arrays(self) -> Arrays:
        """Fresh C-ordered copies: safetensors scrambles other orders and refuses shared storage."""
        values = {name: tensor.cpu().numpy() for name, tensor in self.agent.state_dict().items()}
        values |= {"rms.mean": self.normaliser.mean, "rms.var": self.normaliser.var}
        return {name: np.array(value, np.float32, order="C") for name, value in values.items()}

    def assign(self, arrays: Arrays) -> "Policy":
        names = self.agent.state_dict()
        self.agent.load_state_dict({name: torch.tensor(arrays[name]) for name in names})
        self.normaliser.mean = arrays["rms.mean"].astype(np.float64)
        self.normaliser.var = arrays["rms.var"].astype(np.float64)
        return self

    def snapshot(self) -> "Policy":
        """An independent copy on the CPU, rounded as a file would round it."""
        return Policy.blank(self.agent.obs_dim, self.agent.action_dim).assign(self.arrays())


def load(path: Path, obs_dim: int, action_dim: int) -> Policy:
    """Read a weights file, or raise a `RoverError` that names the first rule it breaks."""
    policy = Policy.blank(obs_dim, action_dim)
    if not path.is_file():
        cause = "not a file" if path.exists() else "no such file"
        raise RoverError(f"{path}: {cause}; expected a weights file such as {rules.POLICY_NAME}")
    try:
        return policy.assign(_read_valid(path, policy.arrays()))
    except ValueError as broken:
        raise RoverError(f"{path} is not a valid {rules.FORMAT} file: {broken}") from broken


def load_for(path: Path, simulator: Simulator) -> Policy:
    return load(path, simulator.obs_dim, len(simulator.macros))


def locate(path: Path) -> Path:
    """A run's folder stands for the policy in it."""
    return path / rules.POLICY_NAME if path.is_dir() else path


def _read_valid(path: Path, expected: Arrays) -> Arrays:
    if (size := path.stat().st_size) > rules.MAX_POLICY_BYTES:
        raise ValueError(f"it must be at most 4 MiB, but has {size:,} bytes")
    try:
        found = dict(safetensors.deserialize(path.read_bytes()))
    except safetensors.SafetensorError as error:
        raise ValueError(f"it must be safetensors, not .pt, ONNX or code ({error})") from error
    if found.keys() != expected.keys():
        missing, extra = (
            sorted(expected.keys() - found.keys()),
            sorted(found.keys() - expected.keys()),
        )
        raise ValueError(f"it must hold the network's names: missing {missing}, unexpected {extra}")
    arrays = {}
    for name, like in expected.items():
        dtype, shape = found[name]["dtype"], list(found[name]["shape"])
        if dtype != "F32":
            raise ValueError(f"every array must be float32, but {name} is {dtype}")
        if shape != list(like.shape):
            raise ValueError(f"{name} must have the shape {list(like.shape)}, but has {shape}")
        array = arrays[name] = np.frombuffer(found[name]["data"], np.float32).reshape(shape)
        if not np.isfinite(array).all():
            raise ValueError(f"every value must be finite, but {name} holds NaN or infinity")
        if (largest := np.abs(array).max()) > rules.MAX_MAGNITUDE:
            raise ValueError(f"no magnitude may exceed 1,000,000, but {name} holds {largest:g}")
    if (least := float(arrays["rms.var"].min())) < rules.MIN_VARIANCE:
        raise ValueError(f"every rms.var must be at least 1e-8, but one is {least!r}")
    return arrays


@dataclass
class Exporter:
    """Puts policies at `path`: staged beside it, validated, then renamed into place."""

    path: Path
    through_contest: bool  # try the organiser's writer first, until it fails once

    def export(self, policy: Policy) -> None:
        with staged(self.path) as draft:
            failure = self._try_contest(draft, policy) if self.through_contest else None
            if failure or not self.through_contest:
                draft.unlink(missing_ok=True)
                draft.write_bytes(safetensors.numpy.save(policy.arrays(), {"format": rules.FORMAT}))
                _verify(draft, policy)
            draft.chmod(0o644)  # the scorer may run as another user
        # Reached only if our writer worked, so a full disk is not blamed on the organiser's.
        if failure:
            self.through_contest = False
            log.warning(
                "\n%s\narena.protocol.export FAILED: %r\nWriting the same format ourselves instead."
                "\n%s", "!" * 79, failure, "!" * 79,
            )  # fmt: skip

    @staticmethod
    def _try_contest(draft: Path, policy: Policy) -> BaseException | None:
        try:
            contest.export(draft, copy.deepcopy(policy.agent), copy.deepcopy(policy.normaliser))
            _verify(draft, policy)
        except (Exception, SystemExit) as failure:
            return failure
        return None


def _verify(path: Path, policy: Policy) -> None:
    written = load(path, policy.agent.obs_dim, policy.agent.action_dim).arrays()
    for name, array in policy.arrays().items():
        if not np.allclose(written[name], array, rtol=1e-5, atol=1e-7):
            raise RoverError(f"{name} changed on its way into {path}")
