"""Finding the largest few of many scores, which is much of a search's time."""

import torch
from torch import Tensor
from torch.nn import functional

# A multiple of the vector width, so that a group's maximum is found at the speed of memory.
_GROUPS = 64


def wide_topk(scores: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """`scores.topk(count)` along the last axis of (..., width), faster on CPU for wide rows.

    Deal a row's columns into groups. Its `count` largest scores lie in the `count` groups with
    the largest maxima, so only those groups need ranking.
    """
    width = scores.shape[-1]
    if scores.device.type != "cpu" or width < 3 * _GROUPS or count > _GROUPS // 3:
        values, columns = scores.topk(count)
        return values, columns
    dealt = functional.pad(scores, (0, -width % _GROUPS), value=-torch.inf)
    dealt = dealt.unflatten(-1, (-1, _GROUPS))
    # numpy's selection is vectorised, and takes half the time of torch's.
    groups = torch.from_numpy(dealt.amax(-2).numpy().argpartition(-count)[..., -count:])
    members = groups.unsqueeze(-2).expand(*dealt.shape[:-1], count)
    values, places = dealt.gather(-1, members).flatten(-2).topk(count)
    depth = places // count
    columns = depth * _GROUPS + groups.gather(-1, places - depth * count)
    # Padding can be chosen only among scores of -inf, whose columns nobody reads.
    return values, columns.clamp_(max=width - 1)


def stable_topk(scores: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The `count` largest of each row of (rows, width). Finite ties go to the lower column."""
    values, columns = wide_topk(scores, min(count + 1, scores.shape[1]))
    tied = ((values[:, 1:] == values[:, :-1]) & (values[:, 1:] > -torch.inf)).any(1)
    if tied.any():
        order = scores[tied].argsort(dim=1, descending=True, stable=True)
        columns[tied] = order[:, : columns.shape[1]]
    return values[:, :count], columns[:, :count]
