"""From a torch model to ONNX graphs that take any number of frames."""

import logging
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import onnx_ir as ir
import torch
from onnxscript import optimizer
from torch import Tensor, nn

from lfmmi.batch import Batch
from lfmmi.errors import InputError
from lfmmi.models.base import Model
from lfmmi.models.encoders.history import History
from lfmmi.models.export.check import relative_error
from lfmmi.models.export.recurrent import with_traceable_recurrence

OPSET = 18
_STATE_TOLERANCE = 1e-5  # Rounding alone gives about 1e-6.
_EXAMPLE_FRAMES, _EXAMPLE_ROWS = 97, 5
_MAX_FOLDED_VALUES = 1 << 24  # Rearranging a weight is done once, here, and not at each call.


def trace_model(model: Model, input_dim: int, *, with_state: bool = True) -> dict[str, ir.Model]:
    """The "network", and for a transducer its "predictor" and "joiner". See docs/export.md.

    Args:
        with_state: give the network a state for streaming, if its encoder can use one.
    """
    for hook in ("greedy_search", "beam_search", "align_text"):
        if getattr(type(model), hook) is not getattr(Model, hook):
            raise InputError(
                f"{type(model).__name__} has its own {hook}, and an export holds no code. "
                "Use the checkpoint, or a class without that method."
            )
    features = torch.zeros(_EXAMPLE_FRAMES, input_dim)
    graphs = {"network": _trace_network(model, features, with_state)}
    if (scorer := model.transducer_scorer()) is None:
        return graphs
    with torch.no_grad():
        tokens = torch.zeros(_EXAMPLE_ROWS, dtype=torch.int64)
        start = scorer.initial_state(_EXAMPLE_ROWS, torch.device("cpu"))
        prediction, _ = scorer.step(tokens, start)
        encoded = _Scores(model)(features)[:1].repeat(_EXAMPLE_ROWS, 1)
    # Tensors that share memory would be taken for one input.
    states = {f"state_{index}": part.clone() for index, part in enumerate(start)}
    outputs = ["prediction", *(f"new_{name}" for name in states)]
    graphs["predictor"] = trace(_Predictor(model), {"tokens": tokens, **states}, outputs, "rows")
    inputs = {"encoded": encoded, "prediction": prediction.clone()}
    graphs["joiner"] = trace(_Joiner(model), inputs, ["log_probs"], "rows")
    return graphs


def _trace_network(model: Model, features: Tensor, with_state: bool) -> ir.Model:
    """`features` (frames, dims) is an example."""
    if not with_state or (state := _start_state(model, features.shape[1])) is None:
        return trace(_Scores(model), {"features": features}, ["scores"], "frames")
    inputs, outputs = {"features": features, "state": state}, ["scores", "new_state"]
    traced = trace(_ContinuedScores(model), inputs, outputs, "frames", fixed=["state"])
    # An input that has a value is optional, so a whole utterance needs only its features.
    optional = traced.graph.inputs[1]
    optional.const_value = ir.tensor(state.numpy(), name=optional.name)
    traced.graph.register_initializer(optional)
    return traced


@torch.no_grad()
def _start_state(model: Model, input_dim: int) -> Tensor | None:
    """A stream's first state, (size,) zeros. None if a trial shows that it misses some context."""
    if (context := model.input_context) is None:
        return None
    step, network = model.subsampling, _ContinuedScores(model).eval()
    cut = max(sum(context), _EXAMPLE_FRAMES) // step + 1  # In output frames.
    seeded = torch.Generator().manual_seed(0)
    features = torch.randn(2 * cut * step + context[1], input_dim, generator=seeded)
    _, state = network(features[: cut * step + context[1]], None)
    if not len(state):
        return None
    (continued, _), (whole, _) = network(features[cut * step :], state), network(features, None)
    if not relative_error(continued.numpy(), whole[cut:].numpy()) <= _STATE_TOLERANCE:
        return None
    return torch.zeros_like(state)


