"""The transducer's kernels in their plainest form: float64, log domain, a diagonal at a time.

With sums taken in the log semiring, T frames and U tokens:

    alpha[0, 0] = 0   alpha[t, u] = sum(alpha[t - 1, u] + blank[t - 1, u],
                                        alpha[t, u - 1] + token[t, u - 1])
    beta[T, U]  = 0   beta[t, u]  = sum(blank[t, u] + beta[t + 1, u], token[t, u] + beta[t, u + 1])
    total = alpha[T, U]

No arc leaves frame T, so a path ends with a blank. The occupancy of an arc is
exp(alpha before it + its score + beta after it - total).
"""

from __future__ import annotations

from math import inf, nan

import torch
from torch import Tensor
from torch.nn import functional


def transducer_arcs(logits: Tensor, labels: Tensor, blank: int) -> tuple[Tensor, Tensor]:
    x = logits.detach().double()
    normalisers = x.logsumexp(1)
    arcs = x.log_softmax(1).gather(1, _columns(labels, blank)).T.masked_fill(labels < 0, -inf)
    return arcs.to(torch.promote_types(logits.dtype, torch.float32)).contiguous(), normalisers


def transducer_gradient(
    logits: Tensor, labels: Tensor, blank: int, normalisers: Tensor, upstream: Tensor
) -> Tensor:
    by_arc = upstream.double().T
    gradient = (logits.detach().double() - normalisers[:, None]).exp() * -by_arc.sum(1, True)
    gradient.scatter_add_(1, _columns(labels, blank), by_arc)
    return gradient.masked_fill((by_arc == 0).all(1, True), 0).to(logits.dtype).contiguous()


def transducer_sums(
    arcs: Tensor, lengths: Tensor, target_lengths: Tensor, *, occupancy: bool
) -> tuple[Tensor, Tensor | None]:
    _, batch, frames, positions = arcs.shape
    device = arcs.device
    lengths, target_lengths = lengths.to(device), target_lengths.to(device)
    # A spare frame and position with no arcs serve as both T and -1, and both U + 1 and -1.
    x = functional.pad(arcs.detach().double(), (0, 1, 0, 1))
    frame = torch.arange(frames + 1, device=device)[:, None]
    position = torch.arange(positions + 1, device=device)
    spare_tokens = target_lengths[:, None, None] - position
    exists = (frame < lengths[:, None, None]) & torch.stack([spare_tokens >= 0, spare_tokens > 0])
    bad = exists & ~(x < inf)
    blank, token = x.masked_fill(bad | ~exists, -inf)
    end = torch.arange(batch, device=device), lengths, target_lengths

    def diagonal(index: int) -> tuple[Tensor, Tensor]:
        """The points with t + u = index."""
        u = position[max(index - frames, 0) : min(index + 1, positions)]
        return index - u, u

    alpha = torch.full_like(blank, -inf)
    alpha[:, 0, 0] = 0
    for index in range(1, frames + positions):
        t, u = diagonal(index)
        by_blank = alpha[:, t - 1, u] + blank[:, t - 1, u]
        alpha[:, t, u] = by_blank.logaddexp(alpha[:, t, u - 1] + token[:, t, u - 1])
    total = alpha[end].masked_fill(bad.any(0).flatten(1).any(1), nan)
    if not occupancy:
        return total, None

    beta = torch.full_like(blank, -inf)
    beta[end] = 0
    for index in reversed(range(frames + positions)):
        t, u = diagonal(index)
        by_blank = blank[:, t, u] + beta[:, (t + 1) % (frames + 1), u]
        onward = by_blank.logaddexp(token[:, t, u] + beta[:, t, u + 1])
        beta[:, t, u] = beta[:, t, u].logaddexp(onward)
    after = torch.stack([blank + beta.roll(-1, 1), token + beta.roll(-1, 2)])
    counts = (alpha + after - total[:, None, None]).exp()
    counts = counts.masked_fill(~total.isfinite()[:, None, None], 0)
    return total, counts[:, :, :frames, :positions].to(arcs.dtype).contiguous()


def _columns(labels: Tensor, blank: int) -> Tensor:
    """(points, 2) the classes of each point's arcs."""
    return torch.stack([torch.full_like(labels, blank), labels.clamp(min=0)], 1)
