"""A policy as torch's modules: loading one from a weights file, and exporting one."""

import copy
import errno
import logging
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch

from agent import Agent
from rms import RunningMeanStd
from rover import rules
from rover.policy_format import Arrays, read, serialised
from rover.system.errors import RoverError
from rover.system.files import staged
from rover.system.processes import isolated
from rover.system.shortfalls import shortfalls
from rover.trials import contest
from rover.trials.simulator import Spec

log = logging.getLogger(__name__)
EXPORT_SECONDS = 5.0  # what the contest's export is given


@dataclass(frozen=True)
class Policy:
    """Everything that a weights file holds."""

    agent: Agent
    rms: RunningMeanStd

    @classmethod
    def of(cls, arrays: Arrays) -> "Policy":
        """On the CPU, and without any module that has been added to `Agent`."""
        obs_dim, action_dim = len(arrays["rms.mean"]), len(arrays["actor.bias"])
        with torch.random.fork_rng(devices=[]):
            agent, rms = Agent(obs_dim, action_dim).float(), RunningMeanStd(obs_dim)
        modules = {name.partition(".")[0] for name in rules.tensor_shapes(obs_dim, action_dim)}
        for name in dict(agent.named_children()).keys() - modules:
            delattr(agent, name)
        try:
            agent.load_state_dict({name: torch.tensor(arrays[name]) for name in agent.state_dict()})
        except (KeyError, RuntimeError) as error:
            raise RoverError(f"agent.py is not the {rules.FORMAT} network: {error}") from error
        rms.mean, rms.var = (arrays[name].astype(np.float64) for name in ("rms.mean", "rms.var"))
        return cls(agent, rms)

    def arrays(self) -> Arrays:
        """Fresh C-ordered copies: safetensors scrambles other orders and refuses shared storage."""
        values = {name: tensor.cpu().numpy() for name, tensor in self.agent.state_dict().items()}
        values |= {"rms.mean": self.rms.mean, "rms.var": self.rms.var}
        shapes = rules.tensor_shapes(self.agent.obs_dim, self.agent.action_dim)
        require_shapes(values, shapes, f"agent.py is not the {rules.FORMAT} network")
        return {name: np.array(values[name], np.float32, order="C") for name in shapes}

    def snapshot(self) -> "Policy":
        """An independent copy, as a file would hold it."""
        return Policy.of(self.arrays())


def require_shapes(arrays: Arrays, shapes: dict[str, tuple[int, ...]], complaint: str) -> None:
    for name, shape in shapes.items():
        if (found := getattr(arrays.get(name), "shape", "absent")) != shape:
            raise RoverError(f"{complaint}: {name} is {found}, not {shape}")


def load(path: Path, spec: Spec) -> Policy:
    return Policy.of(read(path, spec.obs_dim, spec.action_dim))


def export(
    path: Path,
    policy: Policy,
    seconds: float = EXPORT_SECONDS,
    expendable: Iterable[Path] = (),
) -> None:
    """Put `policy` at `path`: staged beside it, checked against the rules, then renamed into place.

    `arena.protocol.export` writes it wherever that is installed. If it raises, aborts, takes more
    than `seconds` or writes something else, we write the same format ourselves. On a full disk,
    the `expendable` files give way.
    """
    arrays, sizes = policy.arrays(), (policy.agent.obs_dim, policy.agent.action_dim)
    content = serialised(arrays)
    if contest.PROTOCOL in contest.installed_packages():
        try:
            with staged(path) as draft:
                theirs = Policy.of(arrays).agent, copy.deepcopy(policy.rms)
                isolated(partial(contest.export, draft, *theirs), seconds)
                for name, array in read(draft, *sizes).items():
                    if not np.allclose(array, arrays[name], rtol=1e-5, atol=1e-7):
                        raise RoverError(f"{name} changed on its way into the file")
                draft.chmod(0o644)  # the scorer may run as another user
            return
        except (RoverError, OSError) as error:
            log.warning("arena.protocol.export FAILED: %s. Writing the file ourselves.", error)
            shortfalls.note("arena.protocol.export", error, fault=False)
    _write(path, content, list(expendable))


def _write(path: Path, content: bytes, expendable: list[Path]) -> None:
    try:
        with staged(path) as draft:
            draft.write_bytes(content)
            draft.chmod(0o644)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        if expendable:
            expendable[0].unlink(missing_ok=True)
            return _write(path, content, expendable[1:])
        # No room for two policies. Writing over one of the same size needs none.
        if not path.is_file() or (path.stat().st_size, path.stat().st_nlink) != (len(content), 1):
            raise
        with path.open("r+b") as file:
            file.write(content)
