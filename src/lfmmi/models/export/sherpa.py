"""Wrapping a network so that stock sherpa-onnx takes it for a Zipformer with a CTC head.

sherpa-onnx computes plain filterbanks, and hands over batches. So each wrapper is three graphs in a
row, run on one utterance after another: from its features to ours, the network, and a choice of the
network's rows and columns.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import onnx
import onnx_ir as ir
import torch
from onnx import TensorProto, compose, helper
from torch import Tensor, nn

from lfmmi.audio.features import Extractor, FeatureConfig
from lfmmi.audio.running_mean import DECAY, PRIOR_FRAMES
from lfmmi.models.export.tracing import trace

CHUNK_FRAMES = 8  # The output frames of one streaming call.
POWER_SCALE = 32768.0**2  # Our samples are on the scale of 16-bit integers, and its within 1.
_POWER_FLOOR = float(np.finfo(np.float32).eps)  # It raises any lower power to this.
_EXAMPLE_FRAMES = 97


class _Features(nn.Module):
    """From sherpa-onnx's filterbanks to those of `config`."""

    dither_power: Tensor

    def __init__(self, config: FeatureConfig) -> None:
        super().__init__()
        self._normalize = config.normalize
        # It adds no dither, so the level that ours gives to digital silence is added instead.
        extractor = Extractor(replace(config, normalize="none"))
        silence = extractor(np.zeros(10 * extractor.sample_rate), extractor.sample_rate)
        self.register_buffer("dither_power", torch.from_numpy(np.exp(silence.mean(0))))

    def forward(self, filterbanks: Tensor, sums: Tensor) -> tuple[Tensor, Tensor]:
        """As `audio.features.normalize`, which this must follow.

        Args:
            filterbanks: (frames, dims).
            sums: (dims + 2,) those of `RunningMean` before these frames. It returns them after
                each, (frames, dims + 2).
        """
        power = (filterbanks.exp() - _POWER_FLOOR).clamp(min=0) * POWER_SCALE
        features = (power + self.dither_power).log()
        if self._normalize == "running_mean":
            return _subtract_running_mean(features, sums)
        if self._normalize in ("mean", "mean_variance"):
            features = features - features.mean(0)
        if self._normalize == "mean_variance":
            features = features / features.square().mean(0).sqrt().clamp(min=1e-3)
        return features, sums.expand(features.shape[0], -1)


def _subtract_running_mean(features: Tensor, before: Tensor) -> tuple[Tensor, Tensor]:
    values = features.double()
    weights = (0.5 * values.mean(1, keepdim=True)).exp()
    terms = torch.cat([weights * values, weights, weights * weights], 1)
    decay = (torch.arange(1, values.shape[0] + 1).double() * np.log(DECAY)).exp()[:, None]
    sums = (decay * (before.double() + (terms / decay).cumsum(0))).float()
    total, squares = sums[:, -2:-1], sums[:, -1:]
    means = sums[:, :-2] / total
    level = means.mean(1, keepdim=True)
    frames = total * total / squares
    return features - level - (means - level) * (frames / (frames + PRIOR_FRAMES)), sums


