"""A picture of how a training run went."""

import csv
import math
from collections import defaultdict

from lfmmi.files.atomic import atomic_path
from lfmmi.files.text import StrPath, read_lines

_PANELS = {"log_prob": "Log-prob", "word_ppl": "Word perplexity", "wer": "WER (%)"}
# Single training steps, the fixed subset of the training data, and the validation data.
_COLOURS = {"step": "#b9c2d1", "train": "#e07b18", "val": "#2f62d6"}


def read_curves(csv_path: StrPath) -> dict[str, dict[float, float]]:
    """Return each column's finite values by step. Where a resumed run repeats a step, it wins."""
    curves: dict[str, dict[float, float]] = defaultdict(dict)
    for row in csv.DictReader(line for _, line in read_lines(csv_path)):
        step = _number(row.get("step"))
        for name, text in row.items():
            if math.isfinite(step + (value := _number(text))):
                curves[name][step] = value
    return dict(curves)


def _number(cell: str | None) -> float:
    # Most cells are empty, and a run that was killed can leave half a row.
    try:
        return float(cell or "nan")
    except (TypeError, ValueError):
        return math.nan


def plot_curves(csv_path: StrPath, png_path: StrPath) -> None:
    """Draw a run's CSV log, unless it holds nothing to draw."""
    curves = read_curves(csv_path)
    panels = [name for name in _PANELS if any(f"{part}/{name}" in curves for part in _COLOURS)]
    if not panels:
        return

    from matplotlib.figure import Figure
    from matplotlib.ticker import LogFormatter, MaxNLocator

    figure = Figure(figsize=(4.4 * len(panels), 3.4), dpi=120, layout="constrained")
    for name, axes in zip(panels, figure.subplots(1, len(panels), squeeze=False)[0], strict=True):
        for part, colour in _COLOURS.items():
            if curve := curves.get(f"{part}/{name}"):
                steps, values = zip(*sorted(curve.items()), strict=True)
                marker = "." if len(steps) < 60 else ""
                label = f"{part} (last {values[-1]:.4g})"
                axes.plot(steps, values, color=colour, marker=marker, label=label)
        if name == "word_ppl":
            axes.set_yscale("log")
            axes.yaxis.set_major_formatter(LogFormatter())
            axes.yaxis.set_minor_formatter(LogFormatter(labelOnlyBase=False))
        elif name == "wer":
            axes.set_ylim(bottom=0)
        axes.set(title=_PANELS[name], xlabel="step")
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
        axes.legend(frameon=False)
    with atomic_path(png_path) as partial:
        figure.savefig(partial, format="png")
