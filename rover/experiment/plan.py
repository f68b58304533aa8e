"""Checks an experiment before any work, shares out the machine, and names each variant's folder."""

import glob
import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from rover import rules
from rover.experiment import commands, variants
from rover.experiment.options import Options
from rover.experiment.sources import Sources, changed, digest
from rover.experiment.variants import Request
from rover.run import measure, recipe
from rover.run.checkpoint import Checkpoint, checkpoint_path
from rover.system.errors import RoverError, require_between
from rover.system.machine import usable_cores
from rover.training.settings import Settings
from rover.trials import contest
from rover.trials.courses import Courses, SimulatorName, choose_simulator
from rover.trials.statistics import MOST_SEEDS

IDENTITY_NAME = "variant.json"
MOST_TRIALS = 10**6
FINAL_SPLITS = {"contest": ("unseen",), "embedded": ("novel", "novel-closed")}


@dataclass(frozen=True)
class Variant:
    name: str
    flags: str
    folder: Path  # it has a run's folder for each seed
    identity: dict[str, Any]  # all but the seed that decides a run. Its digest names the folder
    settings: Settings
    kept: bool = False  # given as @FOLDER, so it is scored and never trained


@dataclass(frozen=True)
class Plan:
    options: Options
    variants: list[Variant]  # the base first
    simulator: SimulatorName  # that scores
    start: Checkpoint | None
    at_once: int
    sources: Sources
    scorer: str  # a digest of the code that scores
    mix: dict[str, float]  # the pools of all variants
    shares: dict[str, float]  # the splits to score on, and the weight of each in the verdict