def trace(
    module: nn.Module,
    inputs: Mapping[str, Tensor],
    outputs: Sequence[str],
    axis: str | None,
    fixed: Sequence[str] = (),
) -> ir.Model:
    """Export a module, given an example of each input by its name.

    Args:
        axis: a name for the inputs' first axis, which may then have any size. None fixes it.
        fixed: inputs whose size is fixed all the same.
    """
    module = with_traceable_recurrence(module)
    examples = tuple(inputs.values())
    varying = [name for name in inputs if axis and inputs[name].ndim and name not in fixed]
    shapes: Any = torch.export.ShapesCollection()
    for name in varying:
        shapes[inputs[name]] = {0: torch.export.Dim.DYNAMIC}
    try:
        with _quietly(), torch.no_grad():
            program = torch.export.export(module.eval(), examples, dynamic_shapes=shapes)
            converted = torch.onnx.export(
                program,
                input_names=list(inputs),
                output_names=list(outputs),
                opset_version=OPSET,
                optimize=False,
                verbose=False,
            )
            assert converted is not None
            graph: ir.Model = converted.model
            optimizer.optimize_ir(
                graph, input_size_limit=_MAX_FOLDED_VALUES, output_size_limit=_MAX_FOLDED_VALUES
            )
    except Exception as error:  # The model's own code runs here, and can fail in any way.
        raise InputError(
            f"The model cannot be exported ({_reason(error)}). torch.export must be able to trace "
            "it at any length, with no branch on a tensor's values. LFMMI_TRACEBACK=1 shows where "
            "it stopped."
        ) from error
    _drop_metadata(graph)
    for value in graph.graph.inputs:
        if value.name in varying and value.shape is not None:
            value.shape = ir.Shape([axis, *value.shape[1:]])
    return graph


class _Part(nn.Module):
    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model: Any = model


class _Scores(_Part):
    def forward(self, features: Tensor) -> Tensor:
        """(frames, dims) to (output frames, classes). Outputs that it ignores are not exported."""
        lengths = torch.full((1,), features.shape[0], dtype=torch.int64)
        batch = Batch([""], [""], [""], features[None], lengths, torch.ones(1, dtype=torch.bool))
        outputs = self.model.infer(batch)
        return outputs.scores[0].index_select(0, torch.arange(outputs.lengths[0].item()))


class _ContinuedScores(nn.Module):
    """As `Network.continued_scores`."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.scores, self._subsampling = _Scores(model), model.subsampling
        _, self._right = model.input_context or (0, 0)

    def forward(self, features: Tensor, state: Tensor | None) -> tuple[Tensor, Tensor]:
        """(frames, dims) and (size,) to (output frames, classes) and (size,)."""
        advance = torch.sym_max(features.shape[0] - self._right, 0) // self._subsampling
        history = History(state, advance)
        with history.active():
            return self.scores(features), history.new_state


class _Predictor(_Part):
    def forward(self, tokens: Tensor, *state: Tensor) -> tuple[Tensor, ...]:
        prediction, state = self.model.transducer_scorer().step(tokens, state)
        return prediction, *state


class _Joiner(_Part):
    def forward(self, encoded: Tensor, prediction: Tensor) -> Tensor:
        return self.model.transducer_scorer().join(encoded, prediction)


def _drop_metadata(model: ir.Model) -> None:
    """The exporter notes each node's source file, which is a path of this machine."""
    for graph in (model.graph, *model.graph.subgraphs()):
        values = [*graph.inputs, *graph.initializers.values()]
        values += [value for node in graph for value in node.outputs]
        items: list[Any] = [model, graph, *graph, *values]
        for item in items:
            item.metadata_props.clear()
            item.doc_string = None


def _reason(error: BaseException) -> str:
    while error.__cause__ is not None:
        error = error.__cause__
    first_line = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {first_line[:200]}"


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter warns of its own internals, such as the absence of torchvision."""
    before = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)
