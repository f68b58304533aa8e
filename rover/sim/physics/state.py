"""The layout of everything that kernels read and write, as structured dtypes."""

from enum import IntEnum
from typing import Any

import numpy as np

from rover import rules

TICK = 1.0 / rules.TICKS_PER_SECOND  # s
NODES = 4096
NODE_SPACING = 0.25  # m
ZONES = 14
MAX_GAPS = 32  # one every 25 m of the course


class Ending(IntEnum):
    """Why an attempt ended. Where several hold on one tick, the first counts."""

    NONE = 0
    FINISH = 1
    BAD_LANDING = 2
    ROLLOVER = 3
    FALL = 4
    BATTERY = 5
    STUCK = 6
    TIME = 7


def record(
    *nested: Any, floats: str = "", integers: str = "", flags: str = ""
) -> np.dtype[np.void]:
    kinds = (("f8", floats), ("i8", integers), ("?", flags))
    fields = [(name, kind) for kind, names in kinds for name in names.split()]
    return np.dtype([*fields, *nested], align=True)


# Fields of `Biome` that each zone draws for itself.
DRAWN = (
    "grip gravity ambient transfer solar drain_factor wind viscosity sink crawl rut "
    "scan_cost scan_reach"
)

# Effects and formula rows are stored in one table each, and referred to by [start, stop).
SPAN = record(integers="start stop")
EFFECT = record(("rows", SPAN), floats="faster_than up_to", integers="when")
BIOME = record(
    *[(name, "f8", (2,)) for name in DRAWN.split()],
    ("relief", "f8", (4, 2)),
    ("on_wheels", SPAN),
    ("on_body", SPAN),
    floats="rut_per_sink rut_per_viscosity rut_threshold",
    integers="period window offset",
    flags="liquid ledges extended",
)

ZONE = record(
    floats=f"start end water_level {DRAWN} rut_threshold "
    "basin_depth surprise_strength surprise_phase spent",
    # Battery `spent`, `exits` and `failures` add up over the trial. `cause` is the last failure's.
    integers="biome surprise_shape exits failures cause",
    flags="liquid",
)
GAP = record(floats="start width ramp_length ramp_height", integers="zone")
WORLD = record(
    ("random_state", "u8"),
    ("zones", ZONE, (ZONES,)),
    ("gaps", GAP, (MAX_GAPS,)),
    ("heights", "f4", (NODES,)),
    ("void", "u1", (NODES,)),
    floats="amplitude roughness",
    integers="craters steps gap_count",
)

# The nodes [first, stop) that one thread builds, and its copy of the world's random stream.
PART = record(("random_state", "u8"), integers="first stop")

WHEEL = record(
    floats="x y vx vy spin slip load penetration contact_x share mount_offset "
    "arm_x arm_y mount_x mount_y mount_vx mount_vy",
    flags="touching",
)
ROVER = record(
    ("front", WHEEL),
    ("rear", WHEEL),
    floats="x y pitch vx vy pitch_rate cos_pitch sin_pitch "
    # Sums over the current tick.
    "force_x force_y torque cost scan_cost reward hull_impact "
    "surge heave pitch_acceleration gravity throttle "
    "clutch rpm load_factor fuel_rate temperature ambient "
    "battery panel solar_gain scan_reach mark buildup",
    integers="tick trial_ticks zone entry_tick word controls pressed "
    "gear drive_mode shift_request request_ticks shift_cooldown lug_ticks "
    "scan_ticks scan_cooldown airborne_ticks mark_ticks ending",
    flags="running overheated heating wants_charge immobilised charging "
    "hull_front hull_belly hull_rear has_landed bad_landing",
)
