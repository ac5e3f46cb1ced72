"""Results as a Markdown table, as JSON and as a plot."""

import json
import os
import platform
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

import torch

HEADER = (
    "| Case | Time | Peak memory | Peer | Its time | Its memory | Result | Target |\n"
    "|---|--:|--:|---|--:|--:|---|---|"
)


def describe(setup):
    """One sentence on the machine and the inputs."""
    hardware = platform.processor() or platform.machine()
    with suppress(OSError, IndexError):
        hardware = Path("/proc/cpuinfo").read_text().split("model name")[1].split("\n")[0]
    hardware = (
        f"{hardware.strip(' :' + chr(9))}, {os.cpu_count()} cores, "
        f"{torch.backends.cpu.get_cpu_capability()}"
    )
    if setup.device == "cuda":
        hardware = f"{torch.cuda.get_device_name()}; {hardware}"
    graphs = "graphs from files" if setup.graphs else "generated graphs"
    return f"{hardware}; torch {torch.__version__}; {graphs}."


def table_line(title, result):
    ours, peer = [*result.measurements, None, None][:2]
    figures = ", ".join(
        f"{figure.name} "
        + ("not measured" if figure.value is None else _number(figure.value, figure.unit))
        for figure in result.figures
    )
    targets = ", ".join(dict.fromkeys(filter(None, map(_target, result.figures))))
    cells = [title, *_costs(ours), peer.name if peer else "", *_costs(peer), figures, targets]
    return f"| {' | '.join(cells)} |"


def write_json(path, setup, rows, results):
    records = {name: {"title": rows[name].title, **asdict(results[name])} for name in results}
    for name, record in records.items():
        for stored, figure in zip(record["figures"], results[name].figures, strict=True):
            stored["met"] = figure.met
    path.write_text(json.dumps({"setup": describe(setup), "rows": records}, indent=1) + "\n")


def plot(path, setup, rows, results):
    """Draw the speed-up of each row that has a peer."""
    from matplotlib.figure import Figure

    bars = [
        (f"{rows[name].title}\nagainst {result.measurements[1].name}", figure)
        for name, result in reversed(results.items())
        for figure in result.figures
        if figure.name == "speed"
    ]
    canvas = Figure(figsize=(9, 1.2 + 0.5 * len(bars)), layout="constrained")
    axes = canvas.subplots()
    drawn = axes.barh([title for title, _ in bars], [figure.value for _, figure in bars], 0.6)
    axes.bar_label(drawn, [_number(figure.value, "x") for _, figure in bars], padding=6)
    axes.margins(x=0.1)
    axes.set_xlabel("Times faster, forward and backward")
    axes.spines[["top", "right"]].set_visible(False)
    canvas.suptitle(describe(setup), fontsize=9)
    canvas.savefig(path, dpi=120)


def _costs(measurement):
    if measurement is None:
        return "", ""
    peak = measurement.peak_bytes
    return _number(1e3 * measurement.seconds, " ms"), "" if peak is None else _number(
        peak / 1e6, " MB"
    )


def _target(figure):
    if figure.met is None:
        return ""
    bound = f"at least {figure.at_least:g}" if figure.at_least else f"at most {figure.at_most:g}"
    return f"{bound}{figure.unit}" + ("" if figure.met else " (missed)")


def _number(value, unit):
    return f"{value:,.{0 if value >= 100 else 1 if value >= 10 else 2}f}{unit}"
