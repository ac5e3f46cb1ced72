"""OpenFst's text format, with numbers for labels.

An arc is `src dst ilabel olabel [cost]`, or `src dst label [cost]` in an acceptor. A final state
is `state [cost]`. The first line's state is the start.
"""

from __future__ import annotations

import logging
from collections.abc import Iterable

import numpy as np

from lfmmi.errors import InputError
from lfmmi.graphs.fst import Fst

logger = logging.getLogger(__name__)


def parse(lines: Iterable[tuple[int, str]], where: str) -> Fst:
    """Parse numbered, non-blank lines."""
    rows = [(number, line.split()) for number, line in lines]
    width = 3 if _is_acceptor([fields for _, fields in rows], where) else 4
    arcs, costs, finals = [], [], {}
    for number, fields in rows:
        try:
            integers = 1 if len(fields) <= 2 else width
            if not integers <= len(fields) <= integers + 1:
                raise ValueError
            ids = [int(field) for field in fields[:integers]]
            cost = float(fields[integers]) if len(fields) > integers else 0.0
            if not (min(ids) >= 0 and max(ids) < 2**31 - 1 and cost > -np.inf):
                raise ValueError
        except ValueError:
            raise InputError(
                f"{where}:{number}: {' '.join(fields)[:80]!r} is not a line of an FST. Write "
                "'src dst ilabel olabel [cost]' or 'state [cost]', with numbers from 0 for states "
                "and labels; compile a file of symbols with fstcompile."
            ) from None
        if integers == 1:
            finals[ids[0]] = cost
        else:
            arcs.append((*ids[:3], ids[-1]))
            costs.append(cost)
    src, dst, ilabel, olabel = np.array(arcs, np.int32).reshape(-1, 4).T
    # Unused numbers are closed up, so that one large state number allocates nothing.
    states = np.unique(np.concatenate([src, dst, np.array(list(finals), np.int32)]))
    final_cost = np.full(len(states), np.inf, np.float32)
    with np.errstate(over="ignore"):
        final_cost[states.searchsorted(list(finals))] = list(finals.values())
        arc_cost = np.array(costs, np.float32)
    start = int(states.searchsorted(int(rows[0][1][0]))) if rows else -1
    src, dst = (states.searchsorted(ends).astype(np.int32) for ends in (src, dst))
    return Fst(start, src, dst, ilabel.copy(), olabel.copy(), arc_cost, final_cost)


def _is_acceptor(rows: list[list[str]], where: str) -> bool:
    widths = set(map(len, rows))
    if 5 in widths:
        return False
    fours = [fields for fields in rows if len(fields) == 4]
    if 3 in widths or not all(fields[3].isdigit() for fields in fours):
        return True
    if any(fields[3] not in (fields[2], "0") for fields in fours):
        logger.warning(
            "%s: the fourth column is read as output labels, as fstcompile reads it. "
            "If it holds costs, write them with a decimal point.",
            where,
        )
    return False


def format_lines(fst: Fst) -> list[str]:
    """The lines of `fst`, with the start state's first."""
    if fst.start < 0:
        return []
    columns = (fst.src, fst.dst, fst.ilabel, fst.olabel, fst.cost)
    rows = list(zip(*(column.tolist() for column in columns), strict=True))
    rows += [
        (state, cost)
        for state, cost in enumerate(fst.final_cost.tolist())
        if cost < np.inf or (state == fst.start and state not in fst.src)
    ]
    rows.sort(key=lambda row: (row[0] != fst.start, row[0]))
    return [
        "\t".join([*map(str, ids), "Infinity" if cost == np.inf else f"{cost:.9g}"]) + "\n"
        for *ids, cost in rows
    ]
