"""Forks the ranks of `lfmmi` commands from one process that has already imported everything.

Each line of input is a job, and gets a line of output: its ranks' exit statuses. The ranks, and
their loader workers, have a process group of their own, as under a scheduler.
"""

import gc
import json
import os
import signal
import sys
import traceback
from unittest import mock

from lfmmi.cli import main
from tests.cluster import probes
from tests.cluster.jobs import free_port

PATIENCE = 600  # Seconds, after which a job is taken to hang.


def run_rank(job, rank, port):
    output = os.open(f"{job['notes']}/console{rank}", os.O_WRONLY | os.O_CREAT)
    os.dup2(output, 1)
    os.dup2(output, 2)
    if job["ranks"] > 1:
        os.environ.update(LOCAL_RANK=str(rank), MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port))
    os.environ.update({key: value.format(rank=rank) for key, value in job["env"].items()})
    sys.argv = ["lfmmi", *job["arguments"]]
    try:
        probes.install(job, rank)
        return main()
    except SystemExit as stop:
        return stop.code
    except BaseException:
        traceback.print_exc()
        return 70
    finally:
        sys.stdout.flush()


def run_job(job):
    port, pids = free_port(), []
    for rank in range(job["ranks"]):
        if not (pid := os.fork()):
            os.setpgid(0, pids[0] if pids else 0)
            os._exit(run_rank(job, rank, port))
        pids.append(pid)
        os.setpgid(pid, pids[0])
    signal.signal(signal.SIGALRM, lambda *_: os.killpg(pids[0], signal.SIGKILL))
    signal.alarm(PATIENCE)
    statuses = [os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) for pid in pids]
    signal.alarm(0)
    return statuses


if __name__ == "__main__":
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    mock.patch("lfmmi.runs.train.plot_curves").start()  # It takes longer than a run.
    sys.argv[0] = "lfmmi"
    assert main() == 0  # A first run loads the kernels, and all that is imported late.
    gc.freeze()
    for line in sys.stdin:
        print(json.dumps(run_job(json.loads(line))), file=replies, flush=True)
