"""Results in the terminal."""

from collections.abc import Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from lfmmi.evaluation.summary import (
    Metrics,
    error_rates,
    notes,
    show,
    summary_table,
    system_name,
)
from lfmmi.support.wording import counted

# The notes under the table and the report have these, and a terminal has no room.
_OMITTED_COLUMNS = ("CER interval", "utterances", "skipped")
_MAX_GROUPS_PRINTED = 8


def print_table(rows: Sequence[Metrics]) -> None:
    """Print one result as a list, or several as a table, and then what the metrics leave out."""
    if len(rows) == 1:
        _print_result(rows[0])
    else:
        print_cells(summary_table(list(rows), _OMITTED_COLUMNS))
    for row in rows:
        name = f"{system_name(row)} on {row['data']}: " if len(rows) > 1 else ""
        for line in notes(row):
            print(name + line)


def _print_result(row: Metrics) -> None:
    size = counted(row["utterances"], "utterance")
    if row["transcribed"]:
        size += f", {counted(row['words'], 'word')}"
    print(f"{system_name(row) or 'Results'} on {row['data']} ({size})")
    figures = []
    for name, unit in error_rates(row).items():
        if row[name] is None:
            continue
        interval = row[f"{name}_interval"]
        remark = f"95% interval {show(interval)}" if interval else ""
        label = f"{unit.capitalize()} error rate ({name.upper()})"
        figures.append((label, f"{show(row[name])}%", remark))
        if name == "wer":
            figures += _group_figures(row)
    if row["oracle_wer"] is not None:
        figures.append(("Oracle WER", f"{show(row['oracle_wer'])}%", "the lattices' best paths"))
    if row["log_prob"] is not None:
        label = f"Log-probability per {row['log_prob_unit']}"
        figures.append((label, show(row["log_prob"], 4), "higher is better"))
    for unit in ("word", "token"):
        if (perplexity := row[f"{unit}_ppl"]) is not None:
            label = f"{unit.capitalize()} perplexity"
            figures.append((label, show(perplexity, 3), "lower is better"))
    for label, value, remark in figures:
        print(f"  {label:<28}{value:>9}   {remark}".rstrip())


def _group_figures(row: Metrics) -> list[tuple[str, str, str]]:
    return [
        (f"  {name} {group}", f"{show(counts['wer'])}%", counted(counts["length"], "word"))
        for name, groups in row["speaker_groups"].items()
        if len(groups) <= _MAX_GROUPS_PRINTED
        for group, counts in groups.items()
        if counts["length"]
    ]


def print_cells(cells: list[list[str]]) -> None:
    """Print a heading and rows in full, however narrow the terminal."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for index, name in enumerate(cells[0]):
        table.add_column(Text(name), justify="left" if index == 0 or name == "data" else "right")
    for row in cells[1:]:
        table.add_row(*map(Text, row))
    Console(width=100_000).print(table)
