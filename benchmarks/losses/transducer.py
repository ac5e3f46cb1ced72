"""The transducer losses' contenders. Each runs `transducer_worker.py` in its own Python."""

import json
import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from benchmarks.losses.measure import resident_peak

WORKER = Path(__file__).with_name("transducer_worker.py")
# The peers add float32 logs, and k2 then breaks near ties between bands in its own way.
VALUE_TOLERANCE, GRADIENT_TOLERANCE = 2e-3, 1e-2


class Worker(ExitStack):
    """A contender on one thread. `checkout` is that of another lfmmi, to run in place of ours."""

    def __init__(self, name, function, device, sizes, python=sys.executable, checkout=None):
        super().__init__()
        self.name = name
        self.gradient = Path(self.enter_context(tempfile.TemporaryDirectory()), "gradient.npy")
        environment = {**os.environ, "OMP_NUM_THREADS": "1"}
        if python != sys.executable:
            environment.pop("PYTHONPATH", None)
        if checkout:
            paths = filter(None, [str(checkout / "src"), environment.get("PYTHONPATH")])
            environment["PYTHONPATH"] = os.pathsep.join(paths)
        command = [python, WORKER, json.dumps([function, device, sizes])]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.process = self.enter_context(
            subprocess.Popen(command, **pipes, text=True, env=environment)
        )
        version = self._reply()
        if python != sys.executable:
            self.name += f", torch {version}"
        with resident_peak(self.process.pid) as peak:
            _, self.value, on_gpu = self._request(self.gradient)
        self._peak_bytes = on_gpu or peak.bytes

    def seconds(self):
        return self._request("")[0]

    def peak_bytes(self):
        """That of the first pass, before any allocator held freed memory."""
        return self._peak_bytes

    def _request(self, line):
        print(line, file=self.process.stdin, flush=True)
        return self._reply()

    def _reply(self):
        line = self.process.stdout.readline()
        if not line:
            raise SystemExit(f"{self.name} stopped with status {self.process.wait()}.")
        return json.loads(line)


def check_same_answer(ours, peer):
    """Return the differences of two workers' answers, or stop."""
    value = abs(ours.value / peer.value - 1)
    if not value <= VALUE_TOLERANCE:
        raise SystemExit(f"The losses differ: {ours.value} and {peer.value}.")
    gradient = float(np.abs(np.load(ours.gradient) - np.load(peer.gradient)).max())
    if not gradient <= GRADIENT_TOLERANCE:
        raise SystemExit(f"The gradients differ, by {gradient:.2g}.")
    return {"relative_value": value, "gradient": gradient}
