"""A replay as an animated GIF."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from PIL import Image
from tqdm import tqdm

from rover.report.decisions import Decision
from rover.report.trace import DECISION_SECONDS
from rover.sim.biome import Biome
from rover.sim.scene import Moment, Scene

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
    path: Path, decisions: Sequence[Decision], biomes: Sequence[Biome], speed: int
) -> None:
    shown, last = list(_moments(decisions, speed)), decisions[-1].after
    scene = Scene(last.world, biomes, farthest=last.record)
    # One palette for all frames keeps colours steady and the file small.
    samples = [scene.draw(moment, "Sample") for moment, _ in shown[:: max(1, len(shown) // 12)]]
    sheet = Image.new("RGB", (samples[0].width, samples[0].height * len(samples)))
    for index, sample in enumerate(samples):
        sheet.paste(sample, (0, index * sample.height))
    palette = sheet.quantize(64, Image.Quantize.MAXCOVERAGE)
    frames = [
        scene.draw(moment, caption).quantize(palette=palette, dither=Image.Dither.NONE)
        for moment, caption in tqdm(shown, disable=None, leave=False, unit=" frames")
    ]
    durations = [
        PAUSE_MILLISECONDS if caption else round(1000 * DECISION_SECONDS) for _, caption in shown
    ]
    frames[0].save(path, "GIF", append_images=frames[1:], duration=durations, loop=0)
