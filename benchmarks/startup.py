"""Time `lfmmi transcribe` of one short file from a new process, beside `python -c "import torch"`.

    python -m benchmarks.startup CHECKPOINT AUDIO [--decode lm=FILE] [--export FOLDER]

The commands take turns, after one run each that fills the caches. The goal is at most 1.8 times
the CPU time of importing torch; and for an export, which has its LM within it, at most 1.0 and
under 300 MB.
"""

import argparse
import os
import statistics
import subprocess
import sys


def cost(command):
    """The CPU seconds and the peak megabytes of one run."""
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
    messages = process.stderr.read().decode()
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise SystemExit(f"{' '.join(command)} failed:\n{messages}")
    kilobytes = usage.ru_maxrss / 1024 if sys.platform == "darwin" else usage.ru_maxrss
    return usage.ru_utime + usage.ru_stime, kilobytes / 1024


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("checkpoint")
    parser.add_argument("audio")
    parser.add_argument("--decode", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--export", metavar="FOLDER", help="an exported model, for another row")
    parser.add_argument("--repeats", type=int, default=5)
    args = parser.parse_args()
    transcribe = [sys.executable, "-m", "lfmmi", "transcribe"]
    settings = [f"--decode={setting}" for setting in args.decode]
    commands = {
        "import torch": [sys.executable, "-c", "import torch"],
        "lfmmi transcribe": [*transcribe, args.checkpoint, args.audio, *settings],
    }
    if args.export:
        commands["lfmmi transcribe, exported"] = [*transcribe, args.export, args.audio]
    runs = {name: [] for name in commands}
    for _ in range(1 + args.repeats):
        for name, command in commands.items():
            runs[name].append(cost(command))
    seconds = {name: statistics.median(run[0] for run in runs[name][1:]) for name in commands}
    print("| Command | Median CPU time | Ratio | Peak memory |")
    print("|---|--:|--:|--:|")
    for name in commands:
        ratio = seconds[name] / seconds["import torch"]
        peak = max(run[1] for run in runs[name][1:])
        print(f"| {name} | {seconds[name]:.2f} s | {ratio:.2f} | {peak:.0f} MB |")


if __name__ == "__main__":
    main()
