"""Assembles the report: one HTML file with its pictures inside."""

import base64
import io
import shlex
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from matplotlib.figure import Figure

from rover.courses import Courses
from rover.report import plots
from rover.report.biomes import by_biome
from rover.report.trace import DECISION_SECONDS, Trial
from rover.statistics import Estimate

WORST = 5


def _embed(figure: Figure) -> str:
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=120)
    return f"data:image/png;base64,{base64.b64encode(image.getvalue()).decode()}"


def render(
    policy: Path,
    courses: Courses,
    seed: int,
    trials: Sequence[Trial],
    metrics: Sequence[dict[str, Any]],
) -> str:
    def story(trial: Trial) -> dict[str, Any]:
        replay = ["python", "-m", "rover.report.replay", str(policy), "--world", str(trial.world)]
        replay += ["--split", courses.split] if courses.split != "train" else []
        return {
            "trial": trial,
            "plot": _embed(plots.journey(trial)),
            "longest": next(iter(by_biome([trial]).items()), None),
            "replay": shlex.join(replay) if trial.zones else None,
        }

    ranked = sorted(trials, key=lambda trial: trial.score)
    scores, totals = [trial.score for trial in ranked], by_biome(trials)
    sections = [("The worst worlds", ranked[:WORST])]
    if len(ranked) > 2 * WORST:
        sections += [
            ("A typical world", [ranked[len(ranked) // 2]]),
            ("The best world", ranked[-1:]),
        ]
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
        causes=Counter(one.cause for trial in trials for one in trial.failures).most_common(),
        curve=_embed(plots.learning_curve(metrics)) if metrics else None,
        spread=_embed(plots.spread(trials)),
        biomes=_embed(plots.biome_bars(totals, len(trials))) if totals else None,
        sections=[(heading, list(map(story, chosen))) for heading, chosen in sections],
    )
