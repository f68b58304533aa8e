"""The report's figures. Build them under `own_settings`."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from rover.report.trace import DECISION_SECONDS, UNKNOWN_CAUSE, Trial
from rover.system.plotting import own_settings

with own_settings():
    from matplotlib.figure import Figure

INK = "#1f5f8b"
CAUSE_COLOURS = {
    "bad landing": "#d55e00",
    "rollover": "#cc79a7",
    "fall": "#333333",
    "empty battery": "#e6b800",
    "stuck": "#009e73",
    UNKNOWN_CAUSE: "#777777",
}
LOSSES = {
    "policy_loss": "Policy loss",
    "value_loss": "Value loss",
    "entropy": "Entropy, nats",
    "kl": "KL divergence of an update",
    "clip_fraction": "Clip fraction",
    "explained_variance": "Explained variance",
}


def _figure(height: float) -> Figure:
    return Figure(figsize=(10, height), layout="constrained")


def _series(metrics: Sequence[dict[str, Any]], name: str) -> tuple[list[float], list[float]]:
    """Seconds and values, from the lines that have `name`."""
    lines = [line for line in metrics if line.get(name) is not None]
    return [float(line["seconds"]) for line in lines], [float(line[name]) for line in lines]


def learning_curve(metrics: Sequence[dict[str, Any]]) -> Figure:
    figure = _figure(3.4)
    axes = figure.subplots()
    for name, style, label in (
        ("score", {"color": "#9fbfd6", "linewidth": 1}, "training trials (sampled actions)"),
        ("argmax_score", {"color": INK, "marker": "o"}, "export checks (argmax, few worlds)"),
    ):
        axes.plot(*_series(metrics, name), label=label)[0].set(**style)
    axes.set(xlabel="seconds of training", ylabel="score, m", xlim=0, ylim=0)
    axes.legend(loc="lower right")
    axes.grid(alpha=0.3)
    return figure


def losses(metrics: Sequence[dict[str, Any]]) -> Figure | None:
    """One panel for each of `LOSSES` that the run logged, or None if it logged none."""
    logged = {name: series for name in LOSSES if (series := _series(metrics, name))[0]}
    if not logged:
        return None
    rows = math.ceil(len(logged) / 3)
    figure = _figure(0.3 + 2.2 * rows)
    for index, (name, (seconds, values)) in enumerate(logged.items(), 1):
        axes = figure.add_subplot(rows, 3, index, title=LOSSES[name])
        axes.plot(seconds, values, color=INK, linewidth=1, marker="." if len(values) < 20 else "")
        axes.set_xlim(left=0)
        axes.grid(alpha=0.3)
        if name == "explained_variance" and min(values) < -1 < max(values):
            axes.set_ylim(-1, 1)  # it has no lower bound, and one bad update would hide the rest
    figure.supxlabel("seconds of training", size="medium")
    return figure


def spread(trials: Sequence[Trial]) -> Figure:
    figure = _figure(3)
    axes = figure.subplots()
    clean = [trial.score for trial in trials if not trial.failures]
    rest = [trial.score for trial in trials if trial.failures]
    edges = np.arange(0, max(clean + rest) + 20, 20).tolist()
    labels = [f"an attempt ended early ({len(rest)})", f"one unbroken attempt ({len(clean)})"]
    axes.hist([rest, clean], edges, stacked=True, color=["#d55e00", INK], label=labels, rwidth=0.92)
    axes.axvline(float(np.mean(clean + rest)), color="black", linestyle="--", label="mean")
    axes.set(xlabel="score, m", ylabel="trials")
    axes.legend()
    return figure


def journey(trial: Trial) -> Figure:
    """X against time, over the zones, with each ending marked."""
    figure = _figure(2.9)
    axes = figure.subplots()
    seconds = DECISION_SECONDS * np.arange(1, len(trial.x) + 1)
    top = 1.25 * trial.score + 5
    for index, zone in enumerate(zone for zone in trial.course.zones if zone.start < top):
        low, high = max(zone.start, 0), min(zone.end, top)
        axes.axhspan(low, high, color="#f1e7d8" if index % 2 else "#fbf8f2", linewidth=0)
        if high - low > top / 20:
            axes.text(
                1.01,
                (low + high) / 2,
                zone.biome,
                transform=axes.get_yaxis_transform(),
                va="center",
            )
    endings = [round(failure.seconds / DECISION_SECONDS) for failure in trial.failures]
    for times, xs in zip(np.split(seconds, endings), np.split(trial.x, endings), strict=True):
        axes.plot(times, xs, color=INK)
    for cause, colour in CAUSE_COLOURS.items():
        if marked := [(one.seconds, one.x) for one in trial.failures if one.cause == cause]:
            times, xs = np.transpose(marked)
            axes.vlines(times, 0, xs, color=colour, linestyle=":")
            axes.plot(times, xs, "X", color=colour, markersize=10, label=f"{cause}, then respawn")
    axes.axhline(trial.score, color="grey", linewidth=0.8, linestyle="--", label="score")
    axes.set(xlabel="seconds", ylabel="X, m", xlim=(0, seconds[-1]), ylim=(0, top))
    axes.legend(loc="upper left", ncols=6, fontsize="small", frameon=False)
    return figure
