"""Assembles the report: one HTML file with its pictures inside."""

import shlex
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from rover.courses import Courses
from rover.plotting import embed, own_settings
from rover.report import plots
from rover.report.biomes import by_biome
from rover.report.trace import DECISION_SECONDS, Trial
from rover.statistics import Estimate

WORST = 5


def replay_command(policy: Path, split: str, world: int) -> str:
    path = f"./{policy}" if str(policy).startswith("-") else str(policy)
    words = ["python", "-m", "rover.report.replay", path, "--world", str(world)]
    return shlex.join(words if split == "train" else [*words, f"--split={split}"])


@own_settings()
def render(
    policy: Path,
    courses: Courses,
    seed: int,
    trials: Sequence[Trial],
    metrics: Sequence[dict[str, Any]],
) -> str:
    def story(trial: Trial) -> dict[str, Any]:
        replay = replay_command(policy, courses.split, trial.world)
        return {
            "trial": trial,
            "plot": embed(plots.journey(trial)),
            "longest": next(iter(by_biome([trial]).items()), None),
            "replay": replay if trial.course.zones else None,
        }

    ranked = sorted(trials, key=lambda trial: trial.score)
    scores, totals = [trial.score for trial in ranked], by_biome(trials)
    sections = [("The worst worlds", ranked[:WORST])]
    if len(ranked) > 2 * WORST:
        sections += [
            ("A typical world", [ranked[len(ranked) // 2]]),
            ("The best world", ranked[-1:]),
        ]
    failures = [failure for trial in trials for failure in trial.failures]
    losses = plots.losses(metrics)
    template = Path(__file__).with_suffix(".html").read_text("utf-8")
    return jinja2.Template(template, autoescape=True).render(
        name=str(policy),
        courses=courses,
        seed=seed,
        trials=len(trials),
        score=Estimate.of(scores),
        std=np.std(scores),
        seconds=DECISION_SECONDS * len(trials[0].x),
        driven=np.mean([trial.progress.sum() for trial in trials]),
        causes=Counter(failure.cause for failure in failures).most_common(),
        at_gaps=sum(failure.at_gap for failure in failures),
        losses=embed(losses) if losses else None,
        curve=embed(plots.learning_curve(metrics)) if metrics else None,
        spread=embed(plots.spread(trials)),
        biomes=embed(plots.biome_bars(totals, len(trials))) if totals else None,
        sections=[(heading, list(map(story, chosen))) for heading, chosen in sections],
    )
