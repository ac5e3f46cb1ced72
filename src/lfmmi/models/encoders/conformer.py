"""The Conformer of Gulati et al. (2020), with rotary positions."""

from collections.abc import Sequence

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
        """(rows, dim) to (rows, dim), attending to the `visible` (batch, 1 or frames, frames)."""
        projected = packing.unpack(self.project(self.norm(rows)))
        parts = projected.unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        queries, keys = rotate(parts[:2])
        mixed = functional.scaled_dot_product_attention(
            queries, keys, parts[2], attn_mask=visible[:, None]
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

    def __init__(self, dim: int, kernel_size: int, causal: bool) -> None:
        super().__init__()
        self.causal_padding = kernel_size - 1 if causal else 0
        padding = 0 if causal else kernel_size // 2
        self.before = nn.Sequential(nn.LayerNorm(dim), nn.Linear(dim, 2 * dim), nn.GLU())
        self.depthwise = nn.Conv1d(dim, dim, kernel_size, padding=padding, groups=dim)
        self.after = nn.Sequential(nn.LayerNorm(dim), nn.SiLU(), nn.Linear(dim, dim))

    def forward(self, rows: Tensor, packing: Packing) -> Tensor:
        """(rows, dim) to (rows, dim)."""
        channels = packing.unpack(self.before(rows)).transpose(1, 2)
        if self.causal_padding:
            channels = functional.pad(channels, (self.causal_padding, 0))
        return self.after(packing.pack(self.depthwise(channels).transpose(1, 2)))


def _feedforward(dim: int, hidden: int) -> nn.Module:
    return nn.Sequential(
        nn.LayerNorm(dim), nn.Linear(dim, hidden), nn.SiLU(), nn.Linear(hidden, dim)
    )


class Block(nn.Module):
    """`window` is how many frames it attends to before and after each, or None for all."""

    def __init__(
        self,
        dim: int,
        heads: int,
        hidden: int,
        kernel_size: int,
        dropout: float,
        window: tuple[int, int] | None = None,
    ) -> None:
        super().__init__()
        self.window = window
        self.first = _feedforward(dim, hidden)
        self.attention = Attention(dim, heads)
        self.convolution = Convolution(dim, kernel_size, causal=window is not None)
        self.second = _feedforward(dim, hidden)
        self.norm = nn.LayerNorm(dim)
        self.dropout = nn.Dropout(dropout)

    def forward(self, rows: Tensor, packing: Packing, visible: Tensor) -> Tensor:
        """(rows, dim) to (rows, dim), attending to the `visible` (batch, frames) frames."""
        visible = visible[:, None]
        if self.window is not None:
            times = torch.arange(visible.shape[2], device=visible.device)
            ahead = times - times[:, None]
            near = (ahead >= -self.window[0]) & (ahead <= self.window[1])
            visible = (visible & near) | (ahead == 0)  # Padding too must attend to something.
        rows = rows.add(self.dropout(self.first(rows)), alpha=0.5)
        rows = rows + self.dropout(self.attention(rows, packing, visible))
        rows = rows + self.dropout(self.convolution(rows, packing))
        return self.norm(rows.add(self.dropout(self.second(rows)), alpha=0.5))


class Conformer(Encoder):
    """Attention and convolution blocks. By default, every frame sees its whole utterance.

    Args:
        input_dim: features a frame.
        dim: the blocks' width, a multiple of twice `heads`.
        layers: the number of blocks.
        feedforward_dim: the inner width of their feed-forward layers.
        kernel_size: the output frames that their convolution spans, an odd number.
        channels: the width of the two convolutions that subsample.
        subsampling: 3 or 4.
        look_back: limits the context, so that the model streams. Each block attends to so many
            earlier output frames, and its convolution looks only back.
        look_ahead: with `look_back`, the later output frames that the blocks attend to in all.
            They share them evenly. Streaming waits for this many frames.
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
        look_back: int | None = None,
        look_ahead: int | None = None,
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
        windows: Sequence[tuple[int, int] | None] = [None] * layers
        self.context = None
        if look_back is not None or look_ahead is not None:
            if look_back is None or look_ahead is None or min(look_back, look_ahead) < 0:
                raise InputError(
                    "A limited context needs both model.encoder.look_back and look_ahead, "
                    "each 0 or more. For whole utterances, set both to null."
                )
            windows = [(look_back, (look_ahead + layer) // layers) for layer in range(layers)]
            back = layers * (look_back + kernel_size - 1)
            # The subsampler reads `subsampling - 1` frames before an output frame's own.
            self.context = (back + 1) * subsampling - 1, look_ahead * subsampling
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
            Block(dim, heads, feedforward_dim, kernel_size, dropout, window) for window in windows
        )

    def forward(self, features: Tensor, lengths: Tensor) -> Tensor:
        """(batch, frames, input_dim) and (batch,) to (batch, output frames, dim)."""
        wanted = (features.shape[1] + self.subsampling - 1) // self.subsampling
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
