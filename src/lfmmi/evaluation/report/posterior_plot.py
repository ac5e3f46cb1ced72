"""An utterance's posteriors over its features, as SVG, in which labels stay text."""

import base64
import io
import math
from html import escape

import numpy as np

from lfmmi.evaluation.examples import Example
from lfmmi.support.masks import runs

MAX_FRAMES = 120  # With more, the labels and curves are too crowded to read.
_WIDTH = 1000
_TOP, _BASE, _BOTTOM = 30, 120, 250  # The y of probability 1, of 0, and of the picture's foot.
_VISIBLE = 0.05
_CHARACTER_WIDTH = 8
_COLOURS = ["#3b7fdc", "#e07b18", "#1f9d6b", "#d24444", "#9564d8", "#0f9bb0", "#cc55a0", "#8f9410"]


def posterior_svg(example: Example) -> str:
    # Rounded as they are stored, so that a report made again is the same.
    posteriors = np.nan_to_num(np.asarray(example.posteriors, dtype=np.float16)).astype(float)
    if not posteriors.size or not np.size(example.features):
        return ""
    features = example.features
    if len(posteriors) > MAX_FRAMES:
        features = features[: math.ceil(len(features) * MAX_FRAMES / len(posteriors))]
        posteriors = posteriors[:MAX_FRAMES]
    labels, groups = np.unique(
        example.labels or [str(index) for index in range(posteriors.shape[1])], return_inverse=True
    )
    curves = np.zeros((len(labels), len(posteriors)))
    np.add.at(curves, groups, posteriors.T)
    xs = (np.arange(len(posteriors)) + 0.5) * _WIDTH / len(posteriors)
    ys = _BASE - curves.clip(0, 1) * (_BASE - _TOP)

    shapes = []
    # Coloured in order of their peaks, so that neighbours differ.
    shown = sorted(np.flatnonzero(curves.max(1) > _VISIBLE), key=lambda row: curves[row].argmax())
    colours = {row: _COLOURS[rank % len(_COLOURS)] for rank, row in enumerate(shown)}
    for row in shown:
        for start, end in runs(curves[row] > 0.01):
            frames = range(max(start - 1, 0), min(end + 1, len(xs)))
            points = " ".join(f"{xs[t]:.1f},{ys[row, t]:.1f}" for t in frames)
            style = 'class="blank"' if labels[row] == "<blank>" else f'color="{colours[row]}"'
            shapes.append(
                f'<polygon {style} points="{xs[frames[0]]:.1f},{_BASE} {points} '
                f'{xs[frames[-1]]:.1f},{_BASE}"><title>{escape(labels[row])}</title></polygon>'
            )

    best = curves.argmax(0)
    named = [row for row in shown if labels[row] != "<blank>"]
    free = [-np.inf, -np.inf]  # Where each of two rows of labels has room again.
    peaks = sorted((start, end, row) for row in named for start, end in runs(best == row))
    for start, end, row in peaks:
        text = labels[row].strip() or "␣"
        half = _CHARACTER_WIDTH * len(text) / 2 + 1
        x = np.clip(xs[start:end].mean(), half, _WIDTH - half)
        if (line := next((n for n in (0, 1) if free[n] <= x - half), None)) is not None:
            free[line] = x + half
            shapes.append(
                f'<text x="{x:.1f}" y="{_TOP - 5 - 13 * line}" color="{colours[row]}">'
                f"{escape(text)}</text>"
            )
    return (
        f'<svg class="posteriors" viewBox="0 0 {_WIDTH} {_BOTTOM}" role="img" '
        'aria-label="Posteriors over features">'
        f'<image y="{_BASE + 4}" width="{_WIDTH}" height="{_BOTTOM - _BASE - 4}" '
        f'preserveAspectRatio="none" href="data:image/png;base64,{_picture(features)}"/>'
        f"{''.join(shapes)}</svg>"
    )


def _picture(features: np.ndarray) -> str:
    from matplotlib.image import imsave

    values = np.nan_to_num(np.asarray(features, dtype=np.float32)).T
    low, high = np.percentile(values, [1, 99.5])
    file = io.BytesIO()
    imsave(file, values, vmin=low, vmax=high, cmap="magma", origin="lower", format="png")
    return base64.b64encode(file.getvalue()).decode()
