"""Run every GPU check and benchmark: `python benchmarks/gpu.py [options of benchmarks.losses]`.

It needs torch, Triton, numba, Lightning, rich, SentencePiece and pytest, but no Hydra, Lhotse or
audio library. lfmmi itself is taken from this checkout.
The transducer rows have peers if you add `--torchaudio PYTHON` and `--k2 PYTHON`.
The tables are Markdown, for docs/performance.md.
"""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def main():
    paths = filter(None, [str(ROOT / "src"), str(ROOT), os.environ.get("PYTHONPATH")])
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(paths)}
    environment.pop("TRITON_INTERPRET", None)

    def passes(*arguments):
        return subprocess.run([sys.executable, *arguments], env=environment).returncode == 0

    if not passes("-c", "import torch; raise SystemExit(not torch.cuda.is_available())"):
        return "torch sees no CUDA device, so nothing was checked."
    outcomes = {
        "doctor": passes("-c", "from lfmmi.cli import main; raise SystemExit(main())", "doctor"),
        "tests": passes("-m", "pytest", "-q", str(ROOT / "tests/gpu")),
        "benchmarks": passes("-m", "benchmarks.losses", "--device", "cuda", *sys.argv[1:]),
        "training step": passes("-m", "benchmarks.gpu_step"),
    }
    for name, passed in outcomes.items():
        print(f"{name}: {'passed' if passed else 'FAILED'}")
    return int(not all(outcomes.values()))


if __name__ == "__main__":
    raise SystemExit(main())
