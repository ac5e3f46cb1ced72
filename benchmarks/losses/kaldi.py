"""Kaldi's own chain library as a contender, through a small driver."""

import hashlib
import os
import subprocess
import tempfile
from contextlib import ExitStack
from functools import cache
from pathlib import Path

import numpy as np
import torch

from benchmarks.memory import resident_peak

SOURCE = Path(__file__).with_name("kaldi_driver.cc")
BUILD = Path(__file__).parents[2] / "build" / "benchmarks"
LIBRARIES = "kaldi-chain kaldi-cudamatrix kaldi-matrix kaldi-fstext kaldi-util kaldi-base fst"


@cache
def build_driver(prefix):
    """Compile the driver against the Kaldi under `prefix`, unless that has been done."""
    include, lib = prefix.resolve() / "include", prefix.resolve() / "lib"
    if not (include / "kaldi/chain/chain-denominator.h").exists():
        raise SystemExit(
            f"{prefix} holds no Kaldi headers. Install them with: "
            f"micromamba create -p {prefix} -c conda-forge 'kaldi=5.5.1172=cpu*'"
        )
    driver = BUILD / f"kaldi-{hashlib.sha256(SOURCE.read_bytes() + bytes(lib)).hexdigest()[:12]}"
    if not driver.exists():
        # Kaldi's headers include one that OpenFst no longer ships.
        (BUILD / "fst").mkdir(parents=True, exist_ok=True)
        (BUILD / "fst/types.h").write_text('#include "base/kaldi-types.h"\n')
        command = [
            os.environ.get("CXX", "c++"),
            "-O2",
            "-w",
            "-std=c++17",
            SOURCE,
            "-o",
            driver,
            "-DKALDI_DOUBLEPRECISION=0",
            "-DOPENFST_VER=10804",
            *(f"-I{folder}" for folder in (include, include / "kaldi", BUILD)),
            f"-L{lib}",
            f"-Wl,-rpath,{lib}",
            "-pthread",
            *(f"-l{name}" for name in LIBRARIES.split()),
        ]
        subprocess.run(command, check=True)
    return driver


class Kaldi(ExitStack):
    """The denominator, or with `numerators` the whole objective, on one thread."""

    name = "Kaldi"

    def __init__(self, prefix, graph, scores, leak, numerators=(), xent_scores=None, options=()):
        super().__init__()
        driver = build_driver(prefix)
        self.shape = scores.shape
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory()))
        graph.write(self.folder / "den.fst")
        for index, numerator in enumerate(numerators):
            numerator.write(self.folder / f"num_{index}.fst")
        for name, values in (("scores", scores), ("xent", xent_scores)):
            if values is not None:
                by_frame = values.detach().transpose(0, 1).contiguous()
                by_frame.numpy().tofile(self.folder / f"{name}.f32")
        self.process = self.enter_context(
            subprocess.Popen(
                [driver, self.folder, *map(str, (*self.shape, leak, *options))],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
                env={**os.environ, "OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"},
            )
        )
        self._reply()

    def answer(self):
        with resident_peak(self.process.pid) as self._peak:
            _, value = self._request("save")
        batch, frames, classes = self.shape
        gradient = np.fromfile(self.folder / "gradient.f32", np.float32)
        return value, torch.from_numpy(gradient).view(frames, batch, classes).transpose(0, 1)

    def seconds(self):
        return self._request("run")[0]

    def peak_bytes(self):
        """That of the first pass, before the driver's allocator held any freed memory."""
        return self._peak.bytes

    def _request(self, line):
        print(line, file=self.process.stdin, flush=True)
        return tuple(map(float, self._reply().split()))

    def _reply(self):
        line = self.process.stdout.readline()
        if not line:
            raise SystemExit(f"Kaldi's driver stopped with status {self.process.wait()}.")
        return line
