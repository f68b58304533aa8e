"""Which biomes lie between the anchors, for training and for tests of transfer."""

from functools import cache
from itertools import islice

from rover.sim import compose, custom
from rover.sim.biome import Biome
from rover.sim.biomes import biome_checks, novel_closed, novel_open, screen
from rover.sim.biomes.invent import invent
from rover.sim.biomes.known import ANCHORS, TRAINING
from rover.sim.physics.kernel import Table
from rover.system.errors import RoverError, nearest
from rover.trials.simulator import Integers
from rover.trials.worlds import OPEN

UNSEEN_SEED, UNSEEN_COUNT = 12, 48  # frozen: reported on, never trained on
INVENTED_COUNT = 256  # from the generator that training draws from, with a seed of their own
# The three Collapses are near copies, so they are left out together.
FOLDS = {
    "fold-a": ("Collapse A", "Collapse B", "Collapse C", "Gusts"),
    "fold-b": ("Lift", "Bog", "Slow trap", "Heavy"),
    "fold-c": ("Gaps", "Frost", "Hot pool", "Fast trap"),
}
# Frozen too, and from no generator. `novel-closed`, and so `novel`, is for final reports.
DESIGNED = {
    "screen": screen.BIOMES,
    "novel": novel_open.BIOMES + novel_closed.BIOMES,
    OPEN: novel_open.BIOMES,
    "novel-closed": novel_closed.BIOMES,
}
BUILT_IN = (
    "train",
    "unseen",
    "invented",
    *DESIGNED,
    *FOLDS,
    *(f"without-{fold}" for fold in FOLDS),
)


def require_split(split: str) -> None:
    if clash := custom.POOLS.keys() & set(BUILT_IN):
        raise RoverError(f"rover/sim/custom.py: the name {clash.pop()!r} is a built-in split's")
    if split not in (names := (*BUILT_IN, *custom.POOLS)):
        raise RoverError(
            f"unknown split {split!r}: did you mean {nearest(split, names)!r}? "
            f"The splits are {', '.join(names)}"
        )


def require_custom(name: str) -> None:
    if name not in (*custom.POOLS, OPEN):
        hint = f"did you mean {nearest(name, custom.POOLS)!r}?" if custom.POOLS else "it has none"
        raise RoverError(f"--mix takes the pools of rover/sim/custom.py, not {name!r}: {hint}")
    training_pool(name)


@cache
def training_pool(split: str) -> tuple[Biome, ...]:
    """`pool_of`, unless it holds a hazard of a frozen split, under whatever name."""
    for frozen in ("screen", "novel", "unseen") if split != OPEN else ():
        hazards = {effect for one in pool_of(frozen) for effect in (*one.on_body, *one.on_wheels)}
        for biome in pool_of(split):
            if not hazards.isdisjoint((*biome.on_body, *biome.on_wheels)):
                raise RoverError(
                    f"{biome.name!r} in {split!r} has a hazard of the {frozen} split, "
                    "which is never trained on"
                )
    return pool_of(split)


@cache
def pool_of(split: str) -> tuple[Biome, ...]:
    """One of `BUILT_IN`, or a pool of `custom.py`, which is checked for mistakes."""
    require_split(split)
    if split in custom.POOLS:
        pool = custom.POOLS[split]
        if not (isinstance(pool, list | tuple) and {type(one) for one in pool} == {Biome}):
            raise RoverError(f"rover/sim/custom.py: {split!r} must be a list of one or more biomes")
        for biome in pool:
            biome_checks.check(biome)
        return tuple(pool)
    if split in DESIGNED:
        return DESIGNED[split]
    if split == "invented":
        return tuple(islice(compose.stream(-1), INVENTED_COUNT))
    if split == "train":
        return TRAINING
    if split == "unseen":
        return invent(UNSEEN_COUNT, UNSEEN_SEED)
    fold = split.removeprefix("without-")
    return tuple(biome for biome in TRAINING if (biome.name in FOLDS[fold]) == (fold == split))


def zones_crossed(zones: Table) -> tuple[Integers, Integers]:
    """How often each trial crossed a zone of the split, and entered one.

    Each attempt counts. Anchors do not, nor does the zone that the clock cut short. A flat battery
    counts against the zone that took the most of it.
    """
    of_split = zones["biome"] >= len(ANCHORS)
    crossed, failed = ((zones[name] * of_split).sum(axis=1) for name in ("exits", "failures"))
    return crossed, crossed + failed
