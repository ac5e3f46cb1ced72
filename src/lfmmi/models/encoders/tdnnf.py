"""The factorised time-delay network of Povey et al. (2018), behind two small convolutions."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from lfmmi.errors import InputError
from lfmmi.models.encoders.base import Encoder, output_lengths
from lfmmi.models.encoders.block_output import block_output
from lfmmi.models.encoders.history import pad_start
from lfmmi.models.encoders.packing import FrameNorm, Packing

CONSTRAINT_INTERVAL = 4  # Kaldi's: updates between steps towards semi-orthogonality.
_OVERLAP = 2  # The frames on each side of its own that a stacked output frame takes in.


class SemiOrthogonal(nn.Module):
    """A (rows, columns) matrix M with M M^T held near a multiple of the identity."""

    def __init__(self, rows: int, columns: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(nn.init.orthogonal_(torch.empty(rows, columns)))

    def after_step(self, step: int) -> None:
        if step % CONSTRAINT_INTERVAL == 0:
            self.constrain()

    @torch.no_grad()
    def constrain(self) -> None:
        """Take one step towards the constraint, leaving the scale free. Call it between updates."""
        gram = self.weight @ self.weight.T
        trace = gram.trace()
        scale = gram.square().sum() / trace
        # The step converges quadratically when close, and would overshoot when far: `spread` is 1
        # exactly when the constraint holds.
        spread = scale * len(gram) / trace
        rate = torch.where(spread > 1.1, 0.125, torch.where(spread > 1.02, 0.25, 0.5))
        self.weight.sub_(rate * (gram @ self.weight / scale - self.weight))


class PooledConv(nn.Conv2d):
    """A convolution over five frequency bins, then the greater of each two neighbouring outputs."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__(in_channels, out_channels, (1, 5), padding=(0, 2))

    def forward(self, image: Tensor) -> Tensor:
        """(batch, in_channels, frames, bins) to (batch, out_channels, frames, ceil(bins / 2))."""
        return functional.max_pool2d(super().forward(image), (1, 2), ceil_mode=True)


class Block(nn.Module):
    """Looks `stride` frames back into the bottleneck, and `stride` frames ahead out of it.

    A `causal` block looks back both times.
    """

    def __init__(
        self,
        dim: int,
        bottleneck: int,
        stride: int,
        dropout: float,
        utterance_mean: bool = False,
        causal: bool = False,
    ) -> None:
        super().__init__()
        self.stride = stride
        self.second_offset = -stride if causal else stride
        taps = 2 if stride else 1
        self.narrow = SemiOrthogonal(bottleneck, taps * dim)
        self.widen = nn.Linear(taps * bottleneck, dim)
        self.norm = FrameNorm(dim)
        self.dropout = dropout
        self.adapt = nn.Linear(bottleneck, bottleneck, bias=False) if utterance_mean else None
        if self.adapt is not None:
            nn.init.zeros_(self.adapt.weight)

    def forward(self, rows: Tensor, packing: Packing) -> Tensor:
        """(rows, dim) to (rows, dim)."""
        if self.stride:
            # Projecting before shifting moves the narrow rows instead of the wide ones.
            taps = self.narrow.weight.unflatten(1, (2, -1)).transpose(0, 1).flatten(0, 1)
            past, present = functional.linear(rows, taps).chunk(2, dim=1)
            narrow = present + packing.shift(past, -self.stride)
        else:
            narrow = functional.linear(rows, self.narrow.weight)
        if self.adapt is not None:
            narrow = narrow + packing.repeat(self.adapt(packing.mean(narrow)))
        if self.stride:
            narrow = torch.cat([narrow, packing.shift(narrow, self.second_offset)], dim=1)
        dropout = self.dropout if self.training else 0.0
        return block_output(self.widen(narrow), rows, self.norm, dropout)


