"""Time every command and Python entry point on two inputs, beside a peer, and rank the gaps.

    python -m benchmarks.suite CHECKPOINT DATA LEXICON [--rows evaluate check] [--peers PREFIX...]

CHECKPOINT is a chain or CTC model that can stream, DATA any corpus that `data=auto` reads, and
LEXICON its pronunciations. The utterances of DATA are repeated if it has too few. The large input
is ten times the small one. All runs on one thread, and takes about four minutes.

A gap is the CPU time on the large input beyond the peer's. With no peer, it is the time beyond
starting Python with the libraries that the job cannot do without. The tables are Markdown.
"""

import argparse
import json
import os
import sys
import tempfile
from dataclasses import asdict
from pathlib import Path

from benchmarks.suite import report
from benchmarks.suite.inputs import Inputs
from benchmarks.suite.measure import Runner
from benchmarks.suite.rows import ROWS


def parse(argv):
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    for name in ("checkpoint", "data", "lexicon"):
        parser.add_argument(name, type=lambda path: Path(path).absolute())
    parser.add_argument(
        "--rows", nargs="+", choices=ROWS, default=list(ROWS), metavar="ROW", help=", ".join(ROWS)
    )
    parser.add_argument(
        "--peers", nargs="+", type=Path, default=[], help="other environments that hold peers"
    )
    parser.add_argument("--inputs", type=Path, help="keep the inputs in this folder, for next time")
    parser.add_argument("--scale", type=float, default=1, help="multiply the sizes by this")
    parser.add_argument("--only-large", action="store_true", help="leave out the small inputs")
    parser.add_argument("--limit", type=int, default=60, help="CPU seconds at which a job is ended")
    parser.add_argument("--json", type=Path, help="also write the measurements here")
    return parser.parse_args(argv)


def measure_row(row, runner, args):
    if row.size is None:
        sizes = [1]
    else:
        small = max(1, round(row.size * args.scale))
        sizes = [10 * small] if args.only_large else [small, 10 * small]
    result = report.Result(sizes, runner.measure(row.job, sizes))
    if row.peer is not None and (python := runner.python_with(row.peer)):
        result.peer_costs = runner.measure(row.peer.job, sizes, python)
    if row.needs is not None:
        result.start = runner.bare_start(row.needs)
    return result


def main(argv=None):
    args = parse(argv)
    os.environ["OMP_NUM_THREADS"] = "1"
    results = {}
    with tempfile.TemporaryDirectory() as scratch:
        folder = (args.inputs or Path(scratch, "inputs")).absolute()
        inputs = Inputs(args.checkpoint, args.data, args.lexicon, folder, Path(scratch))
        runner = Runner(inputs, args.peers, args.limit)
        print(report.HEADER)
        for name in args.rows:
            results[name] = measure_row(ROWS[name], runner, args)
            print(report.table_line(name, ROWS[name], results[name]), flush=True)
            if args.json:
                stored = {name: asdict(result) for name, result in results.items()}
                args.json.write_text(json.dumps(stored, indent=1) + "\n")
    print("", *report.ranking(ROWS, results), sep="\n")
    costs = [cost for row in results.values() for cost in (*row.costs, *row.peer_costs)]
    return 1 if any(cost.error for cost in costs) else 0


if __name__ == "__main__":
    sys.exit(main())
