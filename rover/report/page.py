"""Assembles the report: one HTML file with its pictures inside."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from rover.report import plots
from rover.report.biomes import by_biome
from rover.report.trace import HABITS, Failure, Trial
from rover.system.commands import command
from rover.system.plotting import embed, own_settings
from rover.trials.courses import Courses
from rover.trials.statistics import Estimate

WORST = 5
LEAD_IN = 15  # s of replay before an ending


def _replay(policy: Path, split: str, trial: Trial, failure: Failure | None = None) -> str:
    words = [policy.absolute(), "--world", trial.world, *[f"--split={split}"] * (split != "train")]
    if failure:
        end = math.ceil(failure.seconds)
        words += ["--from", max(end - LEAD_IN, 0), "--to", end, "--speed", 1]
    return command("replay", *words)


def _section(policy: Path, courses: Courses, trials: Sequence[Trial]) -> dict[str, Any]:
    failures = [failure for trial in trials for failure in trial.failures]
    section = {
        "courses": courses,
        "trials": len(trials),
        "driven": np.mean([trial.progress.sum() for trial in trials]),
        "causes": Counter(failure.cause for failure in failures).most_common(),
        "at_gaps": sum(failure.at_gap for failure in failures),
        "biomes": by_biome(trials),
        "replay": partial(_replay, policy, courses.split),
    }
    if courses.simulator == "embedded":
        from rover.sim import custom

        if courses.split in custom.POOLS and not courses.split.startswith("-"):
            flags = "--mix", courses.split, 0.5, "--seconds", 120, "--output", "tuned"
            section["training"] = command("train", "--init", policy.absolute(), *flags)
    return section


@own_settings()
def render(
    policy: Path,
    seed: int,
    scores: Mapping[str, Any],
    played: Mapping[Courses, Sequence[Trial]],
    metrics: Sequence[dict[str, Any]],
) -> str:
    """`scores` has each row's scores by world. Of `played`, the first gets the pictures."""
    ranked = sorted(next(iter(played.values())), key=lambda trial: trial.score)
    stories = {"The worst worlds": ranked[:WORST]}
    if len(ranked) > 2 * WORST:
        stories |= {"A typical world": [ranked[len(ranked) // 2]], "The best world": ranked[-1:]}
    losses = plots.losses(metrics)
    template = Path(__file__).with_suffix(".html").read_text("utf-8")
    return jinja2.Template(template, autoescape=True).render(
        name=str(policy),
        seed=seed,
        scores={name: (Estimate.of(values), np.std(values)) for name, values in scores.items()},
        sections=[_section(policy, courses, trials) for courses, trials in played.items()],
        habits=HABITS,
        curve=embed(plots.learning_curve(metrics)) if metrics else None,
        losses=embed(losses) if losses else None,
        spread=embed(plots.spread(ranked)),
        stories=stories,
        journey=lambda trial: embed(plots.journey(trial)),
    )
