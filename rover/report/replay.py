"""`python -m rover.report.replay`: one world of the embedded simulator as an animated GIF."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import tyro
from PIL import Image
from tqdm import tqdm

from rover import rules, weights, worlds
from rover.errors import clear_errors, require_between
from rover.files import require_writable, staged
from rover.report.scene import Moment, Scene
from rover.report.trace import DECISION_SECONDS, failure_in, zones_of
from rover.scoring import PolicyDriver, decisions
from rover.sim.core import EmbeddedSimulator
from rover.sim.splits import pool_of
from rover.trials import TrialRunner

PAUSE_MILLISECONDS = 2000  # on each ending


@dataclass(frozen=True)
class Options:
    """Replay one trial: terrain, zones, gear, battery and action."""

    path: tyro.conf.Positional[Path]
    """A weights file, or a run's folder."""
    world: int = 0
    """The world's seed, as a report or `evaluate.py --json` gives it."""
    output: Path = Path("replay.gif")
    """Where to write the GIF."""
    split: str = "train"
    """Which biomes the world holds."""
    speed: int = 2
    """How many times faster than life. Each frame is this many decisions."""


def moments(
    policy: weights.Policy, simulator: EmbeddedSimulator, world: int
) -> Iterator[tuple[Moment, str]]:
    """Each decision's result, and a caption for the last sight of an attempt."""
    runner, last = TrialRunner(simulator), None
    for outcome in decisions(runner, PolicyDriver(policy), [world]):
        if outcome.failed[0] and last:
            yield last, f"Attempt {last.attempt}: {failure_in(runner, 0, float(outcome.x[0]))}"
        last = Moment(
            simulator.rovers.copy()[0],
            simulator.worlds.copy()[0],
            word=simulator.spec.macros[runner.previous_action[0]],
            seconds=runner.ticks[0] / rules.TICKS_PER_SECOND,
            record=float(runner.scores[0]),
            attempt=int(runner.attempts[0]),
        )
        yield last, f"Time is up: {last.record:.0f} m" if runner.trial_over[0] else ""


def write_replay(options: Options) -> None:
    require_between("world", options.world, 0, worlds.TRAINING.stop - 1)
    require_between("speed", options.speed, 1, 100)
    simulator = EmbeddedSimulator(1, pool_of(options.split))
    policy = weights.load(weights.locate(options.path), simulator.spec)
    require_writable(options.output, ".gif")
    shown = [
        (moment, caption)
        for index, (moment, caption) in enumerate(moments(policy, simulator, options.world))
        if caption or index % options.speed == 0
    ]
    scene = Scene(zones_of(simulator, 0), farthest=shown[-1][0].record)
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
    with staged(options.output) as draft:
        frames[0].save(draft, "GIF", append_images=frames[1:], duration=durations, loop=0)
    print(f"Wrote {options.output}: world {options.world} scores {shown[-1][0].record:.1f} m")


def main() -> None:
    with clear_errors():
        write_replay(tyro.cli(Options))


if __name__ == "__main__":
    main()
