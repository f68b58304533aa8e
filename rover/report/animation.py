"""A replay as an animated GIF."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from PIL import Image
from tqdm import tqdm

from rover.report.decisions import Decision
from rover.report.trace import DECISION_SECONDS
from rover.sim.core import EmbeddedSimulator
from rover.sim.display.scene import COLOURS, Moment, Scene

PAUSE_MILLISECONDS = 2000  # on each ending


def _moments(decisions: Sequence[Decision], speed: int) -> Iterator[tuple[Moment, str]]:
    """One moment in `speed`, and with a caption the last sight of each attempt."""
    for index, decision in enumerate(decisions):
        if decision.failure:
            yield decision.before, f"Attempt {decision.before.attempt}: {decision.failure}"
        if decision.is_last:
            yield decision.after, f"Time is up: {decision.after.record:.0f} m"
        elif index % speed == 0:
            yield decision.after, ""


def write_gif(
    path: Path, decisions: Sequence[Decision], simulator: EmbeddedSimulator, speed: int
) -> None:
    shown, farthest = list(_moments(decisions, speed)), decisions[-1].after.record
    scene = Scene(simulator)
    # One palette for all frames keeps colours steady and the file small.
    sheet = scene.draw(shown[0][0], farthest, "Sample")
    for index, colour in enumerate(COLOURS):
        sheet.paste(colour, (index, 0, index + 1, 1))
    palette = sheet.quantize(64, Image.Quantize.MAXCOVERAGE)
    frames = [
        scene.draw(moment, farthest, caption).quantize(palette=palette, dither=Image.Dither.NONE)
        for moment, caption in tqdm(shown, disable=None, leave=False, unit=" frames")
    ]
    durations = [
        PAUSE_MILLISECONDS if caption else round(1000 * DECISION_SECONDS) for _, caption in shown
    ]
    frames[0].save(path, "GIF", append_images=frames[1:], duration=durations, loop=0)
