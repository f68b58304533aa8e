"""Draws one moment of a trial on the embedded simulator."""

import math
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from rover import rules
from rover.sim.biome import Biome
from rover.sim.core import EmbeddedSimulator
from rover.sim.display.readout import HazardProbe, engine_state, hazards_of, macro_name
from rover.sim.physics import body, power, wheels
from rover.sim.physics.kernel import Record
from rover.sim.physics.state import NODE_SPACING, NODES
from rover.system.plotting import own_settings
from rover.trials.runner import TrialRunner

# In pixels: the dashboard is above the view, and the map below it.
WIDTH, HEIGHT, MARGIN, LINE = 720, 324, 12, 16
VIEW_TOP, VIEW_HEIGHT, MAP_TOP, MAP_BOTTOM = 58, 216, 280, 304
METRE, FINER = 36, 2  # the view is drawn finer and then shrunk, which smooths its edges
BEHIND, AHEAD = 6.0, 14.0  # m in view
BOTTOM = -100.0
SKY, WATER, PAINT, TYRE = "#f6e3cf", "#5aa7d6", "#1f5f8b", "#222222"
ALARM, CHARGE, EMPTY = "#b00020", "#009e73", "#dddddd"
GROUND, ON_MAP = ("#b5653a", "#8c5a44"), ("#e9d1c4", "#c5aca1")  # zones alternate
COLOURS = (SKY, WATER, PAINT, TYRE, ALARM, CHARGE, EMPTY, *GROUND, *ON_MAP)
DRIVE_MODES = ("rear", "front", "all-wheel")


@dataclass(frozen=True)
class Moment:
    rover: Record
    world: Record
    word: int  # the macro being held
    seconds: float
    record: float
    attempt: int

    @classmethod
    def of(cls, runner: TrialRunner, slot: int) -> "Moment":
        """A copy, which later decisions leave as it is."""
        simulator = runner.simulator
        assert isinstance(simulator, EmbeddedSimulator)
        return cls(
            simulator.rovers[[slot]][0],
            simulator.worlds[[slot]][0],
            word=runner.spec.macros[runner.previous_action[slot]],
            seconds=runner.ticks[slot] / rules.TICKS_PER_SECOND,
            record=float(runner.scores[slot]),
            attempt=int(runner.attempts[slot]),
        )


@cache
def _font(name: str = "DejaVuSansMono", size: int = 12) -> ImageFont.FreeTypeFont:
    with own_settings():
        import matplotlib

    path = Path(matplotlib.get_data_path(), "fonts", "ttf", f"{name}.ttf")
    return ImageFont.truetype(path, size, layout_engine=ImageFont.Layout.BASIC)


def _write_on_plate(pen: ImageDraw.ImageDraw, at: Any, text: str, fill: str, **style: Any) -> None:
    left, top, right, bottom = pen.textbbox(at, text, **style)
    pen.rectangle((left - 4, top - 4, right + 4, bottom + 4), "white")
    pen.text(at, text, fill, **style)


class Scene:
    """The side view, the dashboard, and a strip that maps the course as far as `farthest`."""

    def __init__(self, simulator: EmbeddedSimulator) -> None:
        self._pools, self._probe = simulator.pools, HazardProbe(simulator)

    def draw(self, moment: Moment, farthest: float, banner: str = "") -> Image.Image:
        rover, zones = moment.rover, moment.world["zones"]
        names = [" ".join(self._pools.names[index].split()) for index in zones["biome"]]
        biome = self._pools.biomes[zones["biome"][rover["zone"]]]
        hazards = self._probe(rover, moment.world, moment.word & ~rules.ONE_SHOT)
        view = _View(rover)
        signs = view.draw_ground(moment.world)
        view.draw_rover(rover)
        view.draw_forces(hazards)
        frame = Image.new("RGB", (WIDTH, HEIGHT), "white")
        frame.paste(view.image.reduce(FINER), (0, VIEW_TOP))
        pen = ImageDraw.Draw(frame)
        for index, left in signs:
            at = left + MARGIN, VIEW_TOP + VIEW_HEIGHT - 10
            _write_on_plate(pen, at, names[index], "black", font=_font(), anchor="ls")
        if lines := _hazard_lines(moment, biome, hazards):
            at = WIDTH - 170, VIEW_TOP + 8
            _write_on_plate(pen, at, "\n".join(lines), ALARM, font=_font(), spacing=2)
        if banner:
            bold = _font("DejaVuSans-Bold", 15)
            _write_on_plate(pen, (MARGIN, VIEW_TOP + 10), banner, ALARM, font=bold)
        _draw_dashboard(pen, moment)
        _draw_map(pen, moment, names, 1.1 * farthest + AHEAD)
        return frame


