"""Which biomes lie between the anchors, for training and for tests of transfer."""

from functools import cache

from rover.errors import RoverError
from rover.sim.biome import Biome
from rover.sim.biomes import TRAINING
from rover.sim.invent import invent

UNSEEN_SEED, UNSEEN_COUNT = 12, 48  # frozen: reported on, never trained on
# The three Collapses are near copies, so they are left out together.
FOLDS = {
    "fold-a": ("Collapse A", "Collapse B", "Collapse C", "Gusts"),
    "fold-b": ("Lift", "Bog", "Slow trap", "Heavy"),
    "fold-c": ("Gaps", "Frost", "Hot pool", "Fast trap"),
}


@cache
def pool_of(split: str) -> tuple[Biome, ...]:
    """`train`, `unseen`, a fold's four biomes (`fold-a`), or the other eight (`without-fold-a`)."""
    if "+" in split:
        known, count = split.split("+")
        base = pool_of(known)
        return base * (int(count) // len(base)) + invent(96, 777)
    if split == "train":
        return TRAINING
    if split == "unseen":
        return invent(UNSEEN_COUNT, UNSEEN_SEED)
    fold = split.removeprefix("without-")
    if fold not in FOLDS:
        raise RoverError(f"unknown split {split!r}: choose train, unseen or one of {list(FOLDS)}")
    return tuple(biome for biome in TRAINING if (biome.name in FOLDS[fold]) == (fold == split))
