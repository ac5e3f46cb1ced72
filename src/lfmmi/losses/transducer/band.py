"""A band of the lattice: choosing it, and running the joiner within it.

At frame t an utterance's band holds the points (t, u) with start[t] <= u < start[t] + width.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from lfmmi.losses.autograd import result_dtype, to_device
from lfmmi.losses.checks import check_shape
from lfmmi.losses.transducer.lattice import Lattices, arc_log_probs, check_floats, sum_alignments

Joiner = Callable[[Tensor, Tensor], Tensor]

# The most values in one of the joiner's inputs or outputs. A CPU gains by staying in its cache, and
# a GPU by few launches.
_VALUES_PER_CALL_ON_CPU = 1 << 21
_VALUES_PER_CALL_ON_GPU = 1 << 28


class Band(NamedTuple):
    starts: Tensor  # (batch, frames) on the device
    widths: Tensor  # (batch,) on the host


def whole_lattice(lattices: Lattices, frames: int) -> Band:
    starts = lattices.labels.new_zeros((len(lattices.labels), frames))
    return Band(starts, lattices.target_lengths + 1)


def best_band(occupancy: Tensor, lattices: Lattices, prune_range: int) -> Band:
    """The band that keeps most of the (2, batch, frames, tokens + 1) occupancy, as k2 chooses it.

    It always holds a complete path. A path can take width - 1 tokens a frame, so an utterance with
    more gets a wider band, and the others keep theirs.
    """
    lengths, target_lengths = lattices.lengths, lattices.target_lengths
    tokens_per_frame = -(-target_lengths // lengths.clamp(min=1))
    widths = (tokens_per_frame + 1).clamp(min=prune_range).minimum(target_lengths + 1)
    sizes = torch.stack([lengths, widths, target_lengths + 1 - widths])
    length, width, last_start = to_device(sizes, occupancy.device)[:, :, None]

    # At each frame, keep the most paths that leave from within the band and did not enter it from
    # below, by a token.
    blanks, tokens = occupancy
    _, frames, positions = blanks.shape
    up_to = blanks.cumsum(2)
    top = (torch.arange(positions, device=blanks.device) + width - 1).clamp(max=positions - 1)
    kept = up_to.gather(2, top[:, None].expand_as(up_to))
    kept[:, :, 1:] -= up_to.add_(tokens)[:, :, :-1]
    frame = torch.arange(frames, device=blanks.device)
    starts = torch.where(frame < length - 1, kept.max(2).indices, last_start)

    # The band may not move down, nor up by more than width - 1 a frame, and it starts at 0.
    starts = _least_from_here_on(starts)
    highest = frame * (width - 1)
    return Band(highest - _least_from_here_on(highest - starts).clamp(min=0), widths)


def _least_from_here_on(values: Tensor) -> Tensor:
    return values.flip(1).cummin(1).values.flip(1)


def band_log_prob(
    joiner: Joiner,
    encoded: Tensor,
    predicted: Tensor,
    lattices: Lattices,
    band: Band,
    classes: int,
    backend: str,
) -> Tensor:
    """(batch,) the log-probability of the alignments that stay within the band.

    The joiner gets the points of the whole batch as rows, with no padding, a part at a time. So
    without gradients, even a whole lattice takes little memory.

    Args:
        encoded: (batch, frames, dims).
        predicted: (batch, tokens + 1, dims).
    """
    (batch, frames), positions = encoded.shape[:2], predicted.shape[1]
    utterance, frame, position = _points(lattices.lengths, band)
    frame_rows, prediction_rows = utterance * frames + frame, utterance * positions + position
    encoded_rows, predicted_rows = _row_reader(encoded), _row_reader(predicted)
    values = _VALUES_PER_CALL_ON_CPU if encoded.is_cpu else _VALUES_PER_CALL_ON_GPU
    size = max(1, values // max(classes, encoded.shape[2], predicted.shape[2]))

    parts = []
    for at_frames, at_predictions in zip(
        frame_rows.split(size), prediction_rows.split(size), strict=True
    ):
        logits = joiner(encoded_rows(at_frames), predicted_rows(at_predictions))
        check_floats("The joiner's output", logits, "points", "classes")
        check_shape("The joiner's output", logits, (len(at_frames), classes), "(points, classes)")
        labels = lattices.labels.flatten()[at_predictions]
        parts.append(arc_log_probs(logits, labels, lattices.blank, backend))
    arcs = parts[0].new_full((2, batch * frames * positions), -torch.inf)
    arcs.index_copy_(1, frame_rows * positions + position, torch.cat(parts, 1))
    return sum_alignments(arcs.view(2, batch, frames, positions), lattices, backend)


def _row_reader(tensor: Tensor) -> Callable[[Tensor], Tensor]:
    """A function from (points,) numbers to those rows of a (batch, rows, dims) tensor.

    Unlike indexing, an embedding sums the gradients of a repeated row in a fixed order on a GPU.
    """
    table = tensor.flatten(0, 1)
    if table.is_cpu:  # There it would also sum them in half precision.
        table = table.to(result_dtype(table))
    return lambda rows: functional.embedding(rows, table).to(tensor.dtype)


def _points(lengths: Tensor, band: Band) -> tuple[Tensor, Tensor, Tensor]:
    """The utterance, frame and position of each of the band's points, without waiting for a GPU."""
    counts = lengths * band.widths
    points, device = int(counts.sum()), band.starts.device
    sizes = torch.stack([counts, counts.cumsum(0) - counts, band.widths])
    counts, firsts, widths = to_device(sizes, device)
    utterance = torch.repeat_interleave(counts, output_size=points)
    within, width = torch.arange(points, device=device) - firsts[utterance], widths[utterance]
    frame = within // width
    return utterance, frame, band.starts[utterance, frame] + within - frame * width