class Tdnnf(Encoder):
    """Convolutions that subsample, then time-delay blocks on the packed frames.

    Args:
        input_dim: features a frame.
        dim: the blocks' width.
        bottleneck: their inner width.
        strides: for each block, how many output frames it looks back and ahead.
        look_ahead: a limit on the output frames that the blocks look ahead in all. The blocks
            that would pass it look only back. Streaming waits for this many frames.
        channels: the width of the two convolutions, which subsample.
        front_end: "full_rate" convolves every input frame and then subsamples. "subsampled"
            stacks the frames around each output frame and convolves along frequency: less work.
            "pooled" is that with max-pooling in place of strides along frequency, which makes it
            less sensitive to where a speaker's formants lie.
        utterance_mean: each block also sees its bottleneck's mean over the utterance. Like an
            i-vector, that tells it of the speaker, but every output then depends on every input.
        semi_orthogonal: whether `after_step` constrains the bottlenecks. Muon does without.
    """

    def __init__(
        self,
        input_dim: int,
        *,
        dim: int = 256,
        bottleneck: int = 64,
        strides: Sequence[int] = (1, 1, 1, 2, 2, 2),
        look_ahead: int | None = None,
        channels: int = 32,
        dropout: float = 0.15,
        subsampling: int = 3,
        front_end: Literal["full_rate", "subsampled", "pooled"] = "full_rate",
        utterance_mean: bool = False,
        semi_orthogonal: bool = True,
    ) -> None:
        super().__init__()
        if not 0 < bottleneck <= dim or min(channels, subsampling) < 1 or min([0, *strides]) < 0:
            raise InputError(
                "model.encoder needs 0 < bottleneck <= dim, positive channels and subsampling, "
                "and no negative stride."
            )
        if look_ahead is not None and look_ahead < 0:
            raise InputError(f"model.encoder.look_ahead is {look_ahead}. Give 0 or more, or null.")
        if not 0 <= dropout < 1:
            raise InputError(f"model.encoder.dropout is {dropout}. Give a rate from 0 to below 1.")
        self.subsampling = subsampling
        self.output_dim = dim
        self.input_norm = FrameNorm(input_dim, affine=False)
        self.front_end, self.semi_orthogonal = front_end, semi_orthogonal
        self.first: nn.Module
        window = subsampling + 2 * _OVERLAP
        if front_end == "pooled":
            self.first = PooledConv(window, channels)
            self.second: nn.Module = PooledConv(channels, channels)
        elif front_end == "subsampled":
            self.first = nn.Conv2d(window, channels, (1, 5), stride=(1, 2), padding=(0, 2))
            self.second = nn.Conv2d(channels, channels, (1, 3), stride=(1, 2), padding=(0, 1))
        else:
            self.first = nn.Linear(3 * 3, channels)
            self.second = nn.Conv2d(
                channels, channels, (subsampling, 3), stride=(subsampling, 2), padding=(0, 1)
            )
        self.project = nn.Linear(channels * ((input_dim + 3) // 4), dim)
        self.norm = FrameNorm(dim)
        limit = sum(strides) if look_ahead is None else look_ahead
        blocks = [
            Block(dim, bottleneck, stride, dropout, utterance_mean, causal=reach > limit)
            for stride, reach in zip(strides, accumulate(strides), strict=True)
        ]
        self.blocks = nn.ModuleList(blocks)
        ahead = sum(max(block.second_offset, 0) for block in blocks)
        back = 2 * sum(strides) - ahead
        front = 1 if front_end == "full_rate" else _OVERLAP
        self.context = None
        if not utterance_mean:
            self.context = front + back * subsampling, front + ahead * subsampling

    def forward(self, features: Tensor, lengths: Tensor) -> Tensor:
        """(batch, frames, input_dim) and (batch,) to (batch, output frames, dim)."""
        frames = (features.shape[1] + self.subsampling - 1) // self.subsampling
        inputs = Packing(lengths, features.shape[1], features.device)
        image = inputs.unpack(self.input_norm(inputs.pack(features)))
        packing = Packing(output_lengths(lengths, self.subsampling), frames, features.device)
        rows = self.norm(self.project(packing.pack(self._convolve(image, frames))).relu_())
        for block in self.blocks:
            rows = block(rows, packing)
        return packing.unpack(rows)

    def after_step(self, step: int) -> None:
        if self.semi_orthogonal:
            super().after_step(step)

    def _convolve(self, image: Tensor, frames: int) -> Tensor:
        """(batch, input frames, input_dim), zero-padded, to (batch, frames, dims).

        What an output frame reads past its utterance's end is zeros, whether the batch or this
        padding supplied them.
        """
        missing = torch.sym_max(frames, 1) * self.subsampling - image.shape[1]
        if self.front_end != "full_rate":
            image = pad_start(image, _OVERLAP, self.subsampling)
            image = functional.pad(image, (0, 0, 0, _OVERLAP + missing))
            windows = image.unfold(1, self.subsampling + 2 * _OVERLAP, self.subsampling)
            image = self.first(windows.contiguous().permute(0, 3, 1, 2)).relu_()
        else:
            image = functional.pad(pad_start(image, 1, self.subsampling), (1, 1, 0, 1 + missing))
            # A one-channel convolution is quicker as a product over 3 x 3 patches, which also
            # leaves the channels last, as the second one wants them.
            patches = image.unfold(1, 3, 1).unfold(2, 3, 2)
            image = self.first(patches.reshape(-1, 3 * 3)).relu_().unflatten(0, patches.shape[:3])
            image = image.permute(0, 3, 1, 2)
        return self.second(image).relu_().permute(0, 2, 3, 1).flatten(2)[:, :frames]
