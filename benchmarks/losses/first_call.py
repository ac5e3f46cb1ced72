"""Print the seconds of a process's first chain pass and first CTC pass, after torch has loaded."""

import time

import torch

import lfmmi
from benchmarks.losses.graphs import generate_denominator, generate_numerator

if __name__ == "__main__":
    scores, lengths = torch.randn(16, 20, 10, requires_grad=True), [20] * 16
    for loss, supervision in (
        (lfmmi.ChainLoss(generate_denominator(20, 100, 10)), generate_numerator(5, 10, 0)),
        (lfmmi.CtcLoss(), [[1, 2, 3]] * 16),
    ):
        start = time.perf_counter()
        loss(scores, lengths, supervision).loss.backward()
        print(time.perf_counter() - start)
