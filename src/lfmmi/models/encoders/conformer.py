"""The Conformer of Gulati et al. (2020), with rotary positions."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from lfmmi.errors import InputError
from lfmmi.models.encoders.base import Encoder, frame_mask, output_lengths
from lfmmi.models.encoders.packing import FrameNorm, Packing
from lfmmi.models.layers import without_cudnn_attention

# The strides in time of the two convolutions, for each subsampling.
_STRIDES = {3: (1, 3), 4: (2, 2)}
_LONGEST_WAVELENGTH = 10_000


class Subsampler(nn.Module):
    """Two 3 x 3 convolutions, each of which also halves the features."""

    def __init__(self, channels: int, subsampling: int) -> None:
        super().__init__()
        self.stride, second_stride = _STRIDES[subsampling]
        self.first = nn.Conv2d(1, channels, 3, stride=(self.stride, 2), padding=1)
        self.second = nn.Conv2d(channels, channels, 3, stride=(second_stride, 2), padding=1)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, features: Tensor, lengths: Tensor) -> Tensor:
        """(batch, frames, dims), zero past `lengths` (batch,), to (batch, fewer frames, width)."""
        image = self.first(features[:, None])
        # The second convolution must find zeros past the end, as it does for an utterance alone.
        inside = frame_mask(output_lengths(lengths, self.stride), image.shape[2], image.device)
        image = self.second((image * inside[:, None, :, None]).relu_()).relu_()
        return image.permute(0, 2, 3, 1).flatten(2)


class Attention(nn.Module):
    def __init__(self, dim: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.norm = nn.LayerNorm(dim)
        self.project = nn.Linear(dim, 3 * dim)
        self.output = nn.Linear(dim, dim)

    def forward(self, rows: Tensor, packing: Packing, visible: Tensor) -> Tensor:
        """(rows, dim) to (rows, dim), attending to the `visible` (batch, frames) frames."""
        projected = packing.unpack(self.project(self.norm(rows)))
        parts = projected.unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        queries, keys = rotate(parts[:2])
        mixed = functional.scaled_dot_product_attention(
            queries, keys, parts[2], attn_mask=visible[:, None, None]
        )
        return self.output(packing.pack(mixed.transpose(1, 2).flatten(2)))


def rotate(vectors: Tensor) -> Tensor:
    """Turn each of (..., frames, dims) by angles in proportion to its frame.

    The product of two such vectors then depends on how far apart they are, and not on where.
    """
    frames, half = vectors.shape[-2], vectors.shape[-1] // 2
    # Half precision cannot even count the frames.
    dtype = torch.promote_types(vectors.dtype, torch.float32)
    rates = _LONGEST_WAVELENGTH ** (-torch.arange(half, dtype=dtype, device=vectors.device) / half)
    angles = torch.arange(frames, dtype=dtype, device=vectors.device)[:, None] * rates
    cos, sin = angles.cos().to(vectors.dtype), angles.sin().to(vectors.dtype)
    x, y = vectors.chunk(2, dim=-1)
    return torch.cat([x * cos - y * sin, x * sin + y * cos], dim=-1)


class Convolution(nn.Module):
    """Layer normalisation replaces the paper's batch normalisation: it needs no statistics."""

    def __init__(self, dim: int, kernel_size: int) -> None:
        super().__init__()
        self.before = nn.Sequential(nn.LayerNorm(dim), nn.Linear(dim, 2 * dim), nn.GLU())
        self.depthwise = nn.Conv1d(dim, dim, kernel_size, padding=kernel_size // 2, groups=dim)
        self.after = nn.Sequential(nn.LayerNorm(dim), nn.SiLU(), nn.Linear(dim, dim))

    def forward(self, rows: Tensor, packing: Packing) -> Tensor:
        """(rows, dim) to (rows, dim)."""
        mixed = self.depthwise(packing.unpack(self.before(rows)).transpose(1, 2))
        return self.after(packing.pack(mixed.transpose(1, 2)))


def _feedforward(dim: int, hidden: int) -> nn.Module:
    return nn.Sequential(
        nn.LayerNorm(dim), nn.Linear(dim, hidden), nn.SiLU(), nn.Linear(hidden, dim)
    )


class Block(nn.Module):
    def __init__(self, dim: int, heads: int, hidden: int, kernel_size: int, dropout: float) -> None:
        super().__init__()
        self.first = _feedforward(dim, hidden)
        self.attention = Attention(dim, heads)
        self.convolution = Convolution(dim, kernel_size)
        self.second = _feedforward(dim, hidden)
        self.norm = nn.LayerNorm(dim)
        self.dropout = nn.Dropout(dropout)

    def forward(self, rows: Tensor, packing: Packing, visible: Tensor) -> Tensor:
        """(rows, dim) to (rows, dim)."""
        rows = rows.add(self.dropout(self.first(rows)), alpha=0.5)
        rows = rows + self.dropout(self.attention(rows, packing, visible))
        rows = rows + self.dropout(self.convolution(rows, packing))
        return self.norm(rows.add(self.dropout(self.second(rows)), alpha=0.5))


class Conformer(Encoder):
    """Attention and convolution blocks. Every frame sees its whole utterance.

    Args:
        input_dim: features a frame.
        dim: the blocks' width, a multiple of twice `heads`.
        layers: the number of blocks.
        feedforward_dim: the inner width of their feed-forward layers.
        kernel_size: the output frames that their convolution spans, an odd number.
        channels: the width of the two convolutions that subsample.
        subsampling: 3 or 4.
    """

    def __init__(
        self,
        input_dim: int,
        *,
        dim: int = 144,
        layers: int = 6,
        heads: int = 4,
        feedforward_dim: int = 576,
        kernel_size: int = 15,
        channels: int = 32,
        dropout: float = 0.1,
        subsampling: int = 3,
    ) -> None:
        super().__init__()
        if min(dim, layers, heads, feedforward_dim, kernel_size, channels) < 1:
            raise InputError(
                "model.encoder needs a positive dim, layers, heads, feedforward_dim, kernel_size "
                "and channels."
            )
        if dim % (2 * heads):
            raise InputError(f"model.encoder.dim is {dim}. Give a multiple of 2 x {heads} heads.")
        if kernel_size % 2 == 0:
            raise InputError(f"model.encoder.kernel_size is {kernel_size}. Give an odd number.")
        if subsampling not in _STRIDES:
            raise InputError(f"model.encoder.subsampling is {subsampling}. Give 3 or 4.")
        if not 0 <= dropout < 1:
            raise InputError(f"model.encoder.dropout is {dropout}. Give a rate from 0 to below 1.")
        self.subsampling = subsampling
        self.output_dim = dim
        self.input_norm = FrameNorm(input_dim, affine=False)
        self.subsampler = Subsampler(channels, subsampling)
        self.project = nn.Sequential(
            nn.Linear(channels * ((input_dim + 3) // 4), dim),
            nn.LayerNorm(dim),
            nn.Dropout(dropout),
        )
        self.blocks = nn.ModuleList(
            Block(dim, heads, feedforward_dim, kernel_size, dropout) for _ in range(layers)
        )

    def forward(self, features: Tensor, lengths: Tensor) -> Tensor:
        """(batch, frames, input_dim) and (batch,) to (batch, output frames, dim)."""
        wanted = -(-features.shape[1] // self.subsampling)
        if not wanted:  # A convolution needs a frame, if only of padding.
            features = functional.pad(features, (0, 0, 0, 1))
        inputs = Packing(lengths, features.shape[1], features.device)
        image = self.subsampler(inputs.unpack(self.input_norm(inputs.pack(features))), lengths)
        lengths, frames = output_lengths(lengths, self.subsampling), image.shape[1]
        packing = Packing(lengths, frames, features.device)
        # An empty utterance attends to its padding, since a softmax over nothing can give NaN.
        visible = frame_mask(lengths.clamp(min=1), frames, features.device)
        rows = self.project(packing.pack(image))
        with without_cudnn_attention():
            for block in self.blocks:
                rows = block(rows, packing, visible)
        return packing.unpack(rows)[:, :wanted]
