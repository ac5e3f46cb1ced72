"""Results as tables in the terminal."""

from collections.abc import Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from lfmmi.evaluation.summary import Metrics, notes, summary_table


def print_table(rows: Sequence[Metrics]) -> None:
    """Print one table of the results, then what each one's metrics leave out."""
    print_cells(summary_table(list(rows)))
    for row in rows:
        name = f"{row['checkpoint']} on {row['data']}: " if len(rows) > 1 else ""
        for line in (*row["diagnostics"], *notes(row)):
            print(name + line)


def print_cells(cells: list[list[str]]) -> None:
    """Print a heading and rows in full, however narrow the terminal."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for name in cells[0]:
        table.add_column(name, justify="left" if name in ("system", "data", "speaker") else "right")
    for row in cells[1:]:
        table.add_row(*map(Text, row))
    Console(width=100_000).print(table)
