"""A replay as CSV, with a row for each decision."""

import csv
from collections.abc import Mapping, Sequence
from pathlib import Path

from rover import rules
from rover.report.decisions import Decision
from rover.sim.display.readout import engine_state, macro_name
from rover.sim.physics.sensors import PROFILE_DISTANCES, SURVEY_DISTANCES, Sensor

_WHEEL, _AXLES = ("touching", "slip", "load"), ("front", "rear")
_PROFILE = [f"{distance:g}m" for distance in PROFILE_DISTANCES]
_BLOCKS: dict[Sensor, Sequence[str]] = {
    Sensor.FRONT_WHEEL: _WHEEL,
    Sensor.REAR_WHEEL: _WHEEL,
    Sensor.LIDAR_HEIGHTS: _PROFILE,
    Sensor.LIDAR_SLOPES: _PROFILE,
    Sensor.LIDAR_SURVEY: [
        f"{distance:g}m_{part}"
        for distance in SURVEY_DISTANCES
        for part in ("flatness", "height", "roughness")
    ],
    Sensor.ACCELERATION: ("forward", "up", "pitch"),
    Sensor.HULL_CONTACT: ("front", "belly", "rear"),
    Sensor.SPIN: _AXLES,
    Sensor.COMPRESSION: _AXLES,
}
# By slot. The other slots are always 0.
SENSOR_COLUMNS = {
    sensor + offset: f"sensor_{sensor.name.lower()}_{part}".rstrip("_")
    for sensor in Sensor
    for offset, part in enumerate(_BLOCKS.get(sensor, [""]))
}
ACTION_COLUMNS = [
    "p_" + macro_name(word).replace(" + ", "_").replace(" ", "_") for word in rules.MACROS
]


def _as_text(name: str) -> str:
    """A spreadsheet reads `=1+1` as a formula and `3-4` as a date, unless an apostrophe leads."""
    return name if name[:1].isalpha() else f"'{name}"


def _row(decision: Decision) -> Mapping[str, object]:
    before = decision.before
    numbers = {"value": decision.value}
    numbers |= zip(ACTION_COLUMNS, decision.probabilities, strict=True)
    numbers |= {name: decision.sensors[slot] for slot, name in SENSOR_COLUMNS.items()}
    hazards = {f"hazard_{name}": f"{value:.6g}" for name, value in decision.hazards.items()}
    row = {
        "seconds": f"{before.seconds:.3f}",
        "attempt": before.attempt,
        "x": f"{before.rover['x']:.3f}",
        "biome": _as_text(decision.biome),
        "action": macro_name(decision.after.word),
        "failure": decision.failure.cause if decision.failure else "",
    } | {name: f"{number:.6g}" for name, number in numbers.items()}
    return row | {"engine": engine_state(before.rover)} | hazards


def write_csv(path: Path, decisions: Sequence[Decision]) -> None:
    rows = [_row(decision) for decision in decisions]
    # Excel needs a byte-order mark to read UTF-8, and some other readers trip over one.
    is_ascii = all(decision.biome.isascii() for decision in decisions)
    with path.open("w", encoding="ascii" if is_ascii else "utf-8-sig", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
