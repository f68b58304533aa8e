"""Draws the hazards that training practises on. No frozen split uses this file.

A hazard punishes one habit, such as haste or a high gear, and so has a remedy: to give that habit
up. The habit fills the hidden `buildup`, at once or slowly, and the harm grows with that. Where a
rover cannot do without the habit for long, the hazard comes and goes, or builds slowly. The ground
is drawn anew for every zone, so that only its symptoms tell one hazard from another.
"""

import math
import random
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from itertools import count
from typing import Any

from rover.sim import biome as b
from rover.sim.biome import Biome, Effect
from rover.sim.biomes import invent
from rover.sim.formula import Formula, Value, formula, ramp, sin

FAMILIAR_SHARE = 0.25  # recombine the known biomes' hazards, as `invent.py` does
WEATHER_SHARE = 0.15  # of the rest: they punish no habit, and the rover has to make up for them
STRENGTH = 2.2  # on a hazard's main harm; at 1, a policy that ignores it mostly gets through
ONE, DRIVING = formula(1.0), abs(b.throttle)
Harm = dict[str, Value]  # fields of `Effect`; those that begin with "wheel_" act on the wheels


class _Dice(invent.Dice):
    def pick(self, options: Mapping[str, tuple[float, Callable[[], Any]]]) -> tuple[str, Any]:
        """Make one of the named options, by their weights."""
        lot = self.lot() * sum(weight for weight, _ in options.values())
        name = next(name for name, (weight, _) in options.items() if (lot := lot - weight) <= 1e-9)
        return name, options[name][1]()

    def lot(self) -> float:
        return self(0, 1)

    def sign(self) -> int:
        return 1 if self.chance(0.5) else -1

    def over(self, value: Formula, low: float, high: float, width: float) -> Formula:
        """From 0 to 1, as `value` passes a threshold between `low` and `high`."""
        return ramp((value - self(low, high)) / (width * self.scale(0.5, 2)))

    def wave(self, along: Formula, shortest: float, longest: float) -> Formula:
        return sin(2 * math.pi / self.scale(shortest, longest) * along + self(0, 2 * math.pi))

    def shaking(self) -> Formula:
        return self.wave(b.tick, 15, 200) if self.chance(0.6) else self.wave(b.place, 1.5, 10)

    def axles(self) -> Value:
        return 1.0 if self.chance(0.7) else 0.5 + 0.5 * self.sign() * b.axle


def stream(seed: int) -> Iterator[Biome]:
    dice = _Dice(random.Random(f"composed {seed}").getrandbits(64))  # never `unseen`'s stream
    return (_biome(dice, number) for number in count(1))


def _biome(dice: _Dice, number: int) -> Biome:
    ground = _ground(dice)
    if dice.chance(FAMILIAR_SHARE):
        familiar = invent.biome(dice, f"Invented {number}: familiar")
        return replace(familiar, solar=ground.solar, scan_reach=ground.scan_reach)
    name, harms = _weather(dice) if dice.chance(WEATHER_SHARE) else _hazard(dice)
    body: Harm = {}
    wheels: Harm = {}
    for field, size in (item for harm in harms for item in harm.items()):
        fields, field = wheels if "wheel_" in field else body, field.removeprefix("wheel_")
        fields[field] = fields.get(field, 0.0) + size
    if "sinkage" in wheels:
        ground = replace(ground, rut=dice(0.02, 0.06), rut_threshold=0.008)
    on_body, on_wheels = ((Effect(**fields),) * bool(fields) for fields in (body, wheels))  # type: ignore[arg-type]
    return replace(ground, name=f"Invented {number}: {name}", on_body=on_body, on_wheels=on_wheels)


def _ground(dice: _Dice) -> Biome:
    return Biome(
        "",
        grip=(0.6, 1.3) if dice.chance(0.85) else (0.3, 0.7),
        gravity=1.0 if dice.chance(0.7) else (0.55, 1.2),
        ambient=(-105, 35),
        transfer=(0.5, 2),
        solar=(0.2, 3) if dice.chance(0.65) else (0.03, 0.5),
        drain_factor=1.0 if dice.chance(0.6) else (1, 1.6),
        wind=0.0 if dice.chance(0.8) else (-10, 25),
        scan_cost=(0.25, 2.2),
        scan_reach=(7, 24),
    )


