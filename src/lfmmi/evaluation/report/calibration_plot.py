"""The share of words that are right against their confidence, as SVG."""

_SIDE = 200  # Of the plot, in pixels.


def calibration_svg(bins: list[tuple[int, float, float]]) -> str:
    """`bins` are those of `calibration_bins`."""
    points = [(f"{_SIDE * x:.1f}", f"{_SIDE * (1 - y):.1f}") for _, x, y in bins]
    low, middle = _SIDE + 16, _SIDE // 2
    return (
        f'<svg role="img" aria-label="Calibration plot" class="calibration" font-size="11" '
        f'fill="currentColor" text-anchor="middle" viewBox="-30 -10 {_SIDE + 40} {_SIDE + 35}">'
        f'<path d="M0 0V{_SIDE}H{_SIDE}M0 {_SIDE}L{_SIDE} 0" fill="none" stroke="#999"/>'
        f'<polyline points="{" ".join(map(",".join, points))}" fill="none" stroke="#2f62d6"/>'
        + "".join(f'<circle cx="{x}" cy="{y}" r="3" fill="#2f62d6"/>' for x, y in points)
        + f'<text x="-8" y="{low}">0</text><text x="{_SIDE}" y="{low}">1</text>'
        f'<text x="-12" y="4">1</text><text x="{middle}" y="{low}">confidence</text>'
        f'<text transform="translate(-10 {middle}) rotate(-90)">share right</text></svg>'
    )
