"""Everything about a run that a user may change. Each field is also a flag of `train.py`."""

import math
import os
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from rover import rules
from rover.system.errors import RoverError, require_between, require_device
from rover.trials.courses import SimulatorName

# A run that writes here is the platform's. The variable lets a rehearsal be one.
PLATFORM_OUTPUT = Path(os.environ.get("ROVER_PLATFORM_OUTPUT", "/output"))
OnGpu = Literal["nothing", "network", "everything"]


def _default_output() -> Path:
    return PLATFORM_OUTPUT if PLATFORM_OUTPUT.is_dir() else Path("output")


@dataclass(frozen=True)
class Settings:
    """Train a rover policy against the clock, and leave it in OUTPUT/policy.safetensors."""

    seconds: float = 3540.0
    """Wall time from process start to exit. With --resume, the default is what the run had left."""
    ticks: float | None = None
    """A budget in experience, such as 1e8, in place of --seconds. It makes a CPU run repeatable."""
    output: Path = field(default_factory=_default_output)
    """Folder for the policy and metrics.jsonl: /output where that exists, else ./output."""
    seed: int = 2026
    """Decides the first weights, the training worlds and the sampled actions."""
    workers: int | None = None
    """Cores to use, with one process on each. None means all that the CPU quota allows."""
    device: str = "auto"
    """cpu, cuda, cuda:N, or auto: the GPU if it works and is faster."""
    fuse: bool | None = None
    """Compile the GPU's code, which takes about a minute. None means if the budget repays it."""
    exports: int | None = None
    """How many times to choose the export. None means 4 in a short run, else every two minutes."""
    simulator: SimulatorName | None = None
    """None means the contest's wherever any of its packages is installed, else the embedded one."""
    resume: bool = False
    """Continue the run in OUTPUT with its own settings, apart from flags given now."""
    recipe: Path | None = None
    """A TOML file of settings, or a run's folder, which holds one. Flags override it."""
    init: Path | None = None
    """Start from this weights file, or a run's. For home use: a submission may hold no weights."""
    evaluate: bool = False
    """Afterwards, score the policy with evaluate.py."""
    rehearse: bool = False
    """Make the hour's start-up checks, outside the budget, and fail on a restart or a lost part."""
    leave_out: Literal["fold-a", "fold-b", "fold-c"] | None = None
    """Train without one fold of the embedded simulator's biomes, to test transfer to it."""

    invented: float = 0.6
    """Share of trials that play invented biomes, which is what carries over to unseen worlds."""
    mix: dict[str, float] = field(default_factory=dict)
    """Pools of rover/sim/custom.py, each with its share of the trials: --mix NAME 0.2."""

    slots: int | None = None
    """Trials played at once on each core, or on the GPU. None suits the device and the budget."""
    minibatches: int | None = None
    """Optimiser steps per epoch. None sizes it for the device and the budget."""
    batch_for: OnGpu | None = "nothing"
    """The two above apply only with this much on the GPU. As flags, they are for this machine."""
    epochs: int = 1
    """Passes over each rollout."""
    segment: int = 30
    """Decisions per rollout, which is how far gradients reach back. Must divide a trial."""
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    """Of the matrix products in training. auto takes bfloat16 where the hardware has it."""

    progress_pay: float = 0.5
    """Reward per metre driven, on top of 1 per metre added to the record."""
    crash_cost: float = 15.0
    """Charge, in metres, for an attempt that ends before the clock."""
    crash_share: float = 1.0
    """A further charge, as a share of the distance that the crash throws away."""
    early_charge: float = 1.0
    """Share of both that falls due while the rover gets stuck or runs flat. Escape refunds it."""
    battery_reserve: float = 0.35
    """Battery for each second left, under which the rover counts as running flat. 0 means never."""
    energy_price: float = 0.5
    """Charge, in metres, for each unit of battery spent. A trial starts with 60."""
    gamma: float = 0.975
    """Discount per decision. A longer horizon adds more noise than foresight."""
    gae_lambda: float = 0.8
    """How far advantages trust rewards over the critic, per decision."""
    clip: float = 0.2
    """PPO's limit on the change in an action's probability."""
    value_weight: float = 2.0
    """Weight of the critic's loss."""
    exploration: float = 0.01
    """First weight of the bonus for keeping every action in play. It falls with the rates."""
    muon_rate: float = 0.015
    """Learning rate of the encoder's and the GRU's matrices."""
    adam_rate: float = 3e-3
    """Learning rate of the heads and biases."""
    weight_decay: float = 0.05
    """Shrinks the matrices by this share of their learning rate at each step."""

    @property
    def split(self) -> str:
        return f"without-{self.leave_out}" if self.leave_out else "train"

    @property
    def on_platform(self) -> bool:
        return self.output.resolve() == PLATFORM_OUTPUT.resolve()

    def world_mix(self, progress: float) -> dict[str, float]:
        """The weight of each pool of biomes among the trials that start at `progress` (0 to 1)."""
        invented = self.invented
        rest = max(0.0, 1 - sum(self.mix.values()))
        return {self.split: rest * (1 - invented), "invented": rest * invented, **self.mix}

    def batch_sizes(self, on_gpu: OnGpu, seconds: float) -> tuple[int, int]:
        """Slots, and minibatches. A longer run can afford fewer, less noisy steps."""
        if on_gpu == "everything":
            # At 100M ticks a second, about 8,000 steps or more.
            slots, minibatches = 2 ** round(math.log2(min(max(400 * seconds, 1024), 32768))), 8
        elif on_gpu == "network":
            slots, minibatches = 2048, 8  # smaller batches leave the cores waiting on transfers
        else:
            slots, minibatches = 512 if seconds < 300 else 1024, 8 if seconds < 1200 else 4
        slots, minibatches = self.slots or slots, self.minibatches or minibatches
        return math.ceil(slots / minibatches) * minibatches, minibatches

    def require_whole_segments(self, trial_ticks: int) -> None:
        if (decisions := trial_ticks / rules.TICKS_PER_DECISION) % self.segment:
            raise RoverError(
                f"--segment ({self.segment}) must divide a trial's {decisions:g} decisions"
            )

    def validate(self) -> None:
        for name, (low, high) in _LIMITS.items():
            if not (name == "seconds" and self.ticks is not None and self.seconds == math.inf):
                require_between(name, getattr(self, name), low, high)
        for name, share in self.mix.items():
            require_between(f"mix {name}", share, 0, 1)
            with suppress(ImportError):  # without numba, the run says that it plays none of them
                from rover.sim.biomes.splits import require_custom

                require_custom(name)
        if sum(self.mix.values()) > 1 + 1e-9:
            raise RoverError(f"--mix gives out more than all of the trials: {self.mix}")
        require_device(self.device, "auto", "cpu")


_LIMITS = {
    "seconds": (1, math.inf),
    "ticks": (1, 10**15),
    "seed": (0, 2**63 - 1),
    "workers": (1, 256),
    "exports": (2, 10**4),
    "invented": (0, 0.9),
    "slots": (1, 2**16),
    "segment": (1, math.inf),
    "minibatches": (1, 256),
    "epochs": (1, 64),
    "progress_pay": (0, math.inf),
    "crash_cost": (0, math.inf),
    "crash_share": (0, math.inf),
    "early_charge": (0, 1),
    "battery_reserve": (0, math.inf),
    "energy_price": (0, math.inf),
    "gamma": (0, 0.9999),
    "gae_lambda": (0, 1),
    "clip": (0, 1),
    "value_weight": (0, math.inf),
    "exploration": (0, 1),
    "muon_rate": (0, 1),
    "adam_rate": (0, 1),
    "weight_decay": (0, 1),
}
