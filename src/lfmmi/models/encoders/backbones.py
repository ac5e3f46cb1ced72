"""Speech encoders of `transformers`, from waveforms to a vector every 20 ms."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from lfmmi.audio.waveform import FRAME_SAMPLES, FRAME_SHIFT
from lfmmi.errors import InputError
from lfmmi.models.encoders.base import frame_mask
from lfmmi.models.encoders.hub import build_encoder_module
from lfmmi.support.hugging_face import import_transformers
from lfmmi.support.torch_compat import assume_at_least

_FFT, _HOP = 400, 160  # Whisper's, in samples.
_EPSILON = 1e-7  # Of wav2vec 2.0's normalisation.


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

    def forward_for_export(self, rows: Tensor, every_layer: bool) -> list[Tensor]:
        """`forward` of one utterance's (frames, waveform.DIMS), with no loop over its length."""
        raise NotImplementedError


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

    def forward_for_export(self, rows: Tensor, every_layer: bool) -> list[Tensor]:
        model, wave = self.model, rows[:, :-1].flatten()
        samples = (wave.shape[0] - rows[-1, -1].long()).clamp(min=self._receptive_field).item()
        # Tracing must know that no convolution is left empty. The graph serves any length.
        assume_at_least(samples, self._receptive_field + 4 * FRAME_SAMPLES)
        wave = functional.pad(wave, (0, self._receptive_field))
        wave = wave.index_select(0, torch.arange(samples))
        if self._normalize:
            wave = wave - wave.mean()
            wave = wave * (wave.square().mean() + _EPSILON).rsqrt()
        hidden = _first(model.feature_projection(model.feature_extractor(wave[None]).mT))
        with _outputs_of(model.encoder.layers[:-1] if every_layer else []) as outputs:
            last = model.encoder(hidden)[0]
        times = torch.arange(rows.shape[0]).clamp(max=last.shape[1] - 1)
        return [output.index_select(1, times) for output in (*outputs, last)]

    def _prepared(self, wave: Tensor) -> Tensor:
        wave = functional.pad(wave, (0, max(self._receptive_field - len(wave), 0)))
        return functional.layer_norm(wave, wave.shape, eps=_EPSILON) if self._normalize else wave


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

    def forward_for_export(self, rows: Tensor, every_layer: bool) -> list[Tensor]:
        """The windows are a batch, in which the last is masked to its own length."""
        model, frames = self.model, rows.shape[0]
        windows = (torch.full((), frames) + self._window - 1) // self._window
        size = (frames + windows - 1) // windows
        count, width = windows.item(), (size + self._padding).clamp(max=self._window).item()
        assume_at_least(count, 2)  # Tracing treats a size of 1 apart. The graph serves it too.
        assume_at_least(width, 4)
        starts = torch.arange(count)[:, None] * size
        spoken = (frames - starts).minimum(size)
        lengths = (spoken + self._padding).clamp(max=self._window)

        # Each window's samples, then silence, and both ends mirrored as `torch.stft` does.
        times = (torch.arange(width * FRAME_SAMPLES + _FFT - _HOP) - _FFT // 2).abs()
        times = times.minimum(2 * (lengths * FRAME_SAMPLES - 1) - times).clamp(min=0)
        wave = rows[:, :-1].flatten()
        waves = wave[(starts * FRAME_SAMPLES + times).clamp(max=wave.shape[0] - 1)]
        waves = waves * (times < spoken * FRAME_SAMPLES)
        parts = functional.conv1d(waves[:, None], _fourier_kernels(), stride=_HOP).square()
        mel = (self.mel_filters.repeat(1, 2) @ parts).clamp(min=1e-10).log10()
        inside = (torch.arange(mel.shape[2]) < 2 * lengths)[:, None]
        loudest = mel.masked_fill(~inside, -math.inf).amax((1, 2), keepdim=True)
        mel = (mel.maximum(loudest - 8) + 4) / 4 * inside

        hidden = functional.gelu(model.conv2(functional.gelu(model.conv1(mel)) * inside)).mT
        positions = torch.arange(hidden.shape[1])
        hidden = hidden + model.embed_positions.weight.index_select(0, positions)
        with _outputs_of(model.layers[:-1] if every_layer else []) as outputs:
            for layer in model.layers:
                hidden = _first(layer(hidden, (positions < lengths)[:, None, None]))
        times = torch.arange(frames)
        return [
            output[times // size, times % size][None]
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


def _fourier_kernels() -> Tensor:
    """(2 * bins, 1, _FFT): the real and then the imaginary parts of a Hann-windowed DFT."""
    window = np.hanning(_FFT + 1)[:-1]
    basis = np.fft.rfft(np.diag(window), axis=0)
    return torch.from_numpy(np.concatenate([basis.real, basis.imag])[:, None].astype(np.float32))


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