def _hazard(dice: _Dice) -> tuple[str, list[Harm]]:
    habits = _habits(dice)
    habit, exposure = dice.pick(habits)
    needed = habit in ("gas", "moving", "not braking")  # no rover gets far without it
    stored = dice.chance(0.5 if needed else 0.25)
    timing, gate, duty = _timing(dice, with_gaps=needed and not stored)
    if habit not in ("haste", "dawdling") and not needed and dice.chance(0.3):
        exposure *= ramp(b.speed / dice(1, 4))  # which gives it a second remedy
    if dice.chance(0.3 if stored else 0.65):
        gate *= ramp((b.place - dice(0, 6)) / dice(5, 28))
    if stored:
        filling, timing = dice.scale(0.1, 0.7), f"{timing} building"
        relief = filling * dice(0.7, 3) * (1 - exposure)
        if dice.chance(0.35):
            remedy, doing = dice.pick(_remedies(dice))
            relief, timing = 0.1 * relief + dice(0.4, 1.5) * doing, f"{timing} until {remedy}"
        build, severity, duty = filling / duty * gate * exposure - relief, b.buildup * b.buildup, 1
    else:
        build, severity = dice.scale(1.5, 30) * (gate * exposure - b.buildup), b.buildup
    kind, harm = dice.pick(_harms(dice, duty))
    harms = [{"build": build}, _times(harm, STRENGTH * severity)]
    if dice.chance(0.45):
        harms.append(_times(dice.pick(_harms(dice, duty))[1], dice(0.1, 0.7) * severity))
    if dice.chance(0.5):  # a sign of the hazard, whatever the rover does
        harms.append(_times(dice.pick(_harms(dice, duty))[1], dice(0.04, 0.16) * gate))
    if "stall" in harm:
        harms.append({"stall": -dice(0.3, 0.9)})
    elif any("stall" in one for one in harms):
        harms.append({"stall": -1.0})
    return f"{habit}, {timing}, {kind}", harms


def _times(harm: Harm, factor: Formula) -> Harm:
    return {field: factor * size for field, size in harm.items()}


def _habits(dice: _Dice) -> dict[str, tuple[float, Callable[[], Formula]]]:
    """Each is 1 where the rover has the habit, and 0 where it does not."""
    over, both = dice.over, 1 - abs(2 * b.front_drive - 1)

    def signed(value: Formula) -> Formula:
        return abs(value) if dice.chance(0.4) else dice.sign() * value

    return {
        "haste": (6, lambda: over(b.speed, 1, 4.2, 1.6)),
        "dawdling": (2, lambda: over(-b.speed, -3.5, -1, 1)),
        "one speed": (1, lambda: ramp(1.6 - abs(b.speed - dice(2.2, 5.5)) / dice(0.4, 0.9))),
        "gas": (4, lambda: DRIVING),
        "moving": (1.5, lambda: over(b.speed, 0.15, 0.7, 1)),
        "not braking": (0.4, lambda: 1 - b.brake),
        "coasting": (0.3, lambda: 1 - DRIVING),
        "braking": (0.2, lambda: b.brake),
        "high gear": (1.5, lambda: over(b.gear, 1, 3.2, 1.2)),
        "low gear": (0.6, lambda: over(-b.gear, -3.5, -2, 1)),
        "high revs": (1.2, lambda: over(b.revs, 0.45, 0.75, 0.2)),
        "low revs": (0.3, lambda: over(-b.revs, -0.7, -0.4, 0.2)),
        "rear drive": (0.8, lambda: DRIVING * ramp(dice(1, 2) * (1 - b.front_drive))),
        "front drive": (0.8, lambda: DRIVING * ramp(dice(1, 2) * b.front_drive)),
        "all-wheel drive": (0.3, lambda: DRIVING * both),
        "one axle": (0.1, lambda: DRIVING * (1 - both)),
        "tilting": (0.8, lambda: ramp(signed(b.tilt))),
        "not tilting": (0.5, lambda: 1 - ramp(dice.sign() * b.tilt)),
        "heater off": (1.2, lambda: 1 - b.heater),
        "heater on": (0.5, lambda: b.heater),
        "lidar off": (0.4, lambda: 1 - b.scanning),
        "lidar on": (0.2, lambda: b.scanning),
        "warm engine": (0.2, lambda: over(b.temperature, 30, 60, 20)),
        "cold engine": (0.3, lambda: over(-b.temperature, -30, 10, 20)),
        "slipping": (0.8, lambda: over(b.slip, 0.3, 0.8, 0.3)),
        "bumping": (0.4, lambda: over(b.load, 35, 70, 30)),
        "surging": (0.5, lambda: over(signed(b.surge), 0.5, 2, 2)),
        "bouncing": (0.4, lambda: over(signed(b.climb), 0.15, 0.5, 0.4)),
        "flying": (0.3, lambda: over(b.aloft, 0, 0.1, 0.15)),
        "leaning": (0.5, lambda: over(signed(b.pitch) * b.speed, 0.05, 0.4, 0.4)),
        "rocking": (0.3, lambda: over(signed(b.pitch_rate), 0.1, 0.5, 0.5)),
        "gas on slopes": (0.7, lambda: DRIVING * over(signed(b.slope), 0, 0.06, 0.08)),
    }


def _remedies(dice: _Dice) -> dict[str, tuple[float, Callable[[], Formula]]]:
    """What empties a store that hardly drains by itself."""
    return {
        "braked": (2, lambda: b.brake),
        "stopped": (2, lambda: ramp(1 - b.speed / dice(0.3, 1))),
        "coasting": (1.5, lambda: 1 - DRIVING),
        "reversed": (1, lambda: ramp(-b.throttle)),
        "heated": (1.5, lambda: b.heater),
        "tilted": (1, lambda: abs(b.tilt)),
        "fast": (0.7, lambda: dice.over(b.speed, 2, 4, 1)),
    }


