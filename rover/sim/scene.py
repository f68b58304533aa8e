"""Draws one moment of a trial on the embedded simulator. Importing this loads matplotlib."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from rover import rules
from rover.plotting import own_settings
from rover.sim import body, power, wheels
from rover.sim.biome import Biome
from rover.sim.core import EmbeddedSimulator
from rover.sim.kernel import Record, Table
from rover.sim.state import NODE_SPACING, NODES
from rover.trials import TrialRunner

with own_settings():
    from matplotlib.axes import Axes
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from matplotlib.figure import Figure
    from matplotlib.patches import Circle, Polygon, Rectangle
    from matplotlib.transforms import Affine2D

BEHIND, AHEAD, HEIGHT = 6.0, 14.0, 6.0  # m in view
BOTTOM = -100.0
SKY, WATER, PAINT = "#f6e3cf", "#5aa7d6", "#1f5f8b"
GROUND = ("#b5653a", "#8c5a44")  # zones alternate
PLATE = {"facecolor": "white", "edgecolor": "none", "alpha": 0.85}  # behind text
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


def macro_name(word: int) -> str:
    names = [str(control.name).lower().replace("_", " ") for control in rules.Control(word)]
    return " + ".join(names) or "coast"


class Scene:
    """The side view, the dashboard, and a strip that maps `world` as far as `farthest`."""

    @own_settings()
    def __init__(self, world: Record, biomes: Sequence[Biome], farthest: float) -> None:
        figure = Figure(figsize=(8, 3.6), dpi=90)
        self._canvas = FigureCanvasAgg(figure)
        self._names = [biomes[index].name for index in world["zones"]["biome"]]
        view = self._view = figure.add_axes((0, 0.17, 1, 2 / 3))
        view.set_axis_off()
        view.add_patch(Rectangle((0, 0), 1, 1, transform=view.transAxes, color=SKY, zorder=0))
        nowhere = np.zeros((3, 2))
        # Two zones at most are in view, one of each colour.
        self._waters = [Polygon(nowhere, color=WATER, linewidth=0) for _ in GROUND]
        self._grounds = [Polygon(nowhere, color=colour, linewidth=0) for colour in GROUND]
        self._hull = Polygon(nowhere, color=PAINT)
        self._wheels = [Circle((0, 0), wheels.RADIUS, color="#222222") for _ in range(2)]
        for patch in (*self._waters, *self._grounds, self._hull, *self._wheels):
            view.add_patch(patch)
        self._signs = [view.text(0, 0, "", weight="bold", bbox=PLATE, clip_on=True) for _ in GROUND]
        self._banner = view.text(
            0.5,
            0.85,
            "",
            transform=view.transAxes,
            ha="center",
            color="#b00020",
            size=12,
            bbox=PLATE,
            weight="bold",
        )
        strip = figure.add_axes((0.02, 0.07, 0.96, 0.08))
        _draw_map(strip, world["zones"], self._names, farthest)
        self._here = strip.axvline(0, color=PAINT, linewidth=4)
        self._record = strip.axvline(0, color="black", linewidth=1)
        self._gauge = Rectangle(
            (0.86, 0.865), 0, 0.04, color="#009e73", transform=figure.transFigure
        )
        figure.add_artist(Rectangle((0.86, 0.865), 0.12, 0.04, color="#dddddd"))
        self._texts = [
            figure.text(x, y, "", family="monospace")
            for x, y in ((0.02, 0.935), (0.02, 0.87), (0.86, 0.935))
        ]
        figure.add_artist(self._gauge)
        # These are drawn for each frame, over the rest, which is drawn once.
        self._moving = [view, self._here, self._record, self._gauge, *self._texts]
        for artist in self._moving:
            artist.set_animated(True)
        self._canvas.draw()
        self._backdrop = self._canvas.copy_from_bbox(figure.bbox)

    @own_settings()
    def draw(self, moment: Moment, banner: str = "") -> Image.Image:
        rover = moment.rover
        x, y = float(rover["x"]), float(rover["y"])
        self._view.set(xlim=(x - BEHIND, x + AHEAD), ylim=(y - HEIGHT / 2, y + HEIGHT / 2))
        self._place_ground(moment.world, x, y)
        corners = np.array([(-1, -1), (1, -1), (1, 0), (0.6, 1), (-1, 1)])
        pose = (
            Affine2D()
            .scale(body.HALF_LENGTH, body.HALF_HEIGHT)
            .rotate(rover["pitch"])
            .translate(x, y)
        )
        self._hull.set_xy(pose.transform(corners))
        for circle, name in zip(self._wheels, ("front", "rear"), strict=True):
            circle.set_center((rover[name]["x"], rover[name]["y"]))
        self._here.set_xdata([x, x])
        self._record.set_xdata([moment.record] * 2)
        self._gauge.set_width(0.12 * rover["battery"] / power.CAPACITY)
        self._banner.set_text(banner)
        engine = DRIVE_MODES[rover["drive_mode"]] if rover["running"] else "ENGINE OFF"
        texts = (
            f"{moment.seconds:5.1f} s  attempt {moment.attempt}  X {x:3.0f} m  "
            f"record {moment.record:3.0f} m  {rover['vx']:4.1f} m/s",
            f"gear {rover['gear'] or 'N'}  {engine:<10}  action: {macro_name(moment.word)}",
            f"battery {rover['battery']:2.0f}",
        )
        for label, text in zip(self._texts, texts, strict=True):
            label.set_text(text)
        self._canvas.restore_region(self._backdrop)
        for artist in self._moving:
            self._canvas.figure.draw_artist(artist)
        return Image.fromarray(np.asarray(self._canvas.buffer_rgba())).convert("RGB")

    def _place_ground(self, world: Record, x: float, y: float) -> None:
        for artist in (*self._waters, *self._grounds, *self._signs):
            artist.set_visible(False)
        for index, zone in enumerate(world["zones"]):
            start = max(zone["start"] if index else -np.inf, x - BEHIND)
            end = min(zone["end"], x + AHEAD)
            if start >= end:
                continue
            nodes = np.arange(np.floor(start / NODE_SPACING), end / NODE_SPACING + 1).astype(int)
            stored = nodes.clip(0, NODES - 1)
            heights = np.where(world["void"][stored], BOTTOM, world["heights"][stored])
            outline = [
                (start, BOTTOM),
                *zip(nodes * NODE_SPACING, heights, strict=True),
                (end, BOTTOM),
            ]
            self._grounds[index % 2].set(xy=outline, visible=True)
            self._signs[index % 2].set(
                position=(start + 0.3, y - HEIGHT / 2 + 0.3),
                text=self._names[index],
                visible=end - start > 3,
            )
            if zone["liquid"]:
                level = zone["water_level"]
                pool = [(start, BOTTOM), (start, level), (end, level), (end, BOTTOM)]
                self._waters[index % 2].set(xy=pool, visible=True)


def _draw_map(strip: Axes, zones: Table, names: list[str], farthest: float) -> None:
    length = 1.1 * farthest + AHEAD
    strip.set(xlim=(0, length), ylim=(0, 1), yticks=[])
    strip.tick_params(labelsize=8, pad=1)
    strip.xaxis.set_major_formatter("{x:.0f} m")
    for index, zone in enumerate(zones[zones["start"] < length]):
        start, end = max(zone["start"], 0), min(zone["end"], length)
        strip.axvspan(
            start, end, color=GROUND[index % 2], alpha=0.3 + 0.2 * (index % 2), linewidth=0
        )
        if end - start > length / 14:
            strip.text((start + end) / 2, 0.45, names[index], ha="center", va="center", size=8)
