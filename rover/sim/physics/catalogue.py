"""Packs biomes into the tables that kernels read."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rover.sim.biome import Biome, Effect
from rover.sim.formula import EXTENDED, MAX_VALUES, ROW, Row, Signal, to_rows
from rover.sim.physics.kernel import Table
from rover.sim.physics.state import BIOME, DRAWN, EFFECT

_OUTPUTS = {signal: signal.name.lower() for signal in Signal if signal >= Signal.PUSH}


class Catalogue(NamedTuple):
    """The biomes of a family of courses. First the anchors, then those that lie between them."""

    biomes: Table
    effects: Table
    rows: Table
    signals: Table  # where formulas are worked out; nothing in it outlives a tick


def _rows_of(effect: Effect) -> list[Row]:
    values = {signal: getattr(effect, name) for signal, name in _OUTPUTS.items()}
    return to_rows({signal: value for signal, value in values.items() if value})


def pack(biomes: Sequence[Biome], first_effect: int = 0, first_row: int = 0) -> Catalogue:
    """Tables that are to stand at `first_effect` and `first_row` of larger ones."""
    table = np.zeros(len(biomes), BIOME)
    effects: list[tuple[float, float, int, tuple[int, int]]] = []
    rows: list[Row] = []
    for entry, biome in zip(table, biomes, strict=True):
        for name in (*DRAWN.split(), "rut_per_sink", "rut_per_viscosity", "rut_threshold"):
            entry[name] = getattr(biome, name)
        entry["liquid"], entry["ledges"] = biome.liquid, biome.ledges
        for name in ("period", "window", "offset"):
            entry[name] = getattr(biome.clock, name)
        for index, factor in enumerate(biome.relief):
            entry["relief"][index] = factor
        first_of_biome = len(rows)
        for part in ("on_wheels", "on_body"):
            first_of_part = len(effects)
            for effect in getattr(biome, part):
                start = first_row + len(rows)
                rows += _rows_of(effect)
                span = (start, first_row + len(rows))
                effects.append((effect.faster_than, effect.up_to, effect.when, span))
            entry[part] = (first_effect + first_of_part, first_effect + len(effects))
        used = (signal for _, _, *signals, _, _ in rows[first_of_biome:] for signal in signals)
        entry["extended"] = not EXTENDED.isdisjoint(used)
    return Catalogue(table, np.array(effects, EFFECT), np.array(rows, ROW), np.zeros(MAX_VALUES))
