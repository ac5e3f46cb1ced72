"""Running a function over tasks, in this process or in workers."""

import multiprocessing
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import torch
from torch.utils.data import DataLoader, Dataset

from lfmmi.errors import InputError

_TASKS_PER_WORKER = 4


class TaskLoader(DataLoader):
    """Yields `work(task)` for each task, in order, passed through `finish` in this process."""

    def __init__(
        self,
        work: Callable[[Any], Any],
        tasks: Iterable[Any],
        *,
        workers: int,
        finish: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
    ) -> None:
        super().__init__(
            _Work(work),
            sampler=tasks,
            batch_size=None,
            collate_fn=_unchanged,
            num_workers=workers,
            pin_memory=pin_memory,
            multiprocessing_context=_start_method() if workers else None,
            # Otherwise each pass draws a seed from the global generator, and a resumed run, which
            # starts one pass more, would get other dropout masks.
            generator=torch.Generator(),
        )
        self._finish = finish or _unchanged

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        for result in super().__iter__():
            if isinstance(result, InputError):
                raise result
            yield self._finish(result)


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def one_thread() -> AbstractContextManager[None]:
    """Compute as a worker does, so that the bits do not depend on who computes them."""
    return torch_threads(1)


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def cores_per_rank(ranks: int) -> int:
    """One rank's share of the cores of a node with `ranks`. SLURM may have divided them already."""
    cores = usable_cores()
    if "SLURM_STEP_ID" in os.environ and (granted := os.environ.get("SLURM_CPUS_PER_TASK")):
        return min(cores, int(granted))
    return max(1, cores // ranks)


def search_threads(device: torch.device, ranks: int) -> AbstractContextManager[None]:
    """Beside a GPU, the search takes the rank's cores. Launchers give torch only one thread."""
    threads = torch.get_num_threads()
    return torch_threads(threads if device.type == "cpu" else max(threads, cores_per_rank(ranks)))


def worker_count(tasks: int, jobs: int | None) -> int:
    """How many workers are worth starting, up to `jobs` or one per core; 0 means this process."""
    workers = min(jobs or usable_cores(), tasks // _TASKS_PER_WORKER)
    return workers if workers > 1 else 0


def _start_method() -> str:
    """The platform's, but not forkserver, which Python 3.14 makes the default on Linux.

    Its workers would each get a pickled copy of the corpus. They would also be children of its
    server, which does not share this process's blocked signals, and takes them along if it is
    killed.
    """
    method = multiprocessing.get_start_method(allow_none=True)
    method = method or multiprocessing.get_all_start_methods()[0]
    if method != "forkserver":
        return method
    return "spawn" if sys.platform == "darwin" else "fork"


class _Work(Dataset):
    def __init__(self, work: Callable[[Any], Any]) -> None:
        self._work = work

    def __getitem__(self, task: Any) -> Any:
        try:
            return self._work(task)
        except InputError as error:
            # Raised in a worker, its message would come back buried in a traceback.
            return InputError(str(error))


def _unchanged(value: Any) -> Any:
    return value
