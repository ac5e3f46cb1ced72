"""The private APIs of torch and numba still do what we need, and are used in one place each."""

import ast
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from lfmmi.support import jit, torch_compat
from lfmmi.support.jit.tiles import join, split
from lfmmi.support.jit.vector_math import fma
from lfmmi.support.jit.vectors import vectors, zeros
from lfmmi.support.uncompiled import uncompiled

PACKAGE = Path(__file__).parents[1] / "src" / "lfmmi"


def is_private(name):
    return name.startswith("_") and not name.endswith("__")


TORCH_ATTRIBUTES = set(filter(is_private, dir(torch.Tensor) + dir(torch.nn.Module())))


def imports(text):
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = node.module.split(".") if isinstance(node, ast.ImportFrom) else []
            yield from (prefix + alias.name.split(".") for alias in node.names)


def private_torch_uses(text):
    for path in imports(text):
        if path[0] == "torch" and any(map(is_private, path)):
            yield ".".join(path)
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Attribute) and is_private(node.attr):
            owner = ast.unparse(node.value)
            # Our own classes are free to have attributes of the same names.
            if owner.split(".")[0] == "torch" or (
                node.attr in TORCH_ATTRIBUTES and owner != "self"
            ):
                yield ast.unparse(node)


def files_where(find):
    texts = {path: path.read_text(encoding="utf-8") for path in PACKAGE.rglob("*.py")}
    return {path.relative_to(PACKAGE).as_posix() for path in texts if any(find(texts[path]))}


@pytest.mark.parametrize(
    "text", ["torch._C.f()", "x.grad._version", "super()._apply(f)", "from torch.nn import _x"]
)
def test_private_uses_are_found(text):
    assert any(private_torch_uses(text))


def test_only_one_file_uses_private_torch():
    assert files_where(private_torch_uses) == {"support/torch_compat.py"}


def test_only_one_package_imports_numba():
    found = files_where(lambda text: (path[0] in ("numba", "llvmlite") for path in imports(text)))
    assert {name.rpartition("/")[0] for name in found} == {"support/jit"}


def test_the_compiler_steps_around_an_uncompiled_function():
    @uncompiled
    def traced():
        return torch.compiler.is_compiling()

    compiled = torch.compile(
        lambda x: (x + 1, torch.compiler.is_compiling(), traced()), backend="eager"
    )
    assert compiled(torch.ones(1))[1:] == (True, False)
    assert "torch._dynamo" in sys.modules  # How `uncompiled` knows that compiling is possible.


def test_backward_retains_graph():
    x, seen = torch.ones(1, requires_grad=True), []
    x.register_hook(lambda _: seen.append(torch_compat.backward_retains_graph()))
    y = x * x
    y.backward(retain_graph=True)
    y.backward()
    assert seen == [True, False]


def test_tensor_version():
    x = torch.ones(2)
    before = torch_compat.tensor_version(x)
    x[1:].detach().add_(1)
    assert torch_compat.tensor_version(x) > before
    with torch.inference_mode():
        assert torch_compat.tensor_version(torch.ones(2)) == 0


def test_foreach():
    tensors = [torch.ones(2), torch.ones(1, 3)]
    torch_compat.foreach.mul_(tensors, torch.tensor(0.5))
    assert [each.sum().item() for each in tensors] == [1, 1.5]


def test_uncoalesced_entries():
    sparse = torch.sparse_coo_tensor([[1, 1]], [2.0, 3.0], (2,), check_invariants=True)
    indices, values = torch_compat.uncoalesced_entries(sparse)
    assert (indices.tolist(), values.tolist()) == ([[1, 1]], [2, 3])


@pytest.mark.parametrize("kind", [torch.nn.BatchNorm1d, torch.nn.SyncBatchNorm, torch.nn.LayerNorm])
def test_any_batch_norm(kind):
    assert issubclass(kind, torch_compat.AnyBatchNorm) == (kind is not torch.nn.LayerNorm)


def test_a_module_that_keeps_its_dtypes():
    class Kept(torch_compat.KeepsDtypes, torch.nn.Linear):
        pass

    model = torch.nn.Sequential(Kept(1, 1), torch.nn.Linear(1, 1)).to("meta", torch.bfloat16)
    assert [layer.weight.dtype for layer in model] == [torch.float32, torch.bfloat16]
    assert model[0].weight.is_meta


def test_numba_still_lowers_vectors():
    @jit.helper
    def square_and_add(values, lanes):
        rows = vectors(values, 0, zeros(lanes))
        tile = join(rows[0], rows[1], rows[2], rows[3])
        rows[3], rows[2], rows[1], rows[0] = split(fma(tile, tile, 1.0), rows[0])

    values = np.arange(8.0).reshape(4, 2)
    expected = values[::-1] ** 2 + 1
    jit.numba.njit(lambda values: square_and_add(values, (0.0, 0.0)))(values)
    np.testing.assert_array_equal(values, expected)


def test_numba_still_leaves_out_reference_counts():
    """Only then can a kernel not allocate."""
    with pytest.raises(Exception, match="NRT"):
        jit.kernel(lambda: np.empty(1))()


def test_numba_still_tells_its_target(monkeypatch):
    for features, size in ("+avx2,+avx512f", 64), ("+avx2,-avx512f", 32):
        monkeypatch.setattr(jit.numba.config, "CPU_FEATURES", features)
        assert jit.register_bytes.__wrapped__() == size
