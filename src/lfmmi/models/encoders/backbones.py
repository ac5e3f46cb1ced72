"""Speech encoders of `transformers`, from waveforms to a vector every 20 ms."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from lfmmi.audio.waveform import FRAME_SAMPLES, FRAME_SHIFT
from lfmmi.errors import InputError
from lfmmi.models.encoders.base import frame_mask
from lfmmi.models.encoders.hub import build_encoder_module
from lfmmi.support.hugging_face import import_transformers

_FFT, _HOP = 400, 160  # Whisper's, in samples.


class Backbone(nn.Module):
    """A pretrained network, called as `forward(waves, masked, every_layer)`.

    It takes each utterance's (samples,), and which frames to mask, (batch, frames). It returns a
    list of (batch, frames, dim): the last layer's output, or every layer's.

    Attributes:
        model: the module of `transformers`.
    """

    def __init__(self, model: Any, transformer: Any, layers: int | None) -> None:
        super().__init__()
        total = len(transformer.layers)
        if layers is not None and not 1 <= layers <= total:
            raise InputError(f"model.encoder.layers is {layers}. Give 1 to {total}, or null.")
        transformer.layers = transformer.layers[:layers]
        self.model = model
        self.dim: int = model.config.hidden_size
        self.num_layers = len(transformer.layers)


class Wav2Vec2(Backbone):
    """wav2vec 2.0, XLS-R, HuBERT and WavLM. As in their papers, the convolutions never train."""

    def __init__(self, model: Any, layers: int | None, normalize: bool) -> None:
        super().__init__(model, model.encoder, layers)
        config = model.config
        for option in ("add_adapter", "conv_pos_batch_norm"):
            if getattr(config, option, False):
                raise InputError(f"A model with {option} is not supported. Choose another.")
        if math.prod(config.conv_stride) != FRAME_SAMPLES:
            raise InputError("The model's frames are not 20 ms apart. Choose another model.")
        # A dropped layer would have no output to mix, and no gradient for DDP.
        config.layerdrop = 0.0
        model.feature_extractor._freeze_parameters()
        self._normalize = normalize
        self._receptive_field = 1 + sum(
            (kernel - 1) * math.prod(config.conv_stride[:index])
            for index, kernel in enumerate(config.conv_kernel)
        )

    def forward(self, waves: Sequence[Tensor], masked: Tensor, every_layer: bool) -> list[Tensor]:
        model, frames = self.model, masked.shape[1]
        # One at a time, since a group normalisation over time would see a batch's padding.
        convolved = [model.feature_extractor(self._prepared(wave)[None])[0].T for wave in waves]
        lengths = torch.tensor([len(utterance) for utterance in convolved])
        hidden = _first(model.feature_projection(pad_sequence(convolved, batch_first=True)))
        filling = getattr(model, "masked_spec_embed", hidden.new_zeros(())).to(hidden.dtype)
        hidden = torch.where(masked[:, : hidden.shape[1], None], filling, hidden)
        with _outputs_of(model.encoder.layers[:-1] if every_layer else []) as outputs:
            last = model.encoder(hidden, attention_mask=_padding_mask(lengths, hidden.device))[0]
        # The convolutions lose a frame or two at the end, for which the last one stands in.
        times = torch.arange(frames).minimum(lengths[:, None] - 1).to(last.device)
        rows = torch.arange(len(waves), device=last.device)[:, None]
        return [output[rows, times] for output in (*outputs, last)]

    def _prepared(self, wave: Tensor) -> Tensor:
        wave = functional.pad(wave, (0, max(self._receptive_field - len(wave), 0)))
        return functional.layer_norm(wave, wave.shape, eps=1e-7) if self._normalize else wave


class Whisper(Backbone):
    """Whisper's encoder. An utterance longer than its window, 30 s, is cut into equal parts."""

    mel_filters: Tensor

    def __init__(self, model: Any, layers: int | None, pad_seconds: float) -> None:
        super().__init__(model, model, layers)
        model.embed_positions.requires_grad_(False)
        self._window, self._padding = model.max_source_positions, round(pad_seconds / FRAME_SHIFT)
        extractor = import_transformers().WhisperFeatureExtractor(feature_size=model.num_mel_bins)
        filters = torch.from_numpy(extractor.mel_filters).T.float()
        self.register_buffer("mel_filters", filters, persistent=False)

    def forward(self, waves: Sequence[Tensor], masked: Tensor, every_layer: bool) -> list[Tensor]:
        model, inputs, places = self.model, [], []
        for row, wave in enumerate(waves):
            frames = max(-(-len(wave) // FRAME_SAMPLES), 1)
            size = math.ceil(frames / math.ceil(frames / self._window))
            for start in range(0, frames, size):
                end = min(start + size, frames)
                part = wave[start * FRAME_SAMPLES : end * FRAME_SAMPLES]
                inputs.append(self._embedded(part, masked[row, start:end]))
                places.append((row, start, end))
        hidden = pad_sequence(inputs, batch_first=True)
        hidden = functional.dropout(hidden, model.dropout, self.training)
        mask = _padding_mask(torch.tensor([len(window) for window in inputs]), hidden.device)
        with _outputs_of(model.layers[:-1] if every_layer else []) as outputs:
            for layer in model.layers:
                hidden = _first(layer(hidden, None if mask is None else mask[:, None, None]))
        kept = torch.zeros(hidden.shape[:2], dtype=torch.bool)
        filled = torch.zeros(masked.shape, dtype=torch.bool)
        for window, (row, start, end) in enumerate(places):
            kept[window, : end - start] = filled[row, start:end] = True
        return [
            output.new_zeros(*masked.shape, self.dim).index_put((filled,), output[kept])
            for output in (*outputs, model.layer_norm(hidden))
        ]

    def _embedded(self, wave: Tensor, masked: Tensor) -> Tensor:
        """(samples,) and (frames,) to the first layer's input, (frames and padding, dim)."""
        model, frames = self.model, min(len(masked) + self._padding, self._window)
        with torch.autocast(wave.device.type, enabled=False):
            wave = functional.pad(wave.float(), (0, frames * FRAME_SAMPLES - len(wave)))
            window = torch.hann_window(_FFT, device=wave.device)
            spectrum = torch.stft(wave, _FFT, _HOP, window=window, return_complex=True)[:, :-1]
            power = spectrum.real.square() + spectrum.imag.square()
            mel = (self.mel_filters.float() @ power).clamp(min=1e-10).log10()
            mel = (mel.maximum(mel.max() - 8) + 4) / 4
        masked = functional.pad(masked, (0, frames - len(masked))).repeat_interleave(2)
        mel = mel.masked_fill(masked, 0).to(model.conv1.weight.dtype)
        hidden = functional.gelu(model.conv2(functional.gelu(model.conv1(mel[None]))))
        return hidden[0].T + model.embed_positions.weight[:frames]


def build_backbone(
    config: Mapping[str, Any], weights: str | None, layers: int | None, pad_seconds: float
) -> Backbone:
    """With the weights of that name or folder; or with random ones, and no use of the network."""
    model = build_encoder_module(config, weights)
    if config["model_type"] == "whisper":
        return Whisper(model, layers, pad_seconds)
    return Wav2Vec2(model, layers, config.get("do_normalize", True))


@contextmanager
def _outputs_of(layers: Sequence[nn.Module]) -> Iterator[list[Tensor]]:
    outputs: list[Tensor] = []
    with ExitStack() as hooks:
        for layer in layers:
            hook = layer.register_forward_hook(lambda _, __, out: outputs.append(_first(out)))
            hooks.enter_context(hook)
        yield outputs


def _first(output: Any) -> Tensor:
    return output[0] if isinstance(output, tuple) else output


def _padding_mask(lengths: Tensor, device: torch.device) -> Tensor | None:
    """(batch, frames), true within `lengths` (batch,). None, which is quicker, if all are equal."""
    longest = int(lengths.max())
    return None if int(lengths.min()) == longest else frame_mask(lengths, longest, device)
