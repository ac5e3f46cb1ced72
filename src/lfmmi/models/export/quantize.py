"""Storing a network's matrices as 8-bit integers, and multiplying by them in integers.

The usual dynamic quantisation gives a whole input one scale, so a frame's scores would depend on
which other frames share its window. `MatMulNBits` scales each row of its input on its own.
"""

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

_DOMAIN = "com.microsoft"  # ONNX Runtime's own operators.
_BLOCK_SIZES = (256, 128, 64, 32)  # How many of a row's weights share a scale.
_ZERO_POINT = 128
_INT8_ACCURACY = 4  # The `accuracy_level` that also rounds the inputs to 8 bits.
_MIN_WEIGHTS = 1024  # A smaller matrix gains nothing.


def quantize(model: ir.Model) -> None:
    """Replace, in place, each product with a constant matrix."""
    graph = model.graph
    for node in list(graph):
        weights = _weights(node)
        if weights is None or weights.size < _MIN_WEIGHTS:
            continue
        columns, depth = weights.shape
        levels, scales = _blocks(weights)
        name = node.outputs[0].name
        inputs = [
            node.inputs[0],
            _constant(graph, f"{name}_levels", levels),
            _constant(graph, f"{name}_scales", scales),
        ]
        if len(node.inputs) == 3:
            inputs += [None, None, node.inputs[2]]  # No zero points and no groups, then the bias.
        attributes = {
            "K": depth,
            "N": columns,
            "bits": 8,
            "block_size": levels.shape[2],
            "accuracy_level": _INT8_ACCURACY,
        }
        product = ir.node("MatMulNBits", inputs, attributes, domain=_DOMAIN)
        ir.convenience.replace_nodes_and_values(
            graph, node, [node], [product], node.outputs, product.outputs
        )
    model.opset_imports[_DOMAIN] = 1
    RemoveUnusedNodesPass()(model)


def _weights(node: ir.Node) -> np.ndarray | None:
    """(outputs, inputs), if the node is a linear layer."""
    if node.op_type not in ("Gemm", "MatMul") or node.inputs[1] is None:
        return None
    tensor = ir.convenience.get_const_tensor(node.inputs[1])
    if tensor is None or len(tensor.shape) != 2 or tensor.dtype != ir.DataType.FLOAT:
        return None
    options = node.attributes
    factors = options.get_float("alpha", 1.0), options.get_float("beta", 1.0)
    if options.get_int("transA", 0) or factors != (1.0, 1.0):
        return None
    weights = tensor.numpy() if options.get_int("transB", 0) else tensor.numpy().T
    has_plain_bias = all(
        bias is not None and bias.shape == weights.shape[:1] for bias in node.inputs[2:]
    )
    return weights if has_plain_bias else None


def _blocks(weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(rows, depth) to levels (rows, blocks, block size) and scales (rows, blocks)."""
    rows, depth = weights.shape
    size = min(_BLOCK_SIZES, key=lambda size: -depth % size)  # The largest with least padding.
    blocks = np.pad(weights, ((0, 0), (0, -depth % size))).reshape(rows, -1, size)
    scales = np.maximum(np.abs(blocks).max(2) / 127, np.finfo(np.float32).tiny)
    levels = np.rint(blocks / scales[:, :, None]) + _ZERO_POINT
    return levels.astype(np.uint8), scales.astype(np.float32)


def _constant(graph: ir.Graph, name: str, array: np.ndarray) -> ir.Value:
    value = ir.val(name, const_value=ir.tensor(array, name=name))
    graph.register_initializer(value)
    return value
