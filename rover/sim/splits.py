"""Which biomes lie between the anchors, for training and for tests of transfer."""

from functools import cache

from rover.errors import RoverError
from rover.sim.biome import Biome
from rover.sim.biomes import TRAINING
from rover.sim.invent import invent

UNSEEN_SEED, UNSEEN_COUNT = 12, 48  # frozen: reported on, never trained on
INVENTED_SEED, INVENTED_COUNT = 777, 512  # mixed into training
# The three Collapses are near copies, so they are left out together.
FOLDS = {
    "fold-a": ("Collapse A", "Collapse B", "Collapse C", "Gusts"),
    "fold-b": ("Lift", "Bog", "Slow trap", "Heavy"),
    "fold-c": ("Gaps", "Frost", "Hot pool", "Fast trap"),
}


@cache
def pool_of(split: str) -> tuple[Biome, ...]:
    """`train`, `unseen`, `invented`, a fold (`fold-a`), or the rest (`without-fold-a`)."""
    if split == "invented":
        return invent(INVENTED_COUNT, INVENTED_SEED)
    if split == "train":
        return TRAINING
    if split == "unseen":
        return invent(UNSEEN_COUNT, UNSEEN_SEED)
    fold = split.removeprefix("without-")
    if fold not in FOLDS:
        raise RoverError(f"unknown split {split!r}: choose train, unseen or one of {list(FOLDS)}")
    return tuple(biome for biome in TRAINING if (biome.name in FOLDS[fold]) == (fold == split))
