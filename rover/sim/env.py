"""Gymnasium environments over the embedded simulator. Importing this registers `MarsRover-v0`.

A step is one decision, and an episode is one trial, with respawns inside it. The reward is the
contest's previous-reward signal; the score so far is `info["score"]`.
"""

import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.utils import seeding
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from numpy.typing import ArrayLike, NDArray

from rover import rules
from rover.sim.biomes.splits import pool_of
from rover.sim.core import EmbeddedSimulator, Pools
from rover.sim.display.readout import cause, macro_name
from rover.system.files import policy_file
from rover.trials import worlds
from rover.trials.runner import Outcome, TrialRunner
from rover.trials.simulator import Flags, Floats, Integers

if TYPE_CHECKING:
    from rover.sim.display.scene import Scene

Info = dict[str, Any]
Frame = NDArray[np.uint8]
ACTIONS = tuple(map(macro_name, rules.MACROS))  # the name of each
SENSOR_BOUND = 100.0
TRIAL_DECISIONS = rules.TRIAL_TICKS // rules.TICKS_PER_DECISION
RENDER_FPS = rules.TICKS_PER_SECOND / rules.TICKS_PER_DECISION
MAP_STEP = 200.0  # m; a frame's map grows by this much when the record leaves it
_NO_MODE = 'render() draws nothing unless made with render_mode="rgb_array"'


class Trials:
    """What the environments share: a trial in each slot, its checks, and its pictures."""

    def __init__(self, slots: int, split: str) -> None:
        _require_positive("num_envs", slots)
        self._simulator = EmbeddedSimulator(slots, Pools(pool_of(split)))
        self.runner, self.started = TrialRunner(self._simulator), False
        self.observation_space = spaces.Box(-SENSOR_BOUND, SENSOR_BOUND, (rules.OBS_DIM,))
        self.action_space: spaces.Discrete[np.int64] = spaces.Discrete(len(rules.MACROS))
        self._worlds = worlds.TRAINING if split == "train" else worlds.REPORT
        self._scene: Scene | None = None
        self._no_endings = np.full(slots, "", object)

    def start(
        self, slots: Integers, generators: Sequence[np.random.Generator], options: Info | None
    ) -> None:
        """Each of `slots` plays the world in `options`, or else one from its generator."""
        if len(slots) < self.runner.slots:
            self._require_started("resetting some of the slots")
        chosen = (options or {}).get("world")
        if chosen is None:
            chosen = [worlds.draw(self._worlds, generator, 1)[0] for generator in generators]
        else:
            chosen = self._whole_numbers("world", chosen, worlds.TRAINING.stop, or_one=True)
            chosen = np.broadcast_to(chosen, self.runner.slots)[slots]
        self.runner.start_trials(chosen, slots)
        self.started = True

    def step(self, actions: ArrayLike) -> Outcome:
        self._require_started("step()")
        return self.runner.step(self._whole_numbers("actions", actions, len(rules.MACROS)))

    def info(self) -> Info:
        runner, endings = self.runner, self._no_endings.copy()
        for slot in runner.attempt_start.nonzero()[0].tolist():
            if runner.ticks[slot]:
                endings[slot] = cause(self._simulator, slot)
        return {
            "score": runner.scores,
            "elapsed": runner.elapsed,
            "attempt_start": runner.attempt_start.copy(),
            "ending": endings,
            "world": runner.worlds.copy(),
        }

    def frame(self, slot: int) -> Frame:
        from rover.sim.display.scene import Moment, Scene

        self._require_started("render()")
        moment = Moment.of(self.runner, slot)
        farthest = MAP_STEP * math.ceil(moment.record / MAP_STEP)
        self._scene = self._scene or Scene(self._simulator)
        return np.array(self._scene.draw(moment, farthest))

    def _require_started(self, call: str) -> None:
        if not self.started:
            raise gymnasium.error.ResetNeeded(f"call reset() before {call}")

    def _whole_numbers(self, name: str, given: Any, stop: int, or_one: bool = False) -> Integers:
        """Kernels check no bounds."""
        values, slots = np.asarray(given), self.runner.slots
        fits = values.shape == (slots,) or (or_one and values.shape == ())
        if not (fits and values.dtype.kind in "iu" and values.min() >= 0 and values.max() < stop):
            raise ValueError(
                f"{name} must be integers from 0 to {stop - 1}, of shape ({slots},), not {given!r}"
            )
        return values


def _require_positive(name: str, count: object) -> None:
    if not isinstance(count, int | np.integer) or count < 1:
        raise ValueError(f"{name} must be a positive integer, not {count!r}")


def checked_mode(render_mode: str | None, modes: list[str]) -> str | None:
    if render_mode not in (None, *modes):
        raise ValueError(f"render_mode must be None or one of {modes}, not {render_mode!r}")
    return render_mode


