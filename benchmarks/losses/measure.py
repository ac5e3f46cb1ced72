"""Agreement, time and peak memory of contenders."""

import ctypes
import statistics
import time
from contextlib import suppress
from dataclasses import dataclass

import torch

from benchmarks.memory import resident_peak

VALUE_TOLERANCE = 1e-4  # A frame.
GRADIENT_TOLERANCE = 5e-4  # Kaldi sums its numerators in float32 logs.


@dataclass
class Measurement:
    name: str
    seconds: float  # The median.
    samples: list[float]
    peak_bytes: int | None


class Step:
    """A contender in this process: a function of `inputs`, and its backward pass."""

    def __init__(self, name, function, *inputs, threads=1):
        self.name, self.function, self.threads = name, function, threads
        self.inputs = [tensor.detach().requires_grad_() for tensor in inputs]
        self.on_gpu = self.inputs[0].is_cuda
        # On one thread, CPU time is the wall time of an idle machine.
        self.clock = time.perf_counter if self.on_gpu else time.process_time

    def answer(self):
        """Return the value, and the gradient of the first input."""
        value, gradients = self._run()
        return value.item(), gradients[0]

    def seconds(self):
        self._wait()
        start = self.clock()
        self._run()
        self._wait()
        return self.clock() - start

    def gpu_seconds(self, passes=10):
        """How long a pass keeps the GPU busy, without the time in which it waits for the host."""
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
            for _ in range(passes):
                self._run()
            self._wait()
        return sum(event.self_device_time_total for event in profile.key_averages()) / passes / 1e6

    def peak_bytes(self):
        """What a pass adds to the memory in use, its gradient included."""
        if self.on_gpu:
            torch.cuda.reset_peak_memory_stats()
            before = torch.cuda.memory_allocated()
            self._run()
            return torch.cuda.max_memory_allocated() - before
        from lfmmi.kernels.cpu import release_memory  # Not at the top: it needs numba.

        # Idle memory that the backend or glibc keeps would hide new use.
        release_memory()
        with suppress(AttributeError, OSError, TypeError):
            ctypes.CDLL(None).malloc_trim(0)
        with resident_peak("self") as peak:
            self._run()
        return peak.bytes

    def _run(self):
        torch.set_num_threads(self.threads)
        value = self.function(*self.inputs)
        value.backward()
        gradients = [tensor.grad for tensor in self.inputs]
        for tensor in self.inputs:
            tensor.grad = None
        return value.detach(), gradients

    def _wait(self):
        if self.on_gpu:
            torch.cuda.synchronize()


def check_agreement(ours, theirs, frames):
    """Compare two (value, gradient) answers. Return their differences, or stop."""
    value = abs(ours[0] - theirs[0]) / frames
    gradient = (ours[1] - theirs[1]).abs().max().item()
    if not (value <= VALUE_TOLERANCE and gradient <= GRADIENT_TOLERANCE):
        raise SystemExit(
            f"The answers differ, by {value:.2g} a frame in value and {gradient:.2g} in gradient."
        )
    return {"value_per_frame": value, "gradient": gradient}


def measure(contenders, rounds):
    """Time warm contenders in turns, so that a drifting machine treats them alike."""
    samples = [[] for _ in contenders]
    for _ in range(rounds):
        for contender, times in zip(contenders, samples, strict=True):
            turn = [contender.seconds()]
            while sum(turn) < 0.5 and len(turn) < 20:
                turn.append(contender.seconds())
            times += turn
    return [
        Measurement(contender.name, statistics.median(times), times, contender.peak_bytes())
        for contender, times in zip(contenders, samples, strict=True)
    ]
