"""The measurements as Markdown, and the ranking of the gaps."""

from dataclasses import dataclass, field

from benchmarks.suite.measure import Cost

HEADER = (
    "| Row | Input | CPU seconds | Peak MB | Beside | Its seconds | Its MB |\n"
    "|---|---|--:|--:|---|--:|--:|"
)
_RANKED = 10


@dataclass
class Result:
    """One row's costs, a size each. `start` is that of a bare start with its libraries."""

    sizes: list[int]
    costs: list[Cost]
    peer_costs: list[Cost] = field(default_factory=list)
    start: Cost | None = None

    @property
    def has_peer(self):
        return bool(self.peer_costs) and not self.peer_costs[-1].error

    @property
    def reference_seconds(self):
        if self.has_peer:
            return self.peer_costs[-1].seconds
        return 0.0 if self.start is None else self.start.seconds

    @property
    def gap(self):
        return self.costs[-1].seconds - self.reference_seconds


def table_line(name, row, result):
    sizes = " / ".join(f"{size:,}" for size in result.sizes)
    described = row.unit if row.size is None else f"{sizes} {row.unit}"
    beside = _beside(row, result)
    if row.peer is not None and not result.has_peer:
        beside += f" ({row.peer.name} {'failed' if result.peer_costs else 'is not installed'})"
    others = result.peer_costs if result.has_peer else filter(None, [result.start])
    cells = [f"`{name}`", described, *_cells(result.costs), beside.strip(), *_cells(list(others))]
    return f"| {' | '.join(cells)} |"


def ranking(rows, results):
    """The lines of a table of the worst gaps."""
    yield "| Worst gaps | CPU seconds | Beside | Its seconds | Gap |\n|---|--:|---|--:|--:|"
    measured = [name for name, result in results.items() if not result.costs[-1].error]
    for name in sorted(measured, key=lambda name: -results[name].gap)[:_RANKED]:
        row, result = rows[name], results[name]
        beside = _beside(row, result)
        seconds, reference = _seconds(result.costs[-1]), result.reference_seconds
        yield f"| `{name}` | {seconds} | {beside} | {reference:.1f} | {result.gap:.1f} |"


def _beside(row, result):
    if result.has_peer:
        return row.peer.name
    return "" if row.needs is None else f"`import {row.needs}`"


def _cells(costs):
    megabytes = ("-" if cost.megabytes is None else f"{cost.megabytes:.0f}" for cost in costs)
    return " / ".join(map(_seconds, costs)), " / ".join(megabytes)


def _seconds(cost):
    if cost.error:
        return "failed"
    if not cost.finished:
        return f"over {cost.seconds:.0f}"
    return f"{cost.seconds:.1f}" if cost.seconds >= 1 else f"{cost.seconds:.2g}"