def _timing(dice: _Dice, with_gaps: bool) -> tuple[str, Formula, float]:
    """When and where a hazard acts, and for about what share of the way."""
    edge = dice(0.1, 0.85)

    def pulses(wave: Formula) -> Formula:
        return ramp((wave - edge) * dice.scale(1.5, 30) / (1 - edge))

    name, gate = dice.pick({
        "always": (0 if with_gaps else 5, lambda: ONE),
        "growing": (0 if with_gaps else 0.5, lambda: dice.over(b.dwell, 0, 6, 6)),
        "at times": (3, lambda: pulses(dice.wave(b.tick, 90, 900))),
        "in patches": (0.6 if with_gaps else 1.5, lambda: pulses(dice.wave(b.place, 4, 25))),
    })  # fmt: skip
    return name, gate, 1.0 if name in ("always", "growing") else math.acos(edge) / math.pi


def _harms(dice: _Dice, duty: float) -> dict[str, tuple[float, Callable[[], Harm]]]:
    """At full strength, each ends an attempt or holds the rover up."""
    size, rare = dice.scale, 1 / math.sqrt(duty)
    return {
        "twist": (4, lambda: {"twist": dice.sign() * size(2.5, 7)}),
        "toss": (1.5, lambda: {
            "lift": dice(0.4, 1.2) * b.gravity, "twist": dice.sign() * size(0.7, 3.5)}),
        "topple": (0.8, lambda: {"twist": size(10, 35) * b.pitch}),
        "rock": (0.6, lambda: {"twist": size(3, 9) * dice.shaking()}),
        "wobble": (0.3, lambda: {"pitch_drag": -size(1.5, 5)}),
        "bounce": (0.4, lambda: {"lift": size(1, 3) * b.gravity * dice.shaking()}),
        "crush": (0.7, lambda: {"lift": -size(2, 6) * b.gravity, "drag": size(0.5, 3)}),
        "shove": (1, lambda: {"push": -size(4, 9) * (b.heading if dice.chance(0.5) else 1)}),
        "runaway": (0.4, lambda: {"push": size(3, 8), "twist": dice.sign() * size(1, 3)}),
        "drag": (0.7, lambda: {"drag": size(2, 8)}),
        "drain": (5, lambda: {"drain": size(2.5, 10) * rare}),
        "heat": (1.3, lambda: {"heat": size(6, 20) * rare}),
        "cold": (1.1, lambda: {"heat": -size(4, 13) * rare}),
        "stall": (0.8, lambda: {"stall": 1.0, "wheel_thrust": -dice(0.3, 1)}),
        "no grip": (1.5, lambda: {
            "wheel_grip": -dice(1, 1.3) * dice.axles(), "wheel_drag": size(1, 10)}),
        "no thrust": (1.2, lambda: {"wheel_thrust": -dice(1, 2.2) * dice.axles()}),
        "sinking": (1.2, lambda: {
            "wheel_sinkage": size(0.7, 4) * dice.axles(), "wheel_drag": size(3, 20)}),
        "clinging": (0.8, lambda: {
            "wheel_drag": size(10, 35) * dice.axles(), "wheel_suction": size(0.3, 3)}),
    }  # fmt: skip


def _weather(dice: _Dice) -> tuple[str, list[Harm]]:
    timing, gate, duty = _timing(dice, with_gaps=False)
    gate *= ramp((b.place - dice(0, 6)) / dice(3, 25))
    size, rare, one_axle = dice.scale, 1 / math.sqrt(duty), 0.5 + 0.5 * dice.sign() * b.axle
    kind, harm = dice.pick({
        "lean": (2, lambda: {"twist": dice.sign() * size(0.8, 2.4)}),
        "tilt upset": (1, lambda: {"twist": dice.sign() * size(1, 3) * b.tilt}),
        "topple": (0.7, lambda: {"twist": size(2, 8) * b.pitch}),
        "rock": (1, lambda: {"twist": size(1, 3) * dice.shaking()}),
        "updraught": (1, lambda: {"lift": dice(0.4, 0.95) * b.gravity}),
        "headwind": (1, lambda: {"push": -size(1.5, 4) * rare}),
        "tailwind": (1, lambda: {"push": size(2, 6)}),
        "chill": (1.2, lambda: {"heat": -size(2, 4.5) * rare}),
        "warmth": (0.7, lambda: {"heat": size(2.5, 5) * rare}),
        "leak": (1, lambda: {"drain": size(0.8, 2.5) * rare}),
        "misfire": (0.7, lambda: {"stall": dice.wave(b.tick, 200, 600) - 0.97}),
        "slick": (1, lambda: {"wheel_grip": -dice(0.7, 0.97), "push": -size(0.05, 0.5)}),
        "dead axle": (1.2, lambda: {"wheel_thrust": -dice(1, 2.2) * one_axle}),
        "dead patches": (1, lambda: {
            "wheel_thrust": -ramp(8 * (dice.wave(b.place, 6, 20) - dice(0.5, 0.85)))}),
        "reversed drive": (0.4, lambda: {"wheel_thrust": -2.0}),
    })  # fmt: skip
    return f"weather, {timing}, {kind}", [_times(harm, gate)]
