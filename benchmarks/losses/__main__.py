"""Time forward plus backward through the public API, beside a peer that gives the same answer.

    python -m benchmarks.losses --kaldi PREFIX --graphs DIR --json out.json --plot out.png
    python -m benchmarks.losses --torchaudio PYTHON --k2 PYTHON --previous DIR --rows 'rnnt*' ...
    python -m benchmarks.losses --device cuda

The table is printed as Markdown. The exit status is 1 if a target is missed.
"""

import argparse
import fnmatch
import importlib.util
import shutil
from pathlib import Path

import torch

from benchmarks.losses import report
from benchmarks.losses.rows import ROWS, Setup
from lfmmi import InputError


def parse(argv):
    parser = argparse.ArgumentParser(
        "python -m benchmarks.losses",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("--device", choices=list(ROWS), default="cpu")
    add(
        "--kaldi",
        type=Path,
        help="the prefix of conda-forge's Kaldi; else torch.sparse is the peer",
    )
    add(
        "--graphs",
        type=Path,
        help="a folder with den_biphone.fst, den_mono.fst, den_wsj.fst and num_biphone.ark; "
        "else graphs of the same size are generated",
    )
    add("--torchaudio", metavar="PYTHON", help="a Python with torchaudio, a transducer peer")
    add("--k2", metavar="PYTHON", help="a Python with k2, the pruned transducer's peer")
    add(
        "--previous",
        type=Path,
        metavar="DIR",
        help="a checkout of lfmmi from before it had pruning",
    )
    add("--rows", nargs="+", metavar="PATTERN", help=f"such as den_*; of: {' '.join(ROWS['cpu'])}")
    add("--rounds", type=int, default=5, help="how many turns each contender has (default: 5)")
    add("--json", type=Path, help="write every sample here")
    add("--plot", type=Path, help="draw the speed-ups here; needs matplotlib")
    args = parser.parse_args(argv)
    rows = ROWS[args.device]
    for pattern in args.rows or ():
        if not fnmatch.filter(rows, pattern):
            parser.error(f"no row {pattern}; use {', '.join(rows)}")
    args.rows = {name: rows[name] for p in args.rows or ["*"] for name in fnmatch.filter(rows, p)}
    if args.rounds < 1:
        parser.error("--rounds must be 1 or more")
    if args.device == "cuda" and not torch.cuda.is_available():
        parser.error("torch sees no CUDA device")
    if args.device == "cuda" and args.kaldi:
        parser.error("--kaldi is a peer on the CPU only")
    for python in filter(None, (args.torchaudio, args.k2)):
        if not shutil.which(python):
            parser.error(f"{python} is not a program; give an environment's bin/python")
    if args.previous and not (args.previous / "src/lfmmi/losses/transducer.py").is_file():
        parser.error(f"{args.previous} is not a checkout of lfmmi")
    if args.plot and not importlib.util.find_spec("matplotlib"):
        parser.error("--plot needs matplotlib")
    return args


def main(argv=None):
    args = parse(argv)
    setup = Setup(
        args.device, args.graphs, args.kaldi, args.rounds, args.torchaudio, args.k2, args.previous
    )
    rows = args.rows
    print(report.describe(setup), report.HEADER, sep="\n\n", flush=True)
    results = {}
    for name in rows:
        results[name] = rows[name].run(setup)
        print(report.table_line(rows[name].title, results[name]), flush=True)
    for path, write in ((args.json, report.write_json), (args.plot, report.plot)):
        if path:
            path.parent.mkdir(parents=True, exist_ok=True)
            write(path, setup, rows, results)
    figures = [figure for result in results.values() for figure in result.figures]
    return int(any(figure.met is False for figure in figures))


if __name__ == "__main__":
    try:
        raise SystemExit(main())
    except InputError as error:
        raise SystemExit(str(error)) from None
