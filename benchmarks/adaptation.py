"""Compare the first pass with `adapt=speaker`, given all of each speaker's audio or only its start.

    python -m benchmarks.adaptation CHECKPOINT dev-clean-2 OUT decode.lm=FILE

The test set is any that `data=auto` reads, with a file for each utterance. Further settings go to
`lfmmi evaluate`. The time is that of the whole adapted evaluation, on one thread: loading the
model, the features, both passes and the training between them. Give a new OUT for each run.
"""

import argparse
import json
import math
import sys
import time
from collections import Counter
from contextlib import redirect_stdout
from pathlib import Path

import soundfile
import torch

from lfmmi import cli
from lfmmi.data.corpus import Split
from lfmmi.data.sources.load import load_corpus
from lfmmi.files.atomic import write_text


def write_data(test: Split, seconds_each: float, folder: Path) -> float:
    """Write each speaker's first utterances, as near that time as can be. Return their seconds."""
    paths = [audio.path for audio in test.audio]
    rows, reached, total = [], Counter(), 0.0
    for row in sorted(range(len(test)), key=test.ids.__getitem__):
        seconds = soundfile.info(paths[row]).duration
        if reached[test.speakers[row]] + seconds / 2 <= seconds_each:
            rows.append(row)
            total += seconds
        reached[test.speakers[row]] += seconds
    for name, column in (("wav.scp", paths), ("text", test.texts), ("utt2spk", test.speakers)):
        write_text(folder / name, "".join(f"{test.ids[row]} {column[row]}\n" for row in rows))
    return total


def evaluate(out_dir: Path, *settings: str) -> tuple[dict, float]:
    """The metrics, and the CPU seconds."""
    sys.argv = ["lfmmi", "evaluate", f"out_dir={out_dir}", "report_audio=false", *settings]
    start = time.process_time()
    with redirect_stdout(sys.stderr):
        if cli.main():
            raise SystemExit(1)
    return json.loads((out_dir / "metrics.json").read_text()), time.process_time() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    for name in ("checkpoint", "test", "out"):
        parser.add_argument(name, type=Path)
    parser.add_argument("settings", nargs="*")
    parser.add_argument(
        "--seconds",
        type=float,
        nargs="+",
        default=[math.inf, 120, 30],
        help="of each speaker, a row for each; inf is all",
    )
    args = parser.parse_args()
    torch.set_num_threads(1)
    options = {"kind": "auto", "test": str(args.test.resolve())}
    (test,) = load_corpus(options, cache_dir=args.out / "cache", splits=["test"]).tests.values()
    print(
        "| Audio of each speaker | Words | First pass WER % | Adapted WER % | Fewer errors | Time |"
    )
    print("|---|--:|--:|--:|--:|--:|")
    for limit in args.seconds:
        name = "All" if limit == math.inf else f"{limit:g} s"
        folder = args.out / f"{limit:g}"
        seconds = write_data(test, limit, folder / "data")
        settings = [f"checkpoint={args.checkpoint}", "data=kaldi", f"data.test={folder}/data"]
        settings += [f"cache_dir={folder}/cache", *args.settings]
        adapted, cpu_seconds = evaluate(folder / "adapted", *settings, "adapt=speaker")
        first, _ = evaluate(folder / "first-pass", *settings)
        print(
            f"| {name} | {first['words']:,} | {first['wer']:.2f} | {adapted['wer']:.2f} | "
            f"{1 - adapted['wer'] / first['wer']:.1%} | {cpu_seconds / seconds:.1%} of real time |",
            flush=True,
        )


if __name__ == "__main__":
    main()
