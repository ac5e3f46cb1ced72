"""The CPU time and peak memory of a job.

A job is a function of the `Inputs` and a size. It makes what it needs, which is not timed, and
returns either a `Command` or a function to call. Jobs run in workers, so that this process stays
small: a command's peak memory starts from its parent's.
"""

import ctypes
import gc
import logging
import multiprocessing
import os
import pickle
import resource
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import traceback
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from benchmarks.memory import resident_peak

# Imported once, in the process that the workers are forked from.
_PRELOADED = ["lfmmi.recognizer.recognizer", "lfmmi.training.module", "lfmmi.lang", "lhotse"]
_MAX_REPEATS, _REPEAT_WITHIN_SECONDS = 5, 0.2
_NUMBA_COMPILED = "[cache] data saved to"
_ROOT = Path(__file__).parents[2]


@dataclass
class Cost:
    seconds: float = 0.0
    megabytes: float | None = None
    finished: bool = True
    error: str | None = None


@dataclass
class Command:
    """A process, which starts in an empty folder.

    Attributes:
        cache: its LFMMI_CACHE_DIR; by default an empty one.
        client: is called with the process and its log's path, and has to end it.
    """

    argv: list
    stdin: Path | None = None
    cache: Path | None = None
    client: Callable | None = None


class Runner:
    def __init__(self, inputs, prefixes, limit):
        self._inputs, self._limit = inputs, limit
        self._pythons = [sys.executable, *(str(prefix / "bin/python") for prefix in prefixes)]
        folders = [str(prefix.absolute() / "bin") for prefix in prefixes]
        os.environ["PATH"] = os.pathsep.join([os.environ["PATH"], *folders])
        os.environ["LFMMI_CACHE_DIR"] = str(inputs.scratch / "cache")
        self._workers = multiprocessing.get_context("forkserver")
        self._workers.set_forkserver_preload(_PRELOADED)
        self._starts = {}

    def python_with(self, peer):
        """The interpreter to run a peer's job in, or None if the peer is not installed."""
        if peer.program is not None:
            return sys.executable if shutil.which(peer.program) else None
        probe = f"import importlib.util as u, sys; sys.exit(not u.find_spec({peer.module!r}))"
        for python in filter(os.path.exists, self._pythons):
            if subprocess.call([python, "-c", probe]) == 0:
                return python
        return None

    def bare_start(self, library):
        if library not in self._starts:
            command = Command([sys.executable, "-c", f"import {library}"])
            self._starts[library] = self._run(command)
        return self._starts[library]

    def measure(self, job, sizes, python=sys.executable):
        """A `Cost` for each size."""
        path = self._inputs.scratch / "task.pickle"
        path.write_bytes(pickle.dumps((job, self._inputs, sizes, self._limit)))
        if python == sys.executable:
            worker = self._workers.Process(target=work, args=(path,))
            worker.start()
            worker.join()
            status = worker.exitcode
        else:
            program = f"from benchmarks.suite.measure import work; work({str(path)!r})"
            status = subprocess.call([os.path.abspath(python), "-c", program], cwd=_ROOT)
        outcomes = pickle.loads(path.read_bytes()) if status in (0, -signal.SIGPROF) else []
        costs = [self._run(item) if isinstance(item, Command) else item for item in outcomes]
        if status == -signal.SIGPROF:
            missing = Cost(self._limit, finished=False)
        else:
            missing = Cost(error=f"Its worker ended with status {status}.")
        return costs + [missing] * (len(sizes) - len(costs))

    def _run(self, command):
        cost, log = self._run_once(command)
        if _NUMBA_COMPILED in log:  # Users wait for that only once after installing.
            cost, log = self._run_once(command)
        if cost.error:
            print(f"{cost.error}\n{log[-2000:]}", file=sys.stderr)
        return cost

    def _limit_process(self):
        resource.setrlimit(resource.RLIMIT_CPU, (self._limit, 2 * self._limit))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))

    def _run_once(self, command):
        argv = [str(word) for word in command.argv]
        with tempfile.TemporaryDirectory(dir=self._inputs.scratch) as folder:
            log = Path(folder, "benchmark.log")
            cache = command.cache or Path(folder, "user-cache")
            with open(command.stdin or os.devnull, "rb") as stdin, log.open("wb") as output:
                process = subprocess.Popen(
                    argv,
                    stdin=stdin,
                    stdout=output,
                    stderr=output,
                    cwd=folder,
                    env=os.environ | {"LFMMI_CACHE_DIR": str(cache), "NUMBA_DEBUG_CACHE": "1"},
                    preexec_fn=self._limit_process,
                )
            if command.client is not None:
                command.client(process, log)
            _, status, usage = os.wait4(process.pid, 0)
            process.returncode = os.waitstatus_to_exitcode(status)
            seconds = usage.ru_utime + usage.ru_stime
            cost = Cost(seconds, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6)
            if process.returncode == -signal.SIGXCPU:
                cost.seconds = self._limit
                cost.finished = False
            elif process.returncode:
                cost.error = f"{' '.join(argv)} ended with status {process.returncode}."
            return cost, log.read_text(errors="replace")


def work(path):
    """Carry out the task in this file, and replace it by a `Command` or a `Cost` for each size."""
    job, inputs, sizes, limit = pickle.loads(Path(path).read_bytes())
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    gc.freeze()  # Or each collection would copy the pages of the process that this was forked from.
    outcomes = []
    for size in sizes:
        Path(path).write_bytes(pickle.dumps(outcomes))  # The limit may end this process.
        try:
            ready = job(inputs, size)
            if isinstance(ready, Command):
                outcomes.append(ready)
                continue
            if not outcomes:  # The first call imports modules, and loads or compiles kernels.
                job(inputs, max(1, size // 10))()
            costs = [_call(ready, limit)]
            while sum(cost.seconds for cost in costs) < _REPEAT_WITHIN_SECONDS:
                if len(costs) == _MAX_REPEATS:
                    break
                costs.append(_call(job(inputs, size), limit))
            outcomes.append(Cost(min(cost.seconds for cost in costs), costs[0].megabytes))
        except Exception as error:
            traceback.print_exc()
            outcomes.append(Cost(error=repr(error)))
    Path(path).write_bytes(pickle.dumps(outcomes))


def _call(function, limit):
    gc.collect()
    with suppress(AttributeError, OSError):  # Idle memory that glibc keeps would hide new use.
        ctypes.CDLL(None).malloc_trim(0)
    with resident_peak("self") as peak:
        signal.setitimer(signal.ITIMER_PROF, limit)
        start = _cpu_seconds()
        try:
            function()
        finally:
            seconds = _cpu_seconds() - start
            signal.setitimer(signal.ITIMER_PROF, 0)
    return Cost(seconds, None if peak.bytes is None else peak.bytes / 1e6)


def _cpu_seconds():
    """Of this thread and of the finished workers. A timer makes the process's own clock coarse."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.thread_time() + children.ru_utime + children.ru_stime