class _View:
    """The ground around a rover, drawn in the world's metres."""

    def __init__(self, rover: Record) -> None:
        self._centre = complex(rover["x"], rover["y"])
        self.image = Image.new("RGB", (FINER * WIDTH, FINER * VIEW_HEIGHT), SKY)
        self._pen = ImageDraw.Draw(self.image)

    def _pixels(self, points: Any) -> list[float]:
        """From points written x + y * 1j. Physics that has blown up leaves some anywhere."""
        offsets = (np.asarray(points, complex) - self._centre).conjugate()
        pixels = FINER * (METRE * (offsets + BEHIND) + 0.5j * VIEW_HEIGHT)
        return np.nan_to_num(pixels.view(float)).clip(-1e4, 1e4).tolist()

    def draw_ground(self, world: Record) -> list[tuple[int, float]]:
        """Returns the zones with room for a name, and the frame's pixel at which each begins."""
        left, signs = self._centre.real - BEHIND, []
        for index, zone in enumerate(world["zones"]):
            start = max(zone["start"] if index else -np.inf, left)
            end = min(zone["end"], self._centre.real + AHEAD)
            if start >= end:
                continue
            floor = [complex(end, BOTTOM), complex(start, BOTTOM)]
            if zone["liquid"]:
                surface = [complex(x, zone["water_level"]) for x in (start, end)]
                self._pen.polygon(self._pixels(surface + floor), WATER)
            nodes = np.arange(np.floor(start / NODE_SPACING), end / NODE_SPACING + 1).astype(int)
            stored = nodes.clip(0, NODES - 1)
            heights = np.where(world["void"][stored], BOTTOM, world["heights"][stored])
            outline = np.append(nodes * NODE_SPACING + 1j * heights, floor)
            self._pen.polygon(self._pixels(outline), GROUND[index % 2])
            if end - start > 3:
                signs.append((index, METRE * (start - left)))
        return signs

    def draw_rover(self, rover: Record) -> None:
        along, up = np.array([(-1, 1, 1, 0.6, -1), (-1, -1, 0, 1, 1)])
        hull = body.HALF_LENGTH * along + 1j * body.HALF_HEIGHT * up
        turn = np.exp(1j * rover["pitch"])
        self._pen.polygon(self._pixels(self._centre + turn * hull), PAINT)
        if rover["panel"]:
            panel = 1j * (body.HALF_HEIGHT + 0.15) + rover["panel"] * np.array([-1, 1])
            self._pen.line(self._pixels(self._centre + turn * panel), CHARGE, 4 * FINER)
        for wheel in (rover["front"], rover["rear"]):
            corners = complex(wheel["x"], wheel["y"]) + wheels.RADIUS * np.array([-1 + 1j, 1 - 1j])
            self._pen.ellipse(self._pixels(corners), TYRE)

    def draw_forces(self, hazards: dict[str, float]) -> None:
        """An arrow for push and lift together, and a curved one for twist."""
        force, twist = complex(hazards["push"], hazards["lift"]), hazards["twist"]
        if abs(force) > 0.2:
            self._arrow(force / abs(force) * np.array([0, 0.7 + 2 * math.tanh(abs(force) / 6)]))
        if abs(twist) > 0.1:
            sweep = math.copysign(0.2 + math.tanh(abs(twist) / 3), twist)
            self._arrow(1.3j * np.exp(1j * np.linspace(-sweep, sweep, 12)))

    def _arrow(self, path: Any) -> None:
        tip, way = path[-1], np.exp(1j * np.angle(path[-1] - path[-2]))
        head = tip + way * np.array([0.25, 0.14j, -0.14j])
        self._pen.line(self._pixels(self._centre + path), ALARM, 3 * FINER)
        self._pen.polygon(self._pixels(self._centre + head), ALARM)


