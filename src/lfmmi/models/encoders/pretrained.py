"""A pretrained network on the waveform, with optional new layers on top."""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from lfmmi.audio import waveform
from lfmmi.errors import InputError
from lfmmi.models.encoders.backbones import build_backbone
from lfmmi.models.encoders.base import Encoder, frame_mask, output_lengths
from lfmmi.models.encoders.hub import read_config
from lfmmi.models.encoders.packing import FrameNorm, Packing
from lfmmi.models.encoders.tdnnf import Block
from lfmmi.models.layers import fast_dropout, without_cudnn_attention
from lfmmi.support.settings import check_integer, check_number

_MASK_FRAMES = 10  # Of a time mask, as in wav2vec 2.0.


class Pretrained(Encoder):
    """The wav2vec 2.0 family or Whisper's encoder. `conf/model/encoder/pretrained.yaml` explains
    the options.

    It takes `features.kind=waveform`; or, if frozen, what `frozen_outputs` has made of that.

    Args:
        config: the architecture, which a checkpoint stores. If it is given, `name` is not read
            and the weights are random, for a checkpoint's to replace.
    """

    is_pretrained = True
    training_options = ("dropout", "frozen", "gradient_checkpointing", "input_dropout", "time_mask")

    def __init__(
        self,
        input_dim: int,
        *,
        name: str | None = None,
        config: Mapping[str, Any] | None = None,
        layers: int | None = None,
        mix_layers: bool = False,
        frozen: bool = False,
        gradient_checkpointing: bool = False,
        pad_seconds: float = 1.0,
        time_mask: float = 0.05,
        subsampling: int = 1,
        dim: int | None = None,
        bottleneck: int = 96,
        strides: Sequence[int] = (1, 1, 1),
        dropout: float = 0.1,
        input_dropout: float = 0.0,
    ) -> None:
        super().__init__()
        if input_dim != waveform.DIMS:
            raise InputError("A pretrained encoder takes samples. Set features.kind=waveform.")
        check_number("model.encoder.pad_seconds", pad_seconds, 0, 30)
        check_number("model.encoder.time_mask", time_mask, 0, 0.9)
        check_number("model.encoder.dropout", dropout, 0, 0.9)
        check_number("model.encoder.input_dropout", input_dropout, 0, 0.9)
        check_integer("model.encoder.subsampling", subsampling, 1)
        if dim is not None and (not 0 < bottleneck <= dim or min([0, *strides]) < 0):
            raise InputError("model.encoder needs 0 < bottleneck <= dim, and no negative stride.")
        if config is not None:
            name = None
        elif name:
            config = read_config(name)
        else:
            raise InputError("Set model.encoder.name, such as openai/whisper-base, or a folder.")
        self.config = dict(config)
        self.backbone = build_backbone(config, name, layers, pad_seconds)
        if frozen:
            self.backbone.requires_grad_(False)
        elif gradient_checkpointing:
            model = self.backbone.model  # Newer versions of `transformers` use the first name.
            enable = getattr(model, "activation_checkpointing_enable", None)
            (enable or model.gradient_checkpointing_enable)({"use_reentrant": False})
        self.frozen, self.subsampling = frozen, subsampling
        self._pad_seconds, self._time_mask, self._dropout = pad_seconds, time_mask, dropout
        self._input_dropout = input_dropout
        self.mix = nn.Parameter(torch.zeros(self.backbone.num_layers)) if mix_layers else None
        stacked = subsampling * self.backbone.dim
        self.output_dim = dim or stacked
        self.project = nn.Sequential()
        self.blocks = nn.ModuleList()
        if dim is not None:
            self.project = nn.Sequential(
                FrameNorm(stacked, affine=False), nn.Linear(stacked, dim), nn.ReLU(), FrameNorm(dim)
            )
            self.blocks.extend(Block(dim, bottleneck, stride, dropout) for stride in strides)
        self.train()  # `transformers` loads a model in evaluation mode.

    def forward(self, features: Tensor, lengths: Tensor) -> Tensor:
        """(batch, frames, dims) and (batch,) to (batch, output frames, output_dim)."""
        masked = self._time_masks(features)
        if features.shape[2] == waveform.DIMS:
            # A frozen network has not learnt to fill masks in, so its outputs are masked instead.
            inner = torch.zeros_like(masked) if self.frozen else masked
            features = self._run_backbone(features, lengths, inner)
        if self.mix is not None:
            layers = features.unflatten(2, (len(self.mix), -1))
            features = (layers * self.mix.softmax(0)[:, None]).sum(2)
        keep = frame_mask(lengths, features.shape[1], features.device)
        features = features * (keep & ~masked if self.frozen else keep)[:, :, None]
        frames = (features.shape[1] + self.subsampling - 1) // self.subsampling
        features = functional.pad(
            features, (0, 0, 0, frames * self.subsampling - features.shape[1])
        )
        stacked = features.unflatten(1, (frames, self.subsampling)).flatten(2)
        packing = Packing(output_lengths(lengths, self.subsampling), frames, keep.device)
        rows = self.project[:1](packing.pack(stacked))
        if self.training and self._input_dropout:
            # After the normalisation, whose statistics must be those of evaluation.
            rows = fast_dropout(rows, self._input_dropout)
        rows = self.project[1:](rows)
        if not self.blocks:
            rows = functional.dropout(rows, self._dropout, self.training)
        for block in self.blocks:
            rows = block(rows, packing)
        return packing.unpack(rows)

    def after_step(self, step: int) -> None:
        """The few new blocks do without the semi-orthogonal constraint."""

    def stored_options(self) -> dict[str, Any]:
        return {"config": self.config}

    def pretrained_parameters(self) -> Iterator[nn.Parameter]:
        return self.backbone.parameters()

    def frozen_hash(self) -> str | None:
        if not self.frozen:
            return None
        settings = [self.config, self._pad_seconds, self.mix is not None]
        digest = hashlib.sha256(json.dumps(settings, sort_keys=True).encode())
        for weight in self.backbone.state_dict().values():
            digest.update(weight.float().contiguous().cpu().numpy().data)
        return digest.hexdigest()

    @torch.no_grad()
    def frozen_outputs(self, features: Tensor) -> Tensor:
        features = features[None].to(next(self.backbone.parameters()).device)
        masked = features.new_zeros(features.shape[:2], dtype=torch.bool)
        return self._run_backbone(features, torch.tensor([features.shape[1]]), masked)[0]

    def _run_backbone(self, features: Tensor, lengths: Tensor, masked: Tensor) -> Tensor:
        """(batch, frames, dims) of the last layer, or of every layer side by side."""
        # A frozen network runs without dropout. Its mode is restored afterwards, since Lightning
        # warns of modules that stay in evaluation mode.
        self.backbone.train(self.training and not self.frozen)
        with without_cudnn_attention():
            if torch.compiler.is_exporting():
                outputs = self.backbone.forward_for_export(features[0], self.mix is not None)
            else:
                waves = waveform.from_frames(features, lengths)
                outputs = self.backbone(waves, masked, self.mix is not None)
        self.backbone.train(self.training)
        if self.mix is None:
            return outputs[0]
        # Layers differ greatly in scale, and some would overflow half precision.
        return torch.cat([functional.layer_norm(output, output.shape[2:]) for output in outputs], 2)

    def _time_masks(self, features: Tensor) -> Tensor:
        """(batch, frames), true where masked. Spans may overlap."""
        batch, frames = features.shape[:2]
        if not (self.training and self._time_mask):
            return features.new_zeros(batch, frames, dtype=torch.bool)
        rate = 1 - (1 - self._time_mask) ** (1 / _MASK_FRAMES)
        starts = torch.rand(batch, frames + _MASK_FRAMES - 1, device=features.device) < rate
        return starts.unfold(1, _MASK_FRAMES, 1).any(2)
