"""Measure `lfmmi lm` (CPU time, peak memory, perplexity) and the speed of reading its ARPA files.

    python benchmarks/lm.py lm_text.txt.xz --transcripts ROOT/train-clean-5 --tune ROOT/tune \\
        [--models 3:2000000 3:500000 4:all] [--old CHECKOUT]

Each measurement has a process of its own, so that its peak memory is its own. Perplexity is over
the words of --tune that the model knows, and the sentence ends. --old is another checkout of lfmmi,
such as commit 976bd8c, whose reader is timed on the same files.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

ESTIMATE = "import sys; from lfmmi.cli import main; sys.exit(main())"
READ = """
import sys, time
import numpy as np
from lfmmi.lm.ngram import ArpaLm

start = time.process_time()
lm = ArpaLm.read(sys.argv[1])
seconds = time.process_time() - start
scores = np.concatenate(lm.word_log_probs(line.split() for line in sys.stdin))
print(sum(lm.counts), seconds / sum(lm.counts) * 1e6, np.exp(-scores[np.isfinite(scores)].mean()))
"""


def estimate(arguments: list[str]) -> tuple[float, float]:
    """Run `lfmmi lm`, and return its CPU seconds and its peak memory in GB."""
    process = subprocess.Popen([sys.executable, "-c", ESTIMATE, "lm", *arguments])
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(1)
    unit = 1 if sys.platform == "darwin" else 1024
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * unit / 1e9


def read(path: Path, text: str, checkout: Path | None = None) -> list[float]:
    """Return the number of n-grams, the CPU seconds to read a million, and the perplexity."""
    env = os.environ | ({"PYTHONPATH": str(checkout / "src")} if checkout else {})
    output = subprocess.check_output(
        [sys.executable, "-c", READ, path], input=text.encode(), env=env
    )
    return [float(field) for field in output.split()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("text", nargs="+")
    parser.add_argument("--transcripts", action="append", default=[])
    parser.add_argument("--tune", type=Path, required=True, help="a Kaldi data directory")
    parser.add_argument("--models", nargs="+", default=["3:2000000"], metavar="ORDER:NGRAMS")
    parser.add_argument("--old", type=Path, metavar="CHECKOUT")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="leave the ARPA files here")
    args = parser.parse_args()
    if args.old and not (args.old / "src/lfmmi").is_dir():
        parser.error(f"{args.old} holds no src/lfmmi")
    lines = (args.tune / "text").read_text(encoding="utf-8").splitlines()
    tune = "\n".join(" ".join(line.split()[1:]) for line in lines)
    inputs = [*args.text, *(f"--transcripts={path}" for path in args.transcripts)]

    print("| Order | N-grams | CPU s | Peak GB | Perplexity | Reading, s a million | With --old |")
    with tempfile.TemporaryDirectory() as folder:
        for model in args.models:
            order, size = model.split(":")
            path = Path(args.keep or folder, f"{order}g-{size}.arpa.gz")
            limit = [] if size == "all" else [f"--max-ngrams={size}"]
            seconds, memory = estimate([*inputs, f"--order={order}", f"--out={path}", *limit])
            ngrams, speed, perplexity = read(path, tune)
            old = f"{read(path, tune, args.old)[1]:.2f}" if args.old else ""
            print(
                f"| {order} | {ngrams:,.0f} | {seconds:.0f} | {memory:.2f} | {perplexity:.1f} "
                f"| {speed:.2f} | {old} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