class _Utterance(nn.Module):
    def __init__(self, config: FeatureConfig, subsampling: int) -> None:
        super().__init__()
        self.features, self._subsampling = _Features(config), subsampling

    def forward(self, padded: Tensor, length: Tensor) -> tuple[Tensor, Tensor]:
        """(frames, dims) to the network's input, and the rows that pad its output to one size."""
        padded = nn.functional.pad(padded, (0, 0, 0, 1))  # The network needs a frame.
        own = padded.index_select(0, torch.arange(length.clamp(min=1).item()))
        features, _ = self.features(own, padded.new_zeros(padded.shape[1] + 2))
        return features, torch.arange(padded.shape[0] // self._subsampling + 1)


class _Chunk(nn.Module):
    """The state is the running mean's sums, and then the latest features."""

    def __init__(self, config: FeatureConfig, subsampling: int, context: tuple[int, int]) -> None:
        super().__init__()
        assert config.dims is not None
        self.features, self._subsampling = _Features(config), subsampling
        self.shift = CHUNK_FRAMES * subsampling
        self.window = self.shift + context[1]
        self._history = (context[0] // subsampling + 1) * subsampling
        self.state_size = config.dims + 2 + self._history * config.dims

    def forward(self, chunk: Tensor, state: Tensor, seen: Tensor) -> tuple[Tensor, ...]:
        """Return the network's input, the rows of its output that are new, and the next state.

        Args:
            chunk: (window, dims), which starts `shift` frames after the one before.
            state: (state_size, 1).
            seen: () the frames before the chunk.
        """
        dims = chunk.shape[1]
        features, sums = self.features(chunk, state[: dims + 2, 0])
        frames = torch.cat([state[dims + 2 :].view(self._history, dims), features])
        history = seen.clamp(max=self._history)  # A stream's start is its utterance's.
        known = torch.arange(self._history - history.item(), len(frames))
        rows = torch.arange(CHUNK_FRAMES) + history // self._subsampling
        kept = frames[self.shift : self.shift + self._history]
        state = torch.cat([sums[self.shift - 1], kept.flatten()])[:, None]
        return frames.index_select(0, known), rows, state, seen + self.shift


class _Choice(nn.Module):
    columns: Tensor

    def __init__(self, columns: Sequence[int]) -> None:
        super().__init__()
        self.register_buffer("columns", torch.tensor(columns))

    def forward(self, scores: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Those `rows` (rows,) of `scores` (frames, classes), and the number of frames."""
        frames = torch.full((), scores.shape[0], dtype=torch.int64)
        chosen = scores.index_select(0, rows.minimum(frames - 1))
        return chosen.index_select(1, self.columns), frames


class SherpaWrappers:
    """Makes the two models. Their column c is the network's `columns[c]`."""

    def __init__(
        self, network: ir.Model, config: FeatureConfig, subsampling: int, columns: Sequence[int]
    ) -> None:
        assert config.dims is not None
        self._config, self._dims, self._subsampling = config, config.dims, subsampling
        self._network, self._classes = ir.to_proto(network), len(columns)
        inputs = {"scores": torch.zeros(_EXAMPLE_FRAMES, len(columns)), "rows": torch.arange(5)}
        self._choice = trace(_Choice(columns), inputs, ["chosen", "frames"], "rows")

    def offline(self) -> onnx.ModelProto:
        padded, length = torch.zeros(_EXAMPLE_FRAMES, self._dims), torch.tensor(_EXAMPLE_FRAMES)
        utterance = _Utterance(self._config, self._subsampling)
        first = trace(utterance, {"x": padded, "length": length}, ["features", "rows"], "frames")
        inputs = [_floats("x", "N", "T", self._dims), _integers("x_lens")]
        outputs = [_floats("log_probs", "N", "U", self._classes), _integers("log_probs_len")]
        scan = self._scan(first, ["choice/chosen", "choice/frames"], inputs, outputs)
        return self._model([scan], inputs, outputs, {"model_type": "zipformer2_ctc"})

    def streaming(self, context: tuple[int, int]) -> onnx.ModelProto:
        chunk = _Chunk(self._config, self._subsampling, context)
        size = chunk.state_size
        examples = {
            "x": torch.zeros(chunk.window, self._dims),
            "state": torch.zeros(size, 1),
            "seen": torch.tensor(0),
        }
        first = trace(chunk, examples, ["features", "rows", "new_state", "new_seen"], None)

        def states(prefix: str) -> list[onnx.ValueInfoProto]:
            """Those of a Zipformer with one layer. Only the fifth and the last are used."""
            return [
                _floats(f"{prefix}key", 1, "N", 1),
                _floats(f"{prefix}nonlin_attn", 1, "N", 1, 3 * size // 4),
                _floats(f"{prefix}val1", 1, "N", 1),
                _floats(f"{prefix}val2", 1, "N", 1),
                _floats(f"{prefix}conv1", "N", size, 1),
                _floats(f"{prefix}conv2", "N", size, 1),
                _floats(f"{prefix}embed_states", "N", 128, 3, 19),
                _integers(f"{prefix}processed_lens"),
            ]

        inputs = [_floats("x", "N", chunk.window, self._dims), *states("")]
        outputs = [_floats("log_probs", "N", CHUNK_FRAMES, self._classes), *states("new_")]
        used = (0, 5, 8)
        results = ["choice/chosen", "first/new_state", "first/new_seen"]
        nodes = [self._scan(first, results, [inputs[i] for i in used], [outputs[i] for i in used])]
        for index, (old, new) in enumerate(zip(inputs, outputs, strict=True)):
            if index not in used:
                nodes.append(helper.make_node("Identity", [old.name], [new.name]))
        ones = ("query_head_dims", "value_head_dims", "num_heads", "num_encoder_layers")
        metadata = {
            "model_type": "zipformer2",
            "T": chunk.window,
            "decode_chunk_len": chunk.shift,
            "encoder_dims": size,
            "cnn_module_kernels": 2,
            "left_context_len": 1,
            **dict.fromkeys(ones, 1),
        }
        return self._model(nodes, inputs, outputs, metadata)

    def _scan(
        self,
        first: ir.Model,
        results: Sequence[str],
        inputs: Sequence[onnx.ValueInfoProto],
        outputs: Sequence[onnx.ValueInfoProto],
    ) -> onnx.NodeProto:
        """Run `first`, the network and the choice on each of a batch, and stack the `results`."""
        body = compose.merge_graphs(
            _prefixed(ir.to_proto(first), "first/"),
            _prefixed(self._network, "network/"),
            [("first/features", "network/features")],
        )
        links = [("network/scores", "choice/scores"), ("first/rows", "choice/rows")]
        body = compose.merge_graphs(body, _prefixed(ir.to_proto(self._choice), "choice/"), links)
        available = {value.name: value for value in body.output}
        del body.output[:]
        body.output.extend(available[name] for name in results)
        names = [value.name for value in inputs], [value.name for value in outputs]
        return helper.make_node("Scan", *names, body=body, num_scan_inputs=len(inputs))

    def _model(
        self,
        nodes: Sequence[onnx.NodeProto],
        inputs: Sequence[onnx.ValueInfoProto],
        outputs: Sequence[onnx.ValueInfoProto],
        metadata: dict[str, object],
    ) -> onnx.ModelProto:
        model = helper.make_model(
            helper.make_graph(nodes, "lfmmi", inputs, outputs),
            opset_imports=self._network.opset_import,
            ir_version=self._network.ir_version,
        )
        metadata = {**metadata, "subsampling_factor": self._subsampling}
        helper.set_model_props(model, {key: str(value) for key, value in metadata.items()})
        return model


def _prefixed(model: onnx.ModelProto, prefix: str) -> onnx.GraphProto:
    """Its graph, with names of its own. Equal names for sizes would claim that they are equal."""
    graph = compose.add_prefix_graph(model.graph, prefix)
    del graph.value_info[:]
    for value in (*graph.input, *graph.output):
        for size in value.type.tensor_type.shape.dim:
            size.ClearField("dim_param")
    return graph


def _floats(name: str, *shape: int | str) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)


def _integers(name: str) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, TensorProto.INT64, ["N"])
