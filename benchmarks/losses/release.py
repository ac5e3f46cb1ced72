"""Another checkout of lfmmi as a contender, in a process of its own.

Both sides build their step with `build_step`, from public names that every release has.
"""

import atexit
import json
import os
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

import torch

import lfmmi
from benchmarks.losses.measure import Step


def build_step(graph, leak, scores, lengths, numerators=None, xent_scores=None, options=None):
    """The denominator, or with `numerators` the whole loss. Graphs come as their `state_dict`."""
    graph = lfmmi.Graph.from_state_dict(graph)
    denominator = lfmmi.Denominator(graph, leaky_hmm_coefficient=leak)
    if numerators is None:
        return Step("lfmmi", lambda x: denominator(x, lengths).sum(), scores)
    loss = lfmmi.ChainLoss(denominator, **options)
    graphs = list(map(lfmmi.Graph.from_state_dict, numerators))
    return Step(
        "lfmmi", lambda x, y: loss(x, lengths, graphs, xent_scores=y).loss, scores, xent_scores
    )


class Release:
    """The step that `build_step(**case)` gives in `checkout`. Only the latest one can run."""

    name = "release"

    def __init__(self, checkout, case):
        self.process = _start(checkout)
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "case.pt")
            torch.save(case, path)
            self._request("answer", str(path))
            self._answer = torch.load(path, weights_only=True)

    def answer(self):
        return self._answer

    def seconds(self):
        return self._request("seconds")

    def peak_bytes(self):
        return self._request("peak_bytes")

    def _request(self, *request):
        print(json.dumps(request), file=self.process.stdin, flush=True)
        return _reply(self.process)


@cache
def _start(checkout):
    source = checkout.resolve() / "src"
    process = subprocess.Popen(
        [sys.executable, "-m", __name__],
        cwd=Path(__file__).parents[2],
        env={**os.environ, "PYTHONPATH": str(source)},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )
    atexit.register(process.communicate)
    imported = Path(_reply(process))
    if not imported.is_relative_to(source):
        raise SystemExit(f"The release's process imported {imported}, which is not in {source}.")
    return process


def _reply(process):
    line = process.stdout.readline()
    if not line:
        raise SystemExit(f"The release's process stopped with status {process.wait()}.")
    return json.loads(line)


def _serve():
    print(json.dumps(lfmmi.__file__), flush=True)
    for method, *paths in map(json.loads, sys.stdin):
        if method == "answer":
            step = build_step(**torch.load(paths[0], weights_only=True))
            torch.save(step.answer(), paths[0])
            print("null", flush=True)
        else:
            print(json.dumps(getattr(step, method)()), flush=True)


if __name__ == "__main__":
    _serve()