def make_plan(options: Options) -> Plan:
    _check_numbers(options)
    start = Checkpoint.load(checkpoint_path(options.start)) if options.start else None
    common = variants.layers("--common", options.common)
    asked = variants.requests(options, common, start)
    simulator = choose_simulator(common[1].get("simulator"))
    for split in options.splits:
        _check_split(
            Courses(simulator, split) if split == "unseen" else measure.courses(split, simulator)
        )

    sources = Sources()
    shared = {
        "code": sources.of_script("train.py"),
        "budget": options.budget,
        "start": options.start and digest(checkpoint_path(options.start).read_bytes()),
    }
    devices = [one.source.device for one in asked if isinstance(one.source, Settings)]
    gpu = any(device != "cpu" for device in devices) and commands.has_gpu()
    cores = usable_cores()
    at_once = options.at_once or (1 if gpu or options.seconds else cores)
    found = []
    for request in asked:
        with variants.blamed_on(f"variant {request.name!r}"):
            if isinstance(request.source, Path):
                found.append(_kept(request, request.source, shared))
                continue
            settings = _placed(request.source, gpu, max(1, cores // at_once))
            values = recipe.values_of(settings)
            values |= {name: getattr(settings, name) for name in recipe.PLACE}
            values = {name: values[name] for name in values if name not in variants.RESERVED}
            init = None if start else _init_digest(settings, sources)
            identity = shared | {"settings": values, "init": init}
            folder = options.output / f"{request.name}-{digest(identity)}"
            found.append(Variant(request.name, request.flags, folder, identity, settings))
    widest = max((one.settings.workers or 1 for one in found if not one.kept), default=1)
    at_once = options.at_once or max(1, min(at_once, cores // widest))
    scorer = digest(sources.of_script("evaluate.py"))
    mix = measure.playable(measure.joint_mix(*(one.settings.mix for one in found)))
    return Plan(
        options,
        found,
        simulator,
        start,
        at_once,
        sources,
        scorer,
        mix,
        _shares(options.splits, mix),
    )


def _shares(splits: tuple[str, ...], mix: dict[str, float]) -> dict[str, float]:
    """The measure's, where the splits that are neither known nor mixed in share the new biomes'."""
    shares = measure.shares(mix)
    new_share, new = shares.pop(measure.NEW_TO_REPORT), [one for one in splits if one not in shares]
    known = {"train": shares.pop("train")}
    return (
        (known if "train" in splits else {}) | {one: new_share / len(new) for one in new} | shares
    )


def outdated(variant: Variant) -> Iterator[tuple[Path, str]]:
    """Folders of this variant with its budget but other code, newest first, and what changed."""
    found = variant.folder.parent.glob(f"{glob.escape(variant.name)}-*/{IDENTITY_NAME}")
    for path in sorted(found, key=lambda path: -path.stat().st_mtime):
        with suppress(RoverError):
            before, now = _read_identity(path.parent), variant.identity
            edited = changed(before["code"], now["code"])
            alike = all(before[part] == now[part] for part in ("budget", "start"))
            if edited and alike and path.parent.name.rpartition("-")[0] == variant.name:
                yield path.parent, ", ".join(edited)


def _check_numbers(options: Options) -> None:
    if options.ticks is not None and options.seconds is not None:
        raise RoverError("give --ticks or --seconds, not both")
    recipe.resolve(options.budget)
    require_between("at_once", options.at_once, 1, 256)
    require_between("trials", options.trials, 1, MOST_TRIALS)
    for flag, values in (("seeds", options.seeds), ("splits", options.splits)):
        if not 0 < len(values) == len(set(values)) <= MOST_SEEDS:
            raise RoverError(f"--{flag} takes from 1 to {MOST_SEEDS} values, each of them once")
    for seed in options.seeds:
        require_between("seeds", seed, 0, 2**63 - 1)


def _check_split(courses: Courses) -> None:
    if courses.split in (*FINAL_SPLITS["embedded"], *FINAL_SPLITS[courses.simulator]):
        raise RoverError(
            f"the held-out split {courses.split!r} is for final reports, never for tuning"
        )
    if courses.simulator == "embedded":
        from rover.sim.biomes.splits import require_split  # it loads numba

        require_split(courses.split)
    elif courses.split not in contest.SPLITS:
        raise RoverError(
            f"the contest's simulator has no split {courses.split!r}: "
            'for ours, give --common="--simulator embedded"'
        )


def _placed(settings: Settings, gpu: bool, share: int) -> Settings:
    """With nothing left for train.py to choose, so that every run of a variant is alike."""
    if settings.device.startswith("cuda") and not gpu:
        raise RoverError(f"--device {settings.device}: no usable GPU was found")
    simulator = choose_simulator(settings.simulator)
    _check_split(Courses(simulator, settings.split))
    device = ("cuda" if gpu else "cpu") if settings.device == "auto" else settings.device
    return replace(settings, device=device, workers=settings.workers or share, simulator=simulator)


def _init_digest(settings: Settings, sources: Sources) -> str | None:
    if settings.init is None:
        return None
    path = settings.init / rules.POLICY_NAME if settings.init.is_dir() else settings.init
    if not path.is_file() or path.stat().st_size > rules.MAX_POLICY_BYTES:
        raise RoverError(f"--init: {path} is not a weights file")
    return sources.of_file(path)


def _kept(request: Request, folder: Path, shared: dict[str, Any]) -> Variant:
    identity = _read_identity(folder)
    if identity["budget"] != shared["budget"]:
        raise RoverError(f"{folder} had the budget {identity['budget']}, not {shared['budget']}")
    if identity["start"] != shared["start"]:
        raise RoverError(f"{folder} was trained from another --start")
    known = identity["settings"].keys() & vars(Settings()).keys()  # earlier code may differ
    settings = Settings(**recipe.typed({name: identity["settings"][name] for name in known}))
    return Variant(request.name, request.flags, folder, identity, settings, kept=True)


def _read_identity(folder: Path) -> dict[str, Any]:
    with suppress(OSError, ValueError):
        identity = json.loads((folder / IDENTITY_NAME).read_bytes())
        if folder.resolve().name.endswith(digest(identity)):
            return dict(identity)
    raise RoverError(f"{folder} is not a variant's folder, with its {IDENTITY_NAME} and its name")
