"""A picture of how a training run went."""

import csv
import math
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from lfmmi.files.atomic import atomic_path
from lfmmi.files.text import StrPath

_PANELS = {"log_prob": "Log-prob", "word_ppl": "Word perplexity", "wer": "WER (%)"}
# Single training steps, the fixed subset of the training data, and the validation data.
_COLOURS = {"step": "#b9c2d1", "train": "#e07b18", "val": "#2f62d6"}


def read_log_rows(csv_path: StrPath) -> list[dict[str, str]]:
    """The rows of a run's CSV log, without their empty cells. A missing log has none."""
    try:
        text = Path(csv_path).read_text(encoding="utf-8", errors="replace")
    except FileNotFoundError:
        return []
    whole_lines = text.replace("\0", "").split("\n")[:-1]  # A killed run can leave half a line.
    return [
        {name: cell for name, cell in row.items() if cell}
        for row in csv.DictReader(whole_lines)
        if (row.get("step") or "").isdecimal() and None not in row
    ]


def read_curves(csv_path: StrPath) -> dict[str, dict[int, float]]:
    """Return each column's finite values by step. Where a resumed run repeats a step, it wins."""
    curves: dict[str, dict[int, float]] = defaultdict(dict)
    for row in read_log_rows(csv_path):
        for name, text in row.items():
            with suppress(ValueError):
                if math.isfinite(value := float(text)):
                    curves[name][int(row["step"])] = value
    return dict(curves)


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
