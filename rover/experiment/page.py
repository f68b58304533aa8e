"""The table and the learning curves, as one HTML file with its picture inside."""

import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jinja2
import numpy as np
from numpy.typing import NDArray

from rover.experiment.table import Table
from rover.run.logger import METRICS_NAME, read_metrics
from rover.system.plotting import embed, own_settings

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PANELS = {
    "score": "Training trials (sampled actions)",
    "argmax_score": "Export checks: known biomes",
    "overall_score": "Export checks: overall",
}
LINE_STYLES = ("-", "--", ":", "-.")
LONGEST_LABEL = 80


def render(table: Table) -> str:
    template = Path(__file__).with_name("page.html").read_text("utf-8")
    with own_settings(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the table shows a name that the font cannot
        picture = embed(curves(table))
    page = jinja2.Template(template, autoescape=True)
    return str(page.render(table=table, picture=picture))


@own_settings()
def curves(table: Table) -> "Figure":
    """A faint line for each run, and a bold one for each variant's mean."""
    from matplotlib.figure import Figure
    from matplotlib.lines import Line2D

    (unit,) = table.plan.options.budget
    figure = Figure(figsize=(10, 4.2 + 0.12 * len(table.entries)), layout="constrained")
    panels, handles = figure.subplots(1, len(PANELS), sharex=True, sharey=True), []
    for index, entry in enumerate(table.entries):
        style: dict[str, Any] = {"color": f"C{index % 10}", "ls": LINE_STYLES[index // 10 % 4]}
        handles.append(Line2D([], [], linewidth=2, **style))
        metrics = [read_metrics(folder / METRICS_NAME) for folder in entry.folders]
        for axes, name in zip(panels, PANELS, strict=True):
            runs = [run for lines in metrics if (run := _curve(lines, unit, name)).size]
            for x, y in runs:
                axes.plot(x, y, alpha=0.35, linewidth=0.8, marker="." * (len(x) < 10), **style)
            if runs:
                low, high = max(x[0] for x, _ in runs), min(x[-1] for x, _ in runs)
                shared = np.linspace(low, high, 200 if low < high else 0)
                mean = np.mean([np.interp(shared, x, y) for x, y in runs], axis=0)
                axes.plot(shared, mean, linewidth=2, **style)
    for axes, title in zip(panels, PANELS.values(), strict=True):
        axes.set(title=title, xlabel="millions of ticks" if unit == "ticks" else unit)
        axes.grid(alpha=0.3)
    panels[0].set(ylabel="score, m", ylim=0)
    names = [entry.variant.name for entry in table.entries]
    labels = [name[:LONGEST_LABEL] + "…" * (len(name) > LONGEST_LABEL) for name in names]
    columns = min(6, 90 // (max(map(len, labels)) + 6)) or 1
    legend = figure.legend(
        handles, [" "] * len(labels), loc="outside lower center", ncols=columns, frameon=False
    )
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set_text(label)  # some versions drop a label that begins with an underscore
    return figure


def _curve(lines: list[dict[str, Any]], unit: str, name: str) -> NDArray[np.float64]:
    """[2, points]"""
    scale = 1e6 if unit == "ticks" else 1
    points = [(line[unit] / scale, line[name]) for line in lines if line.get(name) is not None]
    return np.array(points, np.float64).T
