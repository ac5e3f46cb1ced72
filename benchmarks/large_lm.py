"""What an LM costs outside the search: its first use, each later start, and one call's phrases.

    python -m benchmarks.large_lm CHECKPOINT AUDIO LM... [--repeats 3]

Each start is a new `lfmmi transcribe` on one thread, beside `import torch`. The first has an empty
cache of LMs and graphs, and the later ones give their least CPU time. Memory is the peak of the
whole process. The phrases are 100 pairs of the LM's words, and ten of them have a made-up word.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

NEW_WORDS = [first + last for first in ("ZORB", "KLIV") for last in ("AX", "IN", "UL", "ET", "OM")]


def measure(arguments, repeats=1):
    """The least CPU seconds, and the peak in MB, of a Python process."""
    results = []
    for _ in range(repeats):
        with tempfile.TemporaryFile("w+") as log:
            process = subprocess.Popen([sys.executable, *arguments], stdout=log, stderr=log)
            _, status, usage = os.wait4(process.pid, 0)
            if status:
                log.seek(0)
                raise SystemExit(log.read())
        results.append((usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6))
    return min(results)


def cache_megabytes():
    return sum(path.stat().st_size for path in Path(os.environ["LFMMI_CACHE_DIR"]).rglob("*")) / 1e6


def time_starts(args):
    transcribe = ["-m", "lfmmi", "transcribe", args.checkpoint, args.audio]
    measure(transcribe)  # So that numba's cache is full.
    torch_seconds = measure(["-c", "import torch"], args.repeats)[0]
    print(f"import torch: {torch_seconds:.2f} s")
    print("| LM | First use | Later starts | Times `import torch` | Cache |\n|---|--:|--:|--:|--:|")
    for lm in [None, *args.lms]:
        command = transcribe if lm is None else [*transcribe, f"--decode=lm={lm}"]
        before = cache_megabytes()
        first = "" if lm is None else "{:.1f} s, {:.0f} MB".format(*measure(command))
        seconds, peak = measure(command, args.repeats)
        size = "" if lm is None else f"{cache_megabytes() - before:.0f} MB"
        name = "The checkpoint's" if lm is None else Path(lm).name
        later = f"{seconds:.2f} s, {peak:.0f} MB"
        print(
            f"| {name} | {first} | {later} | {seconds / torch_seconds:.2f} | {size} |", flush=True
        )


def time_phrases(args):
    import numpy as np  # Only now, since a child's peak memory starts from its parent's.

    import lfmmi
    from lfmmi.lm.load import read_word_lm

    recognizer, random = lfmmi.load(args.checkpoint, lm=args.lms[-1]), np.random.default_rng(0)
    words = read_word_lm(args.lms[-1]).words
    known = sorted({*words} - recognizer.load_search().unknown_words(words))

    def seconds_for(**lists):
        start = time.process_time()
        recognizer.transcribe(args.audio, **lists)
        return time.process_time() - start

    print(f"The first call with a new word, which loads G2P: {seconds_for(phrases=['ZORB']):.1f} s")
    extra = []
    for ending in "ABDEFGIKL":
        pairs = [[known[index] for index in pair] for pair in random.choice(len(known), (100, 2))]
        for pair, word in zip(pairs, NEW_WORDS, strict=False):
            pair[1] = word + ending
        extra.append(seconds_for(phrases=[" ".join(pair) for pair in pairs]) - seconds_for())
    print(
        f"100 phrases, with {len(known):,} words: a median of {1000 * np.median(extra):.0f} ms more"
    )


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("checkpoint")
    parser.add_argument("audio")
    parser.add_argument("lms", nargs="+", metavar="lm")
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as cache:
        os.environ |= {"LFMMI_CACHE_DIR": cache, "OMP_NUM_THREADS": "1"}
        time_starts(args)
        time_phrases(args)


if __name__ == "__main__":
    main()
