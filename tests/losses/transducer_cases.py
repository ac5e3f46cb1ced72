"""Inputs for the transducer losses, and answers found by listing every alignment."""

import math

import torch

from tests.decoding.toys import transducer_alignments, transducer_path_score

# An empty target, one frame, more tokens than frames, and a repeated token.
LENGTHS, COUNTS = [5, 1, 3, 2, 4], [3, 3, 0, 1, 2]
TARGETS = torch.tensor([[1, 1, 2], [3, 2, 1], [-1, 99, 0], [2, 0, 0], [3, 3, -7]])
UPSTREAM = torch.tensor([1.0, -2.0, 0.5, 3.0, 0.25])


def random(*shape, seed=0, scale=2.0, dtype=torch.float32):
    values = torch.randn(shape, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)
    return (scale * values).to(dtype)


def nan_past(tensor, sizes, axis=1):
    """A copy with NaN from each utterance's size on, along `axis`."""
    tensor = tensor.clone()
    for row, size in zip(tensor, sizes, strict=True):
        row.transpose(0, axis - 1)[size:] = math.nan
    return tensor


def padded_logits(classes=4, lengths=LENGTHS, counts=COUNTS, **options):
    """(batch, frames, tokens + 1, classes), with NaN as padding."""
    logits = random(len(lengths), max(lengths), max(counts) + 1, classes, **options)
    return nan_past(nan_past(logits, lengths), [count + 1 for count in counts], axis=2)


def enumerated(log_probs, targets=TARGETS, lengths=LENGTHS, counts=COUNTS):
    """(batch,) the log of the summed probabilities of each utterance's alignments."""
    totals = []
    for row, target, length, count in zip(log_probs, targets, lengths, counts, strict=True):
        paths = [
            transducer_path_score(
                length, target[:count].tolist(), times, lambda t, u, r=row: r[t, u]
            )
            for times in transducer_alignments(length, count)
        ]
        totals.append(torch.stack(paths).logsumexp(0))
    return torch.stack(totals)


def with_gradients(function, *inputs, upstream=None):
    """The function's value, then its gradient with respect to each input, all in float64."""
    inputs = [tensor.detach().requires_grad_() for tensor in inputs]
    value = function(*inputs)
    upstream = None if upstream is None else upstream.to(value)
    gradients = torch.autograd.grad(value, inputs, upstream)
    return [tensor.detach().double() for tensor in (value, *gradients)]
