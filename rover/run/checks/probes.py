"""What this machine offers. Each question is put in a child, so a fault costs only the answer."""

import itertools
import logging
import math
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import torch

from agent import Agent
from rover import rules
from rover.run.checks import agreement
from rover.run.checks.gpu_check import require_sound_and_faster
from rover.run.job import CONTEST, GPU, GPU_SIMULATOR, INVENTED
from rover.system.errors import RoverError
from rover.system.processes import isolated
from rover.system.shortfalls import shortfalls
from rover.training.envs import Simulators, least_known_share
from rover.training.fast_gru import FastGRU, matmul_dtype
from rover.training.reward import shows_energy
from rover.training.settings import Settings
from rover.trials import contest
from rover.trials.courses import choose_simulator
from rover.trials.restarting import RestartingSimulator
from rover.trials.simulator import Spec

log = logging.getLogger(__name__)
Cancelled = Callable[[], bool]

OPEN_SECONDS = 4.0  # for the first try; each later one gets as much again
PATIENCE_SECONDS = 300.0
SHORTEST_MIXED_BUDGET = 120.0  # s; in less, comparing the simulators costs too much
AGREEMENT_SECONDS = 180.0
GPU_SECONDS = 60.0
GPU_SIMULATOR_SECONDS = 180.0  # with time to compile its kernels and the CPU's


def find_simulator(settings: Settings, cancelled: Cancelled) -> tuple[Simulators, bool]:
    """The one that chooses the export, and whether its reward shows the energy spent."""
    if choose_simulator(settings.simulator) == "embedded":
        if not settings.simulator:
            shortfalls.note(CONTEST, "not installed")
        return Simulators(Spec(), have_drain=True), True

    def describe() -> tuple[Spec, bool, bool]:
        simulator = contest.ContestSimulator(4, settings.split)
        contest.check_network(simulator.spec)
        return simulator.spec, *shows_energy(simulator)

    # An unattended run is better off on the embedded simulator than with no policy.
    may_do_without = settings.on_platform and settings.simulator is None
    patience = min(PATIENCE_SECONDS, settings.seconds / (4 if may_do_without else 1))
    give_up, mismatches = time.monotonic() + patience, 0
    for tries in itertools.count(1):
        try:
            spec, has_energy, have_drain = isolated(describe, tries * OPEN_SECONDS, cancelled)
            break
        except RoverError as error:
            mismatches += isinstance(error, contest.Mismatch)
            if cancelled() or time.monotonic() > give_up or (mismatches > 2 and not may_do_without):
                if not may_do_without:
                    raise RoverError(f"the contest's simulator cannot be used: {error}") from error
                log.warning("THE CONTEST'S SIMULATOR CANNOT BE USED, so ours stands in: %s", error)
                shortfalls.note(CONTEST, error)
                return Simulators(Spec(), have_drain=True), True
            if tries.bit_count() == 1:
                log.warning("Trying the contest's simulator again, since: %s", error)
            time.sleep(min(0.1 * tries, 0.5))
    if not have_drain:
        shortfalls.note(
            "the battery's drain and charge", "the sensors do not show them", fault=False
        )
    opener = partial(RestartingSimulator, contest.ContestSimulator, spec)
    return Simulators(spec, opener, embedded=False, have_drain=have_drain), has_energy


