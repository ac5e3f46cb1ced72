"""Tracing nn.LSTM, nn.GRU and nn.RNN at any length.

torch.export finds the shape of such a layer's output by unrolling it over the example, so all
that follows the layer is fixed to the example's length. Nor can it trace a packed sequence. Here
each layer becomes ONNX's own operator, with its shape stated, and a packed sequence of one
utterance is just that utterance's frames.
"""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence
from torch.overrides import TorchFunctionMode

from lfmmi.errors import InputError
from lfmmi.support.torch_compat import PACK_SEQUENCES, PAD_SEQUENCES

# ONNX's operator, which of torch's gates it takes in which order, and any activation.
_OPERATORS: dict[Any, tuple[str, list[int], str | None]] = {
    torch.lstm: ("LSTM", [0, 3, 1, 2], None),
    torch.gru: ("GRU", [1, 0, 2], None),
    torch.rnn_tanh: ("RNN", [0], "Tanh"),
    torch.rnn_relu: ("RNN", [0], "Relu"),
}


def with_traceable_recurrence(module: nn.Module) -> nn.Module:
    """A module to trace in place of `module`. It may be good for nothing else."""
    layers = [layer for layer in module.modules() if isinstance(layer, nn.RNNBase)]
    if any(layer.proj_size for layer in layers):
        raise InputError(
            "The model cannot be exported, since ONNX has no LSTM with proj_size. Use the "
            "checkpoint, or train with an nn.Linear after the LSTM."
        )
    return _Traceable(module, layers) if layers else module


class _Traceable(nn.Module):
    def __init__(self, module: nn.Module, layers: list[nn.RNNBase]) -> None:
        super().__init__()
        self.module, self._layers = module, layers

    def forward(self, *inputs: Tensor) -> Any:
        with ExitStack() as stack:
            for layer in self._layers:
                unpacking = _Unpacking()
                stack.enter_context(layer.register_forward_pre_hook(unpacking.before))
                stack.enter_context(layer.register_forward_hook(unpacking.after))
            with _OnnxRecurrence():
                return self.module(*inputs)


class _Unpacking:
    """Hooks that give a layer a batch of one in place of a packed sequence, and pack its output."""

    packed: PackedSequence | None = None

    def before(self, layer: Any, arguments: tuple[Any, ...]) -> tuple[Any, ...] | None:
        self.packed = None
        if not (arguments and isinstance(arguments[0], PackedSequence)):
            return None
        self.packed = arguments[0]
        return self.packed.data.unsqueeze(0 if layer.batch_first else 1), *arguments[1:]

    def after(self, layer: Any, _: Any, result: tuple[Tensor, Any]) -> tuple[Any, Any] | None:
        if self.packed is None:
            return None
        outputs, state = result
        return PackedSequence(
            outputs.squeeze(0 if layer.batch_first else 1), *self.packed[1:]
        ), state


class _OnnxRecurrence(TorchFunctionMode):
    """A lone utterance is taken to have no padding. If it has any, `check_network` refuses."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func in _OPERATORS:
            return _recurrence(func, *args)
        if func is PACK_SEQUENCES:
            padded, _, batch_first = args
            if padded.shape[0 if batch_first else 1] != 1:
                raise ValueError("a packed sequence must hold one utterance")
            frames = padded.squeeze(0 if batch_first else 1)
            return frames, torch.ones(frames.shape[0], dtype=torch.int64)
        if func is PAD_SEQUENCES:
            frames, _, batch_first, *_ = args
            lengths = torch.full((1,), frames.shape[0], dtype=torch.int64)
            return frames.unsqueeze(0 if batch_first else 1), lengths
        return func(*args, **(kwargs or {}))


def _recurrence(
    function: Any,
    inputs: Tensor,
    state: Tensor | Sequence[Tensor],
    weights: Sequence[Tensor],
    has_biases: bool,
    num_layers: int,
    _dropout: float,
    _train: bool,
    bidirectional: bool,
    batch_first: bool,
) -> tuple[Tensor, ...]:
    """`function`, with its own arguments and results.

    Args:
        inputs: (frames, batch, dims), or (batch, frames, dims) if `batch_first`.
        state: (layers * directions, batch, hidden), or two such for an LSTM.
        weights: for each layer and direction, the input's and the state's matrix, then any biases.
    """
    operator, gates, activation = _OPERATORS[function]
    states = [state] if isinstance(state, Tensor) else list(state)
    directions, hidden = 2 if bidirectional else 1, states[0].shape[2]
    attributes: dict[str, Any] = {"hidden_size": hidden}
    attributes["direction"] = "bidirectional" if bidirectional else "forward"
    if operator == "GRU":
        attributes["linear_before_reset"] = 1  # As torch computes it.
    if activation is not None:
        attributes["activations"] = [activation] * directions

    reordered = [torch.cat([weight.split(hidden)[gate] for gate in gates]) for weight in weights]
    kinds = 4 if has_biases else 2
    values = inputs.transpose(0, 1) if batch_first else inputs
    final_states = []
    for layer in range(num_layers):
        rows = slice(layer * directions, (layer + 1) * directions)
        of_input, of_state, *biases = (
            torch.stack(reordered[kind::kinds][rows]) for kind in range(kinds)
        )
        bias = torch.cat(biases, dim=1) if biases else None
        initial = [part[rows] for part in states]
        frames, batch = values.shape[:2]
        outputs, *final = torch.onnx.ops.symbolic_multi_out(
            operator,
            [values, of_input, of_state, bias, None, *initial],
            attributes,
            dtypes=[values.dtype] * (1 + len(initial)),
            shapes=[(frames, directions, batch, hidden), *(part.shape for part in initial)],
        )
        values = torch.cat(outputs.unbind(1), dim=2)
        final_states.append(final)
    if batch_first:
        values = values.transpose(0, 1)
    return values, *(torch.cat(parts) for parts in zip(*final_states, strict=True))
