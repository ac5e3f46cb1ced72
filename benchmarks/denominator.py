"""Time the CPU denominator beside Kaldi's, and beside the limits of the machine.

    python -m benchmarks.denominator --kaldi PREFIX --graphs DIR

To time AVX2 code on a machine that has AVX-512, set NUMBA_CPU_NAME=znver3,
NUMBA_CPU_FEATURES=+avx2,+fma and a NUMBA_CACHE_DIR of its own. Times are the least CPU time of
runs that take turns. The exit status is 1 if a target is missed.
"""

import argparse
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import torch

import lfmmi
from benchmarks.losses import graphs, report
from benchmarks.losses.kaldi import Kaldi
from benchmarks.losses.measure import Step, check_agreement
from benchmarks.losses.rows import LEAK, Setup
from benchmarks.machine_limits import measure_limits, read_rate
from lfmmi.kernels.cpu.hmm_layout import arrange
from lfmmi.kernels.cpu.sliced_matrix import TILE
from lfmmi.kernels.interface import LeakyHmm

# The graph, the batch, the frames, and how many times as fast as Kaldi it must be.
CASES = [
    ("den_biphone", 32, 50, 25),
    ("den_mono", 32, 50, 25),
    ("den_biphone", 4, 150, 20),
    ("den_mono", 4, 150, 20),
]
HEADER = (
    "| Case | Time | Kaldi | Times as fast | Arithmetic | Cache | Memory | Time / largest limit |\n"
    "|---|--:|--:|--:|--:|--:|--:|--:|"
)
_RUNS_PER_ROUND = 8  # Of ours, for each of Kaldi's.
_ROW_MULTIPLIES = 12  # Seven in the forward sweep and five in the backward one.
_EXP_MULTIPLIES = 12  # With the one that scales the emission.


def least_seconds(graph, classes, batch, frames, limits):
    """How long arithmetic, cache traffic and memory traffic would each take at best."""
    lanes, vector_rows = (4, TILE) if batch <= 4 else (16, 1)
    layout = arrange(LeakyHmm(graph, LEAK, "stationary", None), np.float32, vector_rows).rows
    rows, slots = len(layout.end), layout.slots.size
    arcs = np.count_nonzero(layout.entering.weights)  # Without self-loops and padding.
    multiplies = 2 * arcs + _ROW_MULTIPLIES * rows + _EXP_MULTIPLIES * slots
    arithmetic = batch * frames * multiplies / limits.multiply_adds

    # A step of either sweep touches a matrix, two vectors of rows, and the frame, at least once.
    arrays = (*layout.entering, layout.factors)
    working_set = sum(array.nbytes for array in arrays) + 4 * lanes * (2 * rows + slots)
    cache = 2 * (batch / lanes) * frames * working_set / read_rate(working_set)

    # Betas and emissions are written and read back. Scores are read, and the gradient is written.
    each_way = 4 * batch * frames * (rows + slots + classes)
    return arithmetic, cache, each_way / limits.memory_reads + each_way / limits.memory_writes


def race(setup, graph, classes, batch, frames):
    """Return our least seconds, and Kaldi's or None."""
    module = lfmmi.Denominator(graph, leaky_hmm_coefficient=LEAK)
    scores = torch.randn(batch, frames, classes, generator=torch.Generator().manual_seed(0))
    lengths = torch.full((batch,), frames)
    ours = Step("lfmmi", lambda scores: module(scores, lengths).sum(), scores)
    answer, our_times, kaldi_times = ours.answer(), [], []
    with ExitStack() as stack:
        if setup.kaldi:
            kaldi = stack.enter_context(Kaldi(setup.kaldi, graph, scores, LEAK))
            check_agreement(answer, kaldi.answer(), batch * frames)
        for _ in range(setup.rounds):
            our_times += [ours.seconds() for _ in range(_RUNS_PER_ROUND)]
            if setup.kaldi:
                kaldi_times.append(kaldi.seconds())
    return min(our_times), min(kaldi_times, default=None)


def main(argv=None):
    parser = argparse.ArgumentParser(
        "python -m benchmarks.denominator",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--kaldi", type=Path, help="the prefix of conda-forge's Kaldi")
    parser.add_argument(
        "--graphs",
        type=Path,
        help="a folder with den_biphone.fst and den_mono.fst; else random graphs are generated",
    )
    parser.add_argument("--rounds", type=int, default=8, help="turns for each (default: 8)")
    args = parser.parse_args(argv)
    if args.rounds < 1:
        parser.error("--rounds must be 1 or more")
    setup, limits = Setup("cpu", args.graphs, args.kaldi, args.rounds), measure_limits()
    print(report.describe(setup), limits.table(), HEADER, sep="\n\n", flush=True)
    missed = False
    for name, batch, frames, target in CASES:
        graph, classes = graphs.denominator(name, args.graphs), graphs.classes(name, args.graphs)
        ours, kaldi = race(setup, graph, classes, batch, frames)
        least = least_seconds(graph, classes, batch, frames, limits)
        peer = ["", ""]
        if kaldi:
            peer = [f"{1e3 * kaldi:.0f} ms", f"{kaldi / ours:.1f}"]
            if kaldi / ours < target:
                missed = True
                peer[1] += f" (missed {target})"
        cells = [f"`{name}`, B={batch}, T={frames}", f"{1e3 * ours:.1f} ms", *peer]
        cells += [f"{1e3 * seconds:.1f} ms" for seconds in least]
        print(f"| {' | '.join(cells)} | {ours / max(least):.1f} |", flush=True)
    return int(missed)


if __name__ == "__main__":
    raise SystemExit(main())