def _hazard_lines(moment: Moment, biome: Biome, hazards: dict[str, float]) -> list[str]:
    rover, clock, lines = moment.rover, biome.clock, []
    if any(effect.when for effect in (*biome.on_body, *biome.on_wheels)):
        ticks = (rover["tick"] + clock.offset) % clock.period
        state, until = ("ON", clock.window) if ticks < clock.window else ("off", clock.period)
        lines.append(f"{'clock ' + state:<14}{(until - ticks) / rules.TICKS_PER_SECOND:6.1f} s")
    wind = moment.world["zones"][rover["zone"]]["wind"]
    values = hazards | {"wind": wind, "buildup": rover["buildup"]}
    shown = [name for name in values if values[name] or name in hazards_of(biome)]
    return lines + [f"{name:<14}{values[name]:+8.2f}" for name in shown]


def _draw_dashboard(pen: ImageDraw.ImageDraw, moment: Moment) -> None:
    rover = moment.rover
    parts = {
        "heater": rover["heating"],
        "panel": rover["immobilised"],
        "lidar": rover["scan_ticks"],
    }
    lines = (
        f"{moment.seconds:5.1f} s  attempt {moment.attempt}  X {rover['x']:3.0f} m  "
        f"record {moment.record:3.0f} m  {rover['vx']:4.1f} m/s",
        f"gear {rover['gear'] or 'N'}  {DRIVE_MODES[rover['drive_mode']]:<9}  "
        f"action: {macro_name(moment.word)}",
        f"engine {engine_state(rover)}  {rover['rpm']:4.0f} rpm  {rover['temperature']:3.0f} °C  "
        f"air {rover['ambient']:3.0f} °C  {'  '.join(name for name in parts if parts[name])}",
    )
    colours = "black", "black", "black" if rover["running"] else ALARM
    for index, (line, colour) in enumerate(zip(lines, colours, strict=True)):
        pen.text((MARGIN, 5 + LINE * index), line, colour, _font())
    left = WIDTH - MARGIN - 86
    pen.text((left, 5), f"battery {rover['battery']:2.0f}", "black", _font())
    for share, colour in ((1.0, EMPTY), (rover["battery"] / power.CAPACITY, CHARGE)):
        pen.rectangle((left, 8 + LINE, left + 86 * share, 4 + 2 * LINE), colour)


def _draw_map(pen: ImageDraw.ImageDraw, moment: Moment, names: list[str], length: float) -> None:
    def pixel(x: float) -> float:
        return MARGIN + (WIDTH - 2 * MARGIN) * min(max(x / length, 0), 1)

    small, middle = _font("DejaVuSans", 10), (MAP_TOP + MAP_BOTTOM) / 2
    for index, (start, end) in enumerate(moment.world["zones"][["start", "end"]].tolist()):
        if start < length:
            left, right, name = pixel(start), pixel(end), names[index]
            pen.rectangle((left, MAP_TOP, right, MAP_BOTTOM), ON_MAP[index % 2])
            if small.getlength(name) < right - left:
                pen.text(((left + right) / 2, middle), name, "black", small, "mm")
    for x in range(0, int(0.98 * length) + 1, 20 if length < 150 else 50 if length < 400 else 100):
        pen.text((pixel(x), MAP_BOTTOM + 3), f"{x} m", "black", small, "ma")
    for at, colour, width in ((moment.record, "black", 1), (moment.rover["x"], PAINT, 5)):
        pen.line((pixel(at), MAP_TOP, pixel(at), MAP_BOTTOM), colour, width)