class RoverEnv(gymnasium.Env[Floats, np.int64]):
    """`gymnasium.make` adds `max_episode_steps` and the other render modes, as wrappers."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": RENDER_FPS}  # noqa: RUF012

    def __init__(self, split: str = "train", render_mode: str | None = None) -> None:
        self.render_mode = checked_mode(render_mode, ["rgb_array"])
        self.trials = Trials(1, split)
        self.observation_space = self.trials.observation_space
        self.action_space = self.trials.action_space

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Floats, Info]:
        """`options={"world": ...}` plays the given world."""
        super().reset(seed=seed)
        self.trials.start(np.arange(1), [self.np_random], options)
        return self.trials.runner.obs[0].copy(), self._info()

    def step(self, action: np.int64) -> tuple[Floats, float, bool, bool, Info]:
        runner = self.trials.runner
        if runner.ticks[0] >= rules.TRIAL_TICKS:
            self.reset()
        else:
            self.trials.step([action])
        reward, truncated = float(runner.previous_reward[0]), bool(runner.trial_over[0])
        return runner.obs[0].copy(), reward, False, truncated, self._info()

    def render(self) -> Any:
        if self.render_mode is None:
            gymnasium.logger.warn(_NO_MODE)
            return None
        return self.trials.frame(0)

    def _info(self) -> Info:
        return {name: values.item() for name, values in self.trials.info().items()}


class RoverVectorEnv(VectorEnv[Any, Any, Any]):
    """Plays as a `SyncVectorEnv` of `RoverEnv`s does, with one simulator for all slots."""

    metadata = RoverEnv.metadata | {
        "render_modes": ["rgb_array", "rgb_array_list"],
        "autoreset_mode": AutoresetMode.NEXT_STEP,
    }

    def __init__(
        self,
        num_envs: int = 1,
        split: str = "train",
        render_mode: str | None = None,
        max_episode_steps: int | None = None,
    ) -> None:
        steps = TRIAL_DECISIONS
        if max_episode_steps is not None and max_episode_steps != -1:  # `make`'s "no limit"
            steps = max_episode_steps
        _require_positive("max_episode_steps", steps)
        self.num_envs = num_envs
        self.render_mode = checked_mode(render_mode, self.metadata["render_modes"])
        self.trials = Trials(num_envs, split)
        self._last_tick = min(int(steps), TRIAL_DECISIONS) * rules.TICKS_PER_DECISION
        self._generators: dict[int, np.random.Generator] = {}  # of the slots that have had a seed
        self._frames: list[list[Frame]] = [[] for _ in range(num_envs)]
        self.single_observation_space = self.trials.observation_space
        self.single_action_space = self.trials.action_space
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)

    def reset(
        self, *, seed: int | Sequence[int | None] | None = None, options: Info | None = None
    ) -> tuple[Floats, Info]:
        """Slot `i` gets the seed `seed + i`, or `seed[i]`.

        `options` may hold `reset_mask`, the slots to reset, and `world`, for all or for each.
        """
        # Not popped: Gymnasium's wrappers read the mask after this call.
        mask = np.asarray((options or {}).get("reset_mask", np.ones(self.num_envs, bool)))
        if mask.shape != (self.num_envs,) or mask.dtype != bool or not mask.any():
            raise ValueError(f"reset_mask must be {self.num_envs} bools, one at least True: {mask}")
        if not isinstance(seed, Sequence | np.ndarray):
            super().reset(seed=seed)
            seed = [None] * self.num_envs if seed is None else range(seed, seed + self.num_envs)
        if len(seed) != self.num_envs:
            raise ValueError(f"seed must be one seed or {self.num_envs}, not {len(seed)}")
        slots = np.flatnonzero(mask)
        seeded = (slot for slot in slots.tolist() if seed[slot] is not None)
        self._generators |= {slot: seeding.np_random(seed[slot])[0] for slot in seeded}
        self._start(slots, options)
        self._collect_frames(slots.tolist())
        return self.trials.runner.obs.copy(), self._info(mask)

    def step(self, actions: ArrayLike) -> tuple[Floats, Floats, Flags, Flags, Info]:
        runner = self.trials.runner
        ended = (runner.ticks >= self._last_tick).nonzero()[0]
        self.trials.step(actions)  # a hold moves every slot, and a new trial keeps nothing of it
        if len(ended):
            self._start(ended)
        self._collect_frames(range(self.num_envs))
        terminated, truncated = np.zeros(self.num_envs, bool), runner.ticks >= self._last_tick
        rewards, info = runner.previous_reward.copy(), self._info(~terminated)
        return runner.obs.copy(), rewards, terminated, truncated, info

    def render(self) -> tuple[Any, ...] | None:
        """A frame for each slot. With `rgb_array_list`, all since its reset or the last call."""
        if self.render_mode is None:
            gymnasium.logger.warn(_NO_MODE)
            return None
        if self.render_mode == "rgb_array":
            return tuple(map(self.trials.frame, range(self.num_envs)))
        collected, self._frames = self._frames, [[] for _ in self._frames]
        return tuple(collected)

    def _start(self, slots: Integers, options: Info | None = None) -> None:
        generators = [self._generators.get(slot, self.np_random) for slot in slots.tolist()]
        self.trials.start(slots, generators, options)
        for slot in slots.tolist():
            self._frames[slot].clear()

    def _collect_frames(self, slots: Sequence[int]) -> None:
        if self.render_mode == "rgb_array_list":
            for slot in slots:
                self._frames[slot].append(self.trials.frame(slot))

    def _info(self, mask: Flags) -> Info:
        info = self.trials.info()
        return info | {f"_{name}": mask.copy() for name in info}


def load_policy(path: str | Path, env: Any) -> Callable[[], Any]:
    """A function that gives `env`'s next action, as a weights file plays on the leaderboard.

    Call it once before each step. It has a memory for each slot, which a new trial clears.
    """
    from rover import weights  # these load torch
    from rover.trials import scoring

    runner = env.unwrapped.trials.runner
    driver = scoring.PolicyDriver(weights.load(policy_file(Path(path).expanduser()), runner.spec))
    return lambda: driver(runner)[0 if isinstance(env, gymnasium.Env) else ...]


gymnasium.register(
    "MarsRover-v0",
    entry_point=f"{__name__}:RoverEnv",
    vector_entry_point=f"{__name__}:RoverVectorEnv",
    max_episode_steps=TRIAL_DECISIONS,
)