def add_embedded(simulators: Simulators, settings: Settings, cancelled: Cancelled) -> Simulators:
    """Let embedded worlds join the contest's, if the two agree."""
    if not simulators.open_contest or least_known_share(settings) == 1:
        return simulators
    reason: object = "the budget is too short to compare it with the embedded one"
    seconds = math.inf if settings.rehearse else settings.seconds
    give_up = time.monotonic() + min(AGREEMENT_SECONDS, seconds / 3)
    compare = partial(agreement.differing_sensors, simulators.open_contest)
    # Twice, since one passing fault should not cost the whole run its invented biomes.
    for _ in range(2 if seconds >= SHORTEST_MIXED_BUDGET or settings.mix else 0):
        try:
            hidden = isolated(compare, give_up - time.monotonic(), cancelled)
        except agreement.Disagreement as error:
            reason = error
        except RoverError as error:
            reason = f"comparing it with the embedded one failed: {error}"
        else:
            but = f", once the sensors {list(hidden)} are hidden from the policy" * bool(hidden)
            log.info("The simulators agree%s, so invented biomes join the contest's.", but)
            if hidden:
                shortfalls.note(f"the sensors {list(hidden)}", "they disagree", fault=False)
            return replace(simulators, embedded=True, hidden_sensors=hidden)
        if cancelled() or time.monotonic() > give_up:
            break
    if any(settings.mix.values()) and not settings.on_platform:
        raise RoverError(
            f"--mix cannot be played beside the contest's simulator, since {reason}: "
            "give --simulator embedded"
        )
    log.warning("Training on the contest's simulator alone, since %s.", reason)
    shortfalls.note(INVENTED, reason)
    return simulators


def count_gpus(settings: Settings, cancelled: Cancelled) -> int:
    """Where NVML is missing, torch starts CUDA to count, and no later fork could use it."""
    count = 0
    try:
        if settings.device != "cpu":
            count = isolated(torch.cuda.device_count, GPU_SECONDS, cancelled)
    except RoverError as error:
        shortfalls.note(GPU, error)
    if settings.device.startswith("cuda") and not count and not settings.on_platform:
        raise RoverError(f"--device {settings.device}: no usable GPU was found")
    return count


def choose_device(
    settings: Settings, simulators: Simulators, cores: int, cancelled: Cancelled
) -> tuple[str, Simulators]:
    """The network's device, and the simulators with the embedded one there too if it can be."""
    if settings.device != "cpu" and count_gpus(settings, cancelled) == 0:
        log.info("No usable GPU was found, so training will use the CPU.")
        shortfalls.note("a GPU", "none was found", fault=False)
        return "cpu", simulators
    device = "cuda" if settings.device == "auto" else settings.device
    if simulates_on(device, simulators, cores, cancelled):
        return device, replace(simulators, on_gpu=True)
    if settings.device != "auto":
        return device, simulators
    try:
        isolated(partial(_require_faster_gpu, settings.precision, cores), GPU_SECONDS, cancelled)
    except RoverError as error:
        log.warning("Training will use the CPU and not the GPU, since %s.", error)
        shortfalls.note(GPU, error)
        return "cpu", simulators
    return device, simulators


def simulates_on(device: str, simulators: Simulators, cores: int, cancelled: Cancelled) -> bool:
    if device == "cpu" or not simulators.embedded:
        return False
    try:
        isolated(partial(require_sound_and_faster, device, cores), GPU_SIMULATOR_SECONDS, cancelled)
    except RoverError as error:
        log.warning("The embedded simulator will not run on the GPU, since %s.", error)
        shortfalls.note(GPU_SIMULATOR, error)
        return False
    return True


def _require_faster_gpu(precision: str, cores: int) -> None:
    on_gpu = _seconds_per_decision(torch.device("cuda"), precision, 2048)
    on_cores = _seconds_per_decision(torch.device("cpu"), precision, 128) / cores
    if on_gpu >= on_cores:
        raise RoverError(f"it takes {on_gpu * 1e6:.2f} µs a decision, against {on_cores * 1e6:.2f}")


def _seconds_per_decision(device: torch.device, precision: str, slots: int) -> float:
    steps, agent = 8, Agent(rules.OBS_DIM, len(rules.MACROS)).to(device)
    gru = FastGRU(agent, steps, slots, matmul_dtype(precision, device))
    inputs, times = torch.randn(steps, slots, agent.input_dim, device=device), []
    for _ in range(5):
        start = time.perf_counter()
        total = gru(inputs, agent.initial(slots, device)).sum()
        torch.autograd.grad(total, agent.gru.weight_hh)[0].sum().item()
        times.append(time.perf_counter() - start)
    return sorted(times)[2] / (steps * slots)
